"""The effect of a glossary on the ASR and translation stages, with real models."""

import pytest

from surtitle.formats.glossary import parse_glossary
from surtitle.schemas.events import Update
from surtitle.streams.views.registry import Views
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import make_audio_frames
from tests.support.speech import synthesize_speech
from tests.support.texts import BUDGET, assert_transcript_matches
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import WORD_INTERVAL_MS, make_updates

PRODUCT_NAME = "Jumodox"
PRODUCT_SENTENCE = f"We moved the service to {PRODUCT_NAME} last month."
# The last two terms sound similar to words in `BUDGET`.
ASR_GLOSSARY = parse_glossary(f"en\n{PRODUCT_NAME}\nBudgeto\nRedday".encode())
TRANSLATION_GLOSSARY = parse_glossary(b"en,de\nbudget,Finanzrahmen\nnext year,das Folgejahr")


def transcribe_text(model_provider, text, glossary):
    """Synthesize `text`, and return the ASR stage's transcript of it."""
    driver = start_asr_stage(model_provider, glossary=glossary)
    transcribe_tracks(driver, make_audio_frames(synthesize_speech(text)))
    return driver.get_text()


@pytest.fixture(scope="module")
def translation_driver(model_provider):
    """A translation stage that has incrementally translated `BUDGET` with a glossary."""
    views = Views()
    views.apply(TRANSLATION_GLOSSARY, now_ms=0)
    driver = start_translation_stage(model_provider.load_route, views=views)
    driver.play(make_updates(BUDGET), frame_ms=WORD_INTERVAL_MS)
    driver.advance(COMPLETION_WAIT_MS)
    return driver


def test_asr_recognizes_rare_name_only_with_glossary(model_provider):
    assert PRODUCT_NAME not in transcribe_text(model_provider, PRODUCT_SENTENCE, glossary=None)
    assert PRODUCT_NAME in transcribe_text(model_provider, PRODUCT_SENTENCE, ASR_GLOSSARY)


def test_asr_does_not_substitute_similar_sounding_terms(model_provider):
    transcript = transcribe_text(model_provider, BUDGET, ASR_GLOSSARY)

    assert_transcript_matches(transcript, BUDGET, max_errors=0)


@pytest.mark.parametrize("target_term", ["Finanzrahmen", "Folgejahr"])
def test_incremental_translation_contains_term_once(translation_driver, target_term):
    assert translation_driver.get_text().count(target_term) == 1


def test_incremental_translation_commits_no_numeric_placeholders(translation_driver):
    for update in translation_driver.get_events(Update):
        committed_text = "".join(word.text for word in update.committed)
        assert not any(character.isdigit() for character in committed_text)

"""The translation stage with the default models."""

import pytest

from surtitle.audio.pcm import BYTES_PER_MS
from surtitle.schemas.events import Status, Update, Utterance, Word
from surtitle.schemas.glossary import Glossary
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS
from tests.support.texts import BUDGET
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import WORD_INTERVAL_MS, get_final_texts, make_updates

MIN_EARLY_COMMIT_COUNT = 4


@pytest.fixture(scope="module")
def driver(model_provider):
    """A driver that has translated one English sentence while it was being spoken."""
    driver = start_translation_stage(model_provider.load_route, ["de", "fr", "en"])
    driver.play(make_updates(BUDGET), frame_ms=WORD_INTERVAL_MS)
    driver.advance(COMPLETION_WAIT_MS)
    return driver


def test_sentence_is_translated_into_each_target_except_its_source_language(driver):
    german_text, french_text = get_final_texts(driver.events)

    assert "Jahr" in german_text
    assert "heute" in german_text
    assert "aujourd" in french_text


def test_words_are_committed_before_sentence_is_final(driver):
    german_updates = [update for update in driver.get_events(Update) if update.language == "de"]
    partial_updates = [update for update in german_updates if not update.final]
    early_commit_count = sum(len(update.committed) for update in partial_updates)

    assert early_commit_count >= MIN_EARLY_COMMIT_COUNT


def test_translated_word_is_aligned_to_its_source_word(driver):
    source_index = BUDGET.split().index("year")

    translated_word = next(word for word in driver.get_words() if "Jahr" in word.text)

    assert translated_word.link == source_index
    assert translated_word.start_ms == EPOCH_MS + source_index * WORD_INTERVAL_MS


def test_input_records_are_released_after_translation(driver):
    assert driver.retained_count == 0


def test_speech_translation_with_glossary_reports_error(model_provider):
    whisper = model_provider.recognizers.load_auxiliary_model()
    views = Views()
    views.apply(Glossary(languages=["zh"], terms=[["预算"]]), now_ms=0)
    one_second_of_silence = bytes(1000 * BYTES_PER_MS)
    utterance = Utterance(
        meeting="m",
        track="t",
        utterance=EPOCH_MS,
        end_ms=EPOCH_MS + 1000,
        language="zh",
        words=[Word("预算", EPOCH_MS, EPOCH_MS + 500, confidence=1)],
        data=one_second_of_silence,
    )

    driver = start_translation_stage(lambda route_key: whisper, ["en"], views=views)
    driver.play([utterance])
    driver.advance(COMPLETION_WAIT_MS)

    (status,) = driver.get_events(Status)
    assert status.kind == "error"
    assert "cannot keep a glossary" in status.message

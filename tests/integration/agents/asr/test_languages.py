"""Language selection and CJK output in the ASR stage, with the real models."""

import re
from typing import NamedTuple

import pytest

from surtitle.schemas.events import Status, Update
from surtitle.text.scripts import normalize_script
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import make_audio_frames
from tests.support.speech import synthesize_speech
from tests.support.texts import BUDGET, GREETING

MANDARIN_SENTENCE = "今天我们开会讨论这个问题，请大家说说自己的想法。"
CJK_CHARACTER = r"[\u3040-\u9fff]"
REPLACEMENT_CHARACTER = "\ufffd"


class CjkTranscription(NamedTuple):
    """The output of the stage for one pinned language."""

    language: str
    committed_text: str
    updates: list[Update]


def get_update_text(update):
    return "".join(word.text for word in [*update.committed, *update.tentative])


def transcribe_english_speech(model_provider, allowed_languages):
    driver = start_asr_stage(model_provider, allowed_languages)
    transcribe_tracks(driver, make_audio_frames(synthesize_speech(BUDGET)))
    return driver.get_events(Update)


@pytest.fixture(scope="module", params=["zh", "zh-TW", "ja"])
def cjk_transcription(request, model_provider):
    """The output for Mandarin speech in a meeting that is pinned to a CJK language."""
    language = request.param
    audio = synthesize_speech(MANDARIN_SENTENCE, language="cmn")
    driver = start_asr_stage(model_provider, [language])
    transcribe_tracks(driver, make_audio_frames(audio))
    return CjkTranscription(language, driver.get_text(), driver.get_events(Update))


def test_cjk_language_produces_cjk_text(cjk_transcription):
    assert re.search(CJK_CHARACTER * 3, cjk_transcription.committed_text)


def test_cjk_updates_have_pinned_language(cjk_transcription):
    languages = {update.language for update in cjk_transcription.updates}
    assert languages == {cjk_transcription.language}


def test_cjk_updates_have_no_partial_characters(cjk_transcription):
    for update in cjk_transcription.updates:
        assert REPLACEMENT_CHARACTER not in get_update_text(update)


def test_cjk_updates_have_no_spaces_between_characters(cjk_transcription):
    for update in cjk_transcription.updates:
        assert not re.search(f"{CJK_CHARACTER} {CJK_CHARACTER}", get_update_text(update))


def test_cjk_updates_use_script_of_pinned_language(cjk_transcription):
    for update in cjk_transcription.updates:
        for character in get_update_text(update):
            assert normalize_script(character, cjk_transcription.language) == character


def test_unrestricted_detection_commits_words_in_spoken_language(model_provider):
    updates = transcribe_english_speech(model_provider, allowed_languages=[])
    assert {update.language for update in updates if update.committed} == {"en"}


def test_restricted_detection_selects_only_allowed_languages(model_provider):
    updates = transcribe_english_speech(model_provider, allowed_languages=["de", "fr"])
    assert any(update.committed for update in updates)
    assert {update.language for update in updates} <= {"de", "fr"}


def test_unsupported_language_emits_error_status(model_provider):
    driver = start_asr_stage(model_provider, ["tlh"])
    transcribe_tracks(driver, make_audio_frames(synthesize_speech(GREETING)))
    (status,) = driver.get_events(Status)
    assert status.kind == "error"
    assert "no configured recognition model supports the language tlh" in status.message

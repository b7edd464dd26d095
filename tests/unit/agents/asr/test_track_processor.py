"""The conversion of one track's audio and words to events."""

import numpy as np
import pytest

from surtitle.audio.pcm import decode_s16le
from surtitle.schemas.events import Update, Utterance
from tests.support.events import make_audio_frames
from tests.support.scripted_asr_stage import (
    get_committed_words,
    start_scripted_stage,
    transcribe_script,
    wait_until_released,
)
from tests.support.scripted_speech import Script, ScriptedRecognizer


def transcribe_texts(texts, language="en"):
    script = Script()
    for text in texts:
        script.add_word(text, language)
    return script, transcribe_script(script)


def test_filled_pauses_are_moved_from_subtitles_to_utterance():
    script, driver = transcribe_texts([" Um,", " we", " can", " uh", " start."])
    (utterance,) = driver.get_events(Utterance)
    assert [(word.text, word.end_ms) for word in utterance.filled_pauses] == [
        (" Um,", script.words[0].end_ms),
        (" uh", script.words[3].end_ms),
    ]
    assert driver.get_text() == "We can start."
    for update in driver.get_events(Update):
        assert {word.text for word in update.tentative} <= {" We", " can", " start."}


def test_german_um_is_not_filled_pause():
    _, driver = transcribe_texts([" Wir", " beginnen", " um", " acht."], "de")
    assert driver.get_text() == "Wir beginnen um acht."
    assert driver.get_events(Utterance)[0].filled_pauses == []


@pytest.mark.parametrize("dc_offset", [-0.5, 0.2])
def test_dc_offset_is_removed_before_voice_activity_detection(dc_offset):
    script = Script().add_pause(2000).add_phrase(8).add_pause(2000).add_phrase(8).add_pause(2000)
    driver = start_scripted_stage([ScriptedRecognizer("model", script)])
    driver.play(make_audio_frames(script.synthesize_audio() + dc_offset))
    wait_until_released(driver)
    assert get_committed_words(driver.events) == script.get_expected_words()
    utterances = driver.get_events(Utterance)
    assert len(utterances) == 2
    for utterance in utterances:
        assert np.mean(decode_s16le(utterance.data)) == pytest.approx(0, abs=0.01)

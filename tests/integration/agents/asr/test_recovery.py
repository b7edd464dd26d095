"""A new ASR worker resumes a track from a crashed worker's output, with the real models."""

from typing import NamedTuple

import numpy as np
import pytest

from surtitle.schemas.events import Status, Update
from surtitle.schemas.transcript import text_of
from tests.support.asr_stage import COMPLETION_TIMEOUT_MS, start_asr_stage, transcribe_tracks
from tests.support.events import EPOCH_MS, make_audio_frames, merge_transcript
from tests.support.speech import make_silence, synthesize_speech
from tests.support.stage_driver import StageDriver
from tests.support.texts import BUDGET, WEATHER, assert_transcript_matches

FRAME_MS = 40
# Offsets are committed periodically, so this many released frames are also redelivered.
COMMIT_LAG_FRAME_COUNT = 40
EXPIRED_FRAME_INDICES = range(70, 130)


class Failover(NamedTuple):
    """The drivers of a worker that crashed and of the worker that replaced it."""

    crashed: StageDriver
    replacement: StageDriver

    def get_merged_lines(self):
        return merge_transcript(self.crashed.events + self.replacement.events).get_lines()


def make_two_sentence_frames(pause_s):
    clips = [synthesize_speech(BUDGET), make_silence(pause_s), synthesize_speech(WEATHER)]
    return make_audio_frames(np.concatenate(clips), FRAME_MS)


def get_low_watermark(driver):
    """Return the index of the first retained record, or the record count if none is retained."""
    for index, handle in enumerate(driver.handles):
        if handle.is_retained:
            return index
    return len(driver.handles)


@pytest.fixture(scope="module", params=[30, 70, 95, 130, 175])
def failover(request, model_provider):
    """A crash after the given number of frames, with all uncommitted frames redelivered."""
    crash_index = request.param
    frames = make_two_sentence_frames(pause_s=0.9)
    crashed = start_asr_stage(model_provider)
    crashed.play(frames[:crash_index])

    committed_offset = max(0, get_low_watermark(crashed) - COMMIT_LAG_FRAME_COUNT)
    replacement = start_asr_stage(model_provider)
    replacement.restore(crashed.events)
    for frame in frames[committed_offset:crash_index]:
        replacement.send(frame)
    transcribe_tracks(replacement, frames[crash_index:])
    return Failover(crashed, replacement)


@pytest.fixture(scope="module")
def failover_with_expired_audio(model_provider):
    """A crash in the first sentence, whose audio expires before the replacement starts."""
    frames = make_two_sentence_frames(pause_s=2)
    crashed = start_asr_stage(model_provider)
    crashed.play(frames[: EXPIRED_FRAME_INDICES.start])

    replacement = start_asr_stage(model_provider, load_level=2)
    replacement.restore(crashed.events)
    for frame in frames[EXPIRED_FRAME_INDICES.stop :]:
        replacement.send(frame, is_after_gap=True)
    replacement.advance(COMPLETION_TIMEOUT_MS)
    return Failover(crashed, replacement)


def test_failover_does_not_repeat_final_utterances(failover):
    final_utterances = {
        update.utterance for update in failover.crashed.get_events(Update) if update.final
    }
    for update in failover.replacement.get_events(Update):
        assert update.utterance not in final_utterances


def test_failover_keeps_committed_words(failover):
    merged_words = []
    for line in failover.get_merged_lines():
        merged_words += line.committed
    words_before_crash = failover.crashed.get_words()
    assert merged_words[: len(words_before_crash)] == words_before_crash


def test_failover_finalizes_every_line(failover):
    assert all(line.final for line in failover.get_merged_lines())


def test_failover_produces_complete_transcript(failover):
    text = " ".join(text_of(line.committed) for line in failover.get_merged_lines())
    assert_transcript_matches(text, f"{BUDGET} {WEATHER}")


def test_expired_audio_emits_gap_status(failover_with_expired_audio):
    (status,) = failover_with_expired_audio.replacement.get_events(Status)
    assert status.kind == "gap"
    assert status.end_ms == EPOCH_MS + EXPIRED_FRAME_INDICES.stop * FRAME_MS


def test_expired_audio_finalizes_open_utterance(failover_with_expired_audio):
    assert all(line.final for line in failover_with_expired_audio.get_merged_lines())


def test_speech_after_expired_audio_is_transcribed(failover_with_expired_audio):
    assert_transcript_matches(failover_with_expired_audio.replacement.get_text(), WEATHER)

"""The alignment stage's handling of a diarized recording and of filled pauses, with fake models."""

import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

from surtitle.agents.alignment.inference import AlignmentModels
from surtitle.agents.alignment.stage import LOAD_SHEDDING_LEVEL, AlignmentStage
from surtitle.audio.pcm import BYTES_PER_MS
from surtitle.schemas.events import AlignedUtterance, Refinement, Track, Utterance, Word
from surtitle.streams.views.registry import Views
from tests.support.fake_recognizers import FakeRecognizer
from tests.support.stage_driver import StageDriver

UTTERANCE_DURATION_MS = 10_000
UTTERANCE_SIZE_BYTES = UTTERANCE_DURATION_MS * BYTES_PER_MS
# Enough virtual time for all queued jobs to complete.
COMPLETION_WAIT_MS = 1000


class FakeEmbedder:
    """Returns the same speaker embedding for all audio."""

    similarity_threshold = 0.5

    def embed(self, audio):
        return np.ones(8, np.float32)


def make_utterance(index):
    start_ms = index * UTTERANCE_DURATION_MS
    end_ms = start_ms + UTTERANCE_DURATION_MS
    return Utterance(
        meeting="m",
        track="t",
        utterance=start_ms,
        end_ms=end_ms,
        language="en",
        words=[Word(" word", start_ms, end_ms, confidence=1)],
        data=bytes(UTTERANCE_SIZE_BYTES),
    )


@pytest.fixture
def driver():
    views = Views()
    views.apply(Track(meeting="m", track="t", shared=True), 0)
    models = AlignmentModels(FakeRecognizer("asr"), aligner=None, embedder=FakeEmbedder())
    return StageDriver(AlignmentStage(models, views.settings, is_live=False))


def test_recording_diarization_does_not_modify_input_event(driver):
    utterance = make_utterance(0)
    driver.send(utterance)
    driver.advance(COMPLETION_WAIT_MS)
    assert utterance == make_utterance(0)


def test_recording_diarization_does_not_retain_audio(driver):
    tracemalloc.start()
    try:
        for index in range(10):
            driver.send(make_utterance(index))
            driver.advance(COMPLETION_WAIT_MS)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < UTTERANCE_SIZE_BYTES


def test_recording_diarization_emits_nothing_before_drain(driver):
    driver.send(make_utterance(0))
    driver.advance(COMPLETION_WAIT_MS)
    assert driver.events == []


def test_drain_with_unfinished_jobs_emits_speaker_of_every_utterance(driver):
    driver.send(make_utterance(0))
    driver.send(make_utterance(1))
    driver.drain()
    driver.advance(COMPLETION_WAIT_MS)
    speakers = [refinement.speaker for refinement in driver.get_events(Refinement)]
    assert speakers == ["Speaker 1", "Speaker 1"]


@pytest.mark.parametrize(("load_level", "language"), [(LOAD_SHEDDING_LEVEL, "en"), (0, "de")])
def test_unaligned_utterance_keeps_transcribed_filled_pauses(load_level, language):
    first_word = Word(" So", 0, 200, confidence=1)
    filled_pause = Word(" um", 300, 600, confidence=0.8)
    last_word = Word(" yes", 700, 900, confidence=1)
    utterance = replace(
        make_utterance(0),
        language=language,
        words=[first_word, last_word],
        filled_pauses=[filled_pause],
    )
    models = AlignmentModels(FakeRecognizer("asr", aligns_words=True), None, FakeEmbedder())
    driver = StageDriver(AlignmentStage(models, Views().settings, is_live=True))
    driver.stage.load_level = load_level
    driver.send(utterance)
    driver.advance(COMPLETION_WAIT_MS)
    (aligned_utterance,) = driver.get_events(AlignedUtterance)
    assert aligned_utterance.words == [first_word, filled_pause, last_word]

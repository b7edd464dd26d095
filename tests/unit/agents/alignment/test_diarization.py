"""Speaker clustering on synthetic embeddings."""

from typing import NamedTuple

import numpy as np
import pytest

from surtitle.agents.alignment.diarization import OnlineDiarizer, SpeakerSample, diarize_recording

SPEAKER_COUNT = 7
EMBEDDING_SIZE = 64
SIMILARITY_THRESHOLD = 0.5
RANDOM_TURN_COUNT = 40
EMBEDDING_NOISE_STD = 0.4


class Conversation(NamedTuple):
    """Speaker samples with their ground-truth speaker IDs."""

    samples: list[SpeakerSample]
    speaker_ids: list[int]


@pytest.fixture(scope="module")
def conversation():
    """One turn by each speaker in order, followed by turns by random speakers."""
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(SPEAKER_COUNT, EMBEDDING_SIZE))
    random_indices = rng.integers(SPEAKER_COUNT, size=RANDOM_TURN_COUNT)
    speaker_indices = [*range(SPEAKER_COUNT), *random_indices]
    samples = []
    for speaker_index in speaker_indices:
        embedding = centroids[speaker_index] + rng.normal(0, EMBEDDING_NOISE_STD, EMBEDDING_SIZE)
        samples.append(SpeakerSample(embedding, duration_ms=3000))
    return Conversation(samples, [speaker_index + 1 for speaker_index in speaker_indices])


def test_online_diarizer_identifies_unknown_number_of_speakers(conversation):
    diarizer = OnlineDiarizer(SIMILARITY_THRESHOLD)
    speaker_ids = [
        diarizer.assign_speaker(sample.embedding, sample.duration_ms)
        for sample in conversation.samples
    ]
    assert speaker_ids == conversation.speaker_ids


def test_diarize_recording_identifies_unknown_number_of_speakers(conversation):
    assert diarize_recording(conversation.samples, SIMILARITY_THRESHOLD) == conversation.speaker_ids

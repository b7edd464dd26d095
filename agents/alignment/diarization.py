"""Speaker diarization of a shared microphone, by clustering speaker embeddings.

Speaker IDs start at 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surtitle.audio.pcm import FloatArray

# The embedding of a shorter sample is too noisy to create a speaker.
MIN_NEW_SPEAKER_DURATION_MS = 1500
# A sample's weight in its centroid is proportional to its duration, up to this limit.
FULL_WEIGHT_DURATION_MS = 5000
MAX_SPEAKERS = 30
# Two centroids are more similar than a centroid and a single sample, so the merge threshold lies
# this fraction of the way from the similarity threshold to 1.
MERGE_MARGIN = 0.25
NORM_EPSILON = 1e-9


class SpeakerSample(NamedTuple):
    """The speaker embedding of one utterance, and the duration of its speech."""

    embedding: FloatArray
    duration_ms: int


class SpeakerMatch(NamedTuple):
    """A speaker and its cosine similarity to an embedding. The best match compares highest."""

    similarity: float
    speaker_id: int


class OnlineDiarizer:
    """Assigns each utterance to the nearest centroid, or to a new speaker if none is similar."""

    def __init__(self, similarity_threshold: float) -> None:
        self._similarity_threshold = similarity_threshold
        self._merge_threshold = similarity_threshold + (1 - similarity_threshold) * MERGE_MARGIN
        self._centroids: dict[int, FloatArray] = {}
        """The weighted sum of each speaker's normalized embeddings."""
        self._max_speaker_id = 0

    def add_sample(self, speaker_id: int, embedding: FloatArray, duration_ms: int) -> None:
        """Add a sample whose speaker is known to that speaker's centroid."""
        weight = min(duration_ms, FULL_WEIGHT_DURATION_MS) / FULL_WEIGHT_DURATION_MS
        weighted_embedding = weight * _normalize_vector(embedding)
        self._centroids[speaker_id] = self._centroids.get(speaker_id, 0) + weighted_embedding
        self._max_speaker_id = max(self._max_speaker_id, speaker_id)

    def assign_speaker(self, embedding: FloatArray, duration_ms: int) -> int:
        """Add a sample to the clusters, and return its speaker ID."""
        speaker_id = self._select_speaker(embedding, duration_ms)
        self.add_sample(speaker_id, embedding, duration_ms)
        return self._merge_similar_speaker(speaker_id)

    def find_nearest_speaker(
        self, embedding: FloatArray, *, excluded_speaker_id: int | None = None
    ) -> SpeakerMatch | None:
        """Return the speaker whose centroid is most similar, or None if there is no candidate."""
        unit_embedding = _normalize_vector(embedding)
        matches: list[SpeakerMatch] = []
        for speaker_id, centroid in self._centroids.items():
            if speaker_id != excluded_speaker_id:
                similarity = float(_normalize_vector(centroid) @ unit_embedding)
                matches.append(SpeakerMatch(similarity, speaker_id))
        return max(matches, default=None)

    def _select_speaker(self, embedding: FloatArray, duration_ms: int) -> int:
        """Return the ID of the nearest speaker, or an unused ID for a new speaker."""
        new_speaker_id = self._max_speaker_id + 1
        nearest_match = self.find_nearest_speaker(embedding)
        if nearest_match is None:
            return new_speaker_id
        if duration_ms < MIN_NEW_SPEAKER_DURATION_MS or len(self._centroids) >= MAX_SPEAKERS:
            return nearest_match.speaker_id
        if nearest_match.similarity < self._similarity_threshold:
            return new_speaker_id
        return nearest_match.speaker_id

    def _merge_similar_speaker(self, speaker_id: int) -> int:
        """Merge `speaker_id` with its nearest neighbor if they are similar. Return its final ID."""
        centroid = self._centroids[speaker_id]
        nearest_match = self.find_nearest_speaker(centroid, excluded_speaker_id=speaker_id)
        if nearest_match is not None and nearest_match.similarity > self._merge_threshold:
            older_id = min(speaker_id, nearest_match.speaker_id)
            newer_id = max(speaker_id, nearest_match.speaker_id)
            self._centroids[older_id] += self._centroids.pop(newer_id)
            return older_id
        return speaker_id


def diarize_recording(samples: Sequence[SpeakerSample], similarity_threshold: float) -> list[int]:
    """Return the speaker ID of each sample, numbered in order of first appearance.

    The longest samples are clustered first, since their embeddings are the most reliable. Each
    sample is then reassigned to its nearest final centroid.
    """
    diarizer = OnlineDiarizer(similarity_threshold)
    for sample in sorted(samples, key=lambda sample: sample.duration_ms, reverse=True):
        diarizer.assign_speaker(sample.embedding, sample.duration_ms)

    speaker_id_by_cluster: dict[int, int] = {}
    speaker_ids: list[int] = []
    for sample in samples:
        nearest_match = diarizer.find_nearest_speaker(sample.embedding)
        assert nearest_match is not None
        cluster_id = nearest_match.speaker_id
        if cluster_id not in speaker_id_by_cluster:
            speaker_id_by_cluster[cluster_id] = len(speaker_id_by_cluster) + 1
        speaker_ids.append(speaker_id_by_cluster[cluster_id])
    return speaker_ids


def _normalize_vector(vector: FloatArray) -> FloatArray:
    return np.asarray(vector / (np.linalg.norm(vector) + NORM_EPSILON))

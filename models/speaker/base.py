"""The interface of speaker embedding models."""

from typing import Protocol

from surtitle.models.arrays import FloatArray


class SpeakerEmbedder(Protocol):
    """Maps an utterance to a vector. One speaker's vectors have a high cosine similarity."""

    similarity_threshold: float
    """The minimum cosine similarity of two utterances by the same speaker."""

    def embed(self, audio: FloatArray) -> FloatArray:
        """Return the unnormalized embedding of `audio`."""

"""The interface of a speech recognition model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from surtitle.models.aligners.base import AlignedWord
from surtitle.models.arrays import FloatArray
from surtitle.models.errors import ModelError
from surtitle.models.recognition.requests import (
    Hypothesis,
    LanguageDetectionRequest,
    TranscriptionRequest,
)


class CommitThresholds(NamedTuple):
    """When a model's streamed words are stable enough to commit and to display."""

    base_delay_ms: int = 600
    """The audio that must follow a word before it is committed, at confidence 1."""
    min_display_confidence: float = 0.4
    """A recent word that only one pass has produced is hidden below this confidence."""


DEFAULT_COMMIT_THRESHOLDS = CommitThresholds()


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a recognizer supports in addition to transcription with word times and confidences."""

    languages: Sequence[str]
    max_batch_size: int
    biases_terms: bool = False
    """Whether it applies `TranscriptionRequest.lexicon`."""
    translates_to_english: bool = False
    """Whether it applies `TranscriptionRequest.translate_to_english`."""
    detects_language: bool = False
    aligns_words: bool = False
    imitates_context: bool = False
    """Whether errors in `TranscriptionRequest.forced_words` cause more errors after them."""
    commit_thresholds: CommitThresholds = DEFAULT_COMMIT_THRESHOLDS


class Recognizer(ABC):
    """A speech recognition model. All state of a stream is in its requests' `StreamCache`.

    On the CPU, several threads may call one instance, each for different streams.
    """

    name: str
    capabilities: Capabilities

    def supports_language(self, language: str) -> bool:
        """Return whether the model can transcribe `language`."""
        return language in self.capabilities.languages

    @abstractmethod
    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Hypothesis]:
        """Return a hypothesis for each request, and update the request's `cache`."""

    def detect_language(
        self, requests: Sequence[LanguageDetectionRequest]
    ) -> list[dict[str, float]]:
        """Return, for each request, a probability distribution over its candidate languages."""
        raise ModelError(f"{self.name} cannot detect languages")

    def align_words(
        self, audio: FloatArray, words: Sequence[str], language: str
    ) -> list[AlignedWord]:
        """Return `words` and the filled pauses between them, with their spans in `audio`."""
        raise ModelError(f"{self.name} cannot align a transcript")

"""The interface and result types of forced aligners."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from surtitle.models.arrays import FloatArray


class TimeSpan(NamedTuple):
    """An interval, relative to the start of the audio."""

    start_ms: int
    end_ms: int


class AlignedWord(NamedTuple):
    """A word of the transcript, or a filled pause that the transcript omits."""

    text: str
    word_index: int | None
    """The index in the transcript; None for an inserted filled pause."""
    span: TimeSpan | None
    """None if the utterance could not be aligned."""


class Aligner(Protocol):
    """A forced alignment model."""

    def align(
        self, audio: FloatArray, words: Sequence[str], language: str
    ) -> list[TimeSpan] | None:
        """Return the span of each of `words`, or None if the model cannot align them."""

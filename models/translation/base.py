"""The interface that all text translators share, with its input and result types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

# The confidence of a word for which no model reports a probability.
UNKNOWN_CONFIDENCE = 0.5


@dataclass(frozen=True, kw_only=True)
class TranslationInput:
    """A sentence to translate, which may be incomplete. Words include their leading spaces."""

    words: Sequence[str]
    source_language: str
    target_language: str
    forced_words: Sequence[str] = ()
    """The committed prefix of the translation, which the output continues."""
    draft_words: Sequence[str] = ()
    """The previous hypothesis after `forced_words`, for speculative decoding."""
    context: Sequence[tuple[str, str]] = ()
    """The preceding sentences, as pairs of source text and translation."""
    is_language_ambiguous: bool = False
    """Whether another language was about as likely as `source_language`."""


class TranslatedWord(NamedTuple):
    """A word of a translation, with its alignment to the source."""

    text: str
    source_index: int
    """The index of the source word that it is most strongly aligned to."""
    confidence: float


class TranslationResult(NamedTuple):
    """A translation hypothesis, with its speculative decoding statistics."""

    words: list[TranslatedWord]
    """The words after the input's `forced_words`."""
    draft_token_count: int = 0
    accepted_token_count: int = 0


class TextTranslator(Protocol):
    """A model that translates text."""

    name: str
    max_batch_size: int

    def translate(self, batch: Sequence[TranslationInput]) -> list[TranslationResult]:
        """Return one result for each sentence in `batch`."""

"""Pivot translation through English, for language pairs that have no direct model."""

from collections.abc import Sequence
from dataclasses import replace

from surtitle.models.translation.base import TextTranslator, TranslationInput, TranslationResult

PIVOT_LANGUAGE = "en"


class PivotTranslator:
    """A `TextTranslator` that chains a source-to-English and an English-to-target model."""

    def __init__(self, to_pivot: TextTranslator, from_pivot: TextTranslator) -> None:
        self._to_pivot = to_pivot
        self._from_pivot = from_pivot
        self.name = f"{to_pivot.name} + {from_pivot.name}"
        self.max_batch_size = from_pivot.max_batch_size

    def translate(self, batch: Sequence[TranslationInput]) -> list[TranslationResult]:
        """Return one result for each sentence in `batch`, aligned to the original source words."""
        source_inputs = [
            replace(sentence, target_language=PIVOT_LANGUAGE, forced_words=(), draft_words=())
            for sentence in batch
        ]
        pivot_results = self._to_pivot.translate(source_inputs)
        pivot_inputs = list(map(_build_pivot_input, batch, pivot_results, strict=True))
        target_results = self._from_pivot.translate(pivot_inputs)
        return list(map(_compose_alignments, target_results, pivot_results, strict=True))


def _build_pivot_input(
    sentence: TranslationInput, pivot_result: TranslationResult
) -> TranslationInput:
    """Return `sentence` with the words of `pivot_result` as its source."""
    words = [word.text for word in pivot_result.words]
    if not words:
        # The second model needs at least one source word.
        words = ["."]
    return replace(sentence, source_language=PIVOT_LANGUAGE, words=words)


def _compose_alignments(
    target_result: TranslationResult, pivot_result: TranslationResult
) -> TranslationResult:
    """Map each target word's alignment from the pivot sentence to the source sentence."""
    source_indices = {index: word.source_index for index, word in enumerate(pivot_result.words)}
    words = [
        word._replace(source_index=source_indices.get(word.source_index, 0))
        for word in target_result.words
    ]
    return target_result._replace(words=words)

"""Conversion between Simplified and Traditional Chinese, which needs no model."""

from collections.abc import Sequence

from surtitle.models.translation.base import TranslatedWord, TranslationInput, TranslationResult
from surtitle.text.scripts import normalize_script


class ScriptConverter:
    """A `TextTranslator` that rewrites each word in the target language's script."""

    name = "opencc"
    max_batch_size = 1

    def translate(self, batch: Sequence[TranslationInput]) -> list[TranslationResult]:
        """Return one result for each sentence in `batch`."""
        return [_convert_sentence(sentence) for sentence in batch]


def _convert_sentence(sentence: TranslationInput) -> TranslationResult:
    words = [
        TranslatedWord(normalize_script(word, sentence.target_language), index, confidence=1.0)
        for index, word in enumerate(sentence.words)
    ]
    return TranslationResult(words[len(sentence.forced_words) :])

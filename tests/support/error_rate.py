"""Word-level edit distance between a transcript and its reference."""

import re

from rapidfuzz.distance import Levenshtein
from whisper_normalizer.english import EnglishTextNormalizer

CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"

normalize_english = EnglishTextNormalizer()


def split_scoring_units(text):
    """Split `text` into lowercase words. Each CJK character is a word of its own."""
    text = text.lower().replace("’", "'")
    text = re.sub(f"([{CJK_RANGES}])", r" \1 ", text)
    return re.findall(rf"[{CJK_RANGES}\w']+", text)


def count_word_errors(hypothesis, reference):
    """Return the edit distance in words, after Whisper's English text normalization."""
    hypothesis_words = split_scoring_units(normalize_english(hypothesis))
    reference_words = split_scoring_units(normalize_english(reference))
    return Levenshtein.distance(reference_words, hypothesis_words)

"""Rule-based word features for the filler classifier, and its input segmentation."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from surtitle.models.arrays import FloatArray
from surtitle.models.fillers.lexicon import GENERAL_FILLERS, HESITATIONS, mark_phrases
from surtitle.text.words import SENTENCE_END_PATTERN, UNSPACED_SCRIPT_PATTERN, normalize_word

# The classifier's output classes, in order. None is a fluent word.
LABELS = (None, "filler", "repeat", "repair")
# The fields of `_WordFeatures`, followed by the repetition features.
FEATURE_COUNT = 16

REPETITION_FEATURE_COUNT = 3
REPEATED_WORD_COLUMN = 0
REPEATED_PHRASE_COLUMN = 1
SECOND_COPY_COLUMN = 2
MAX_REPEATED_PHRASE_WORDS = 6

LOOKAHEAD_WORDS = 6
NEAR_LOOKAHEAD_WORDS = 3
PAUSE_THRESHOLD_MS = 150
TRAILING_COMMA_PATTERN = re.compile(r"[,，、]$")

# The expected duration of a word, and the ratios to it that count as lengthened or shortened.
UNSPACED_WORD_DURATION_MS = 220
BASE_WORD_DURATION_MS = 80
LETTER_DURATION_MS = 55
LENGTHENED_RATIO = 1.5
SHORTENED_RATIO = 0.6

MAX_PASSAGE_WORDS = 60
# From this length on, a passage also ends at a sentence end.
TARGET_PASSAGE_WORDS = 30
PASSAGE_PAUSE_MS = 1000


class SpokenWord(NamedTuple):
    """A word with its timestamps, which are 0 if unknown."""

    text: str
    start_ms: int
    end_ms: int


class _WordFeatures(NamedTuple):
    """The features of one word. The trained weights depend on the field order."""

    is_hesitation: bool
    is_general_filler: bool
    recurs_nearby: bool
    recurs_in_lookahead: bool
    starts_recurring_bigram: bool
    is_fragment_of_next_word: bool
    starts_sentence: bool
    precedes_comma: bool
    ends_sentence: bool
    follows_pause: bool
    precedes_pause: bool
    is_lengthened: bool
    is_shortened: bool


def extract_features(words: Sequence[SpokenWord]) -> FloatArray:
    """Return the binary features of `words`, with shape `[len(words), FEATURE_COUNT]`."""
    normalized_words = [normalize_word(word.text) for word in words]
    general_filler_mask = mark_phrases(normalized_words, GENERAL_FILLERS)
    rows = [
        _extract_word_features(words, normalized_words, index, is_general_filler)
        for index, is_general_filler in enumerate(general_filler_mask)
    ]
    word_features = np.array(rows, np.float32)
    return np.hstack([word_features, _extract_repetition_features(normalized_words)])


def _extract_word_features(
    words: Sequence[SpokenWord],
    normalized_words: Sequence[str],
    index: int,
    is_general_filler: bool,
) -> _WordFeatures:
    """Return the features of `words[index]`, which also depend on the surrounding words."""
    last_index = len(words) - 1
    word = words[index]
    previous_word = words[max(0, index - 1)]
    next_word = words[min(index + 1, last_index)]

    text = normalized_words[index]
    bigram = tuple(normalized_words[index : index + 2])
    following_texts = normalized_words[index + 1 : index + 1 + LOOKAHEAD_WORDS]
    lookahead = [next_text for next_text in following_texts if next_text not in HESITATIONS]
    is_fragment = bool(lookahead) and lookahead[0] != text and lookahead[0].startswith(text)

    duration_ms = word.end_ms - word.start_ms
    expected_duration_ms = _estimate_duration_ms(text)
    return _WordFeatures(
        is_hesitation=text in HESITATIONS,
        is_general_filler=is_general_filler,
        recurs_nearby=text in lookahead[:NEAR_LOOKAHEAD_WORDS],
        recurs_in_lookahead=text in lookahead,
        starts_recurring_bigram=bigram in set(pairwise(lookahead)),
        is_fragment_of_next_word=is_fragment,
        starts_sentence=index == 0 or _is_sentence_end(previous_word),
        precedes_comma=bool(TRAILING_COMMA_PATTERN.search(word.text)),
        ends_sentence=index == last_index or _is_sentence_end(word),
        follows_pause=word.start_ms - previous_word.end_ms > PAUSE_THRESHOLD_MS,
        precedes_pause=next_word.start_ms - word.end_ms > PAUSE_THRESHOLD_MS,
        is_lengthened=duration_ms > LENGTHENED_RATIO * expected_duration_ms,
        is_shortened=0 < duration_ms < SHORTENED_RATIO * expected_duration_ms,
    )


def _estimate_duration_ms(normalized_word: str) -> int:
    if UNSPACED_SCRIPT_PATTERN.match(normalized_word):
        return UNSPACED_WORD_DURATION_MS
    return BASE_WORD_DURATION_MS + LETTER_DURATION_MS * len(normalized_word)


def _is_sentence_end(word: SpokenWord) -> bool:
    return bool(SENTENCE_END_PATTERN.search(word.text))


def _extract_repetition_features(normalized_words: Sequence[str]) -> FloatArray:
    """Mark the first and second copies of immediately repeated n-grams, ignoring hesitations."""
    features = np.zeros((len(normalized_words), REPETITION_FEATURE_COUNT), np.float32)
    word_indices = [index for index, text in enumerate(normalized_words) if text not in HESITATIONS]
    texts = [normalized_words[index] for index in word_indices]
    for length in range(1, MAX_REPEATED_PHRASE_WORDS + 1):
        first_copy_column = REPEATED_WORD_COLUMN if length == 1 else REPEATED_PHRASE_COLUMN
        for start in range(len(texts) - 2 * length + 1):
            middle = start + length
            stop = middle + length
            if texts[start:middle] == texts[middle:stop]:
                features[word_indices[start:middle], first_copy_column] = 1
                features[word_indices[middle:stop], SECOND_COPY_COLUMN] = 1
    return features


def split_passages(words: Sequence[SpokenWord]) -> Iterator[slice]:
    """Split one speaker's `words` into passages, each of which is one classifier input."""
    start = 0
    for stop in range(1, len(words) + 1):
        if _is_passage_end(words, start, stop):
            yield slice(start, stop)
            start = stop


def _is_passage_end(words: Sequence[SpokenWord], start: int, stop: int) -> bool:
    """Return whether `words[start:stop]` ends at a long pause, a length limit or the last word."""
    if stop == len(words):
        return True
    last_word = words[stop - 1]
    if words[stop].start_ms - last_word.end_ms > PASSAGE_PAUSE_MS:
        return True
    max_word_count = TARGET_PASSAGE_WORDS if _is_sentence_end(last_word) else MAX_PASSAGE_WORDS
    return stop - start >= max_word_count

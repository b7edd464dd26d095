"""Parses disfluency markup: `{filler}`, `[repeat]` and `<repair>`.

For example: `so {um} [we] we <sold> bought it`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from surtitle.models.fillers.features import SpokenWord
from surtitle.text.words import normalize_word, split_into_words

LABELS_BY_OPENING_BRACKET = {"{": "filler", "[": "repeat", "<": "repair"}
MARKUP_PATTERN = re.compile(r"(\{[^{}]*\}|\[[^\[\]]*\]|<[^<>]*>)")


class LabeledUtterance(NamedTuple):
    """Words and their disfluency labels. The label of a fluent word is None."""

    words: Sequence[SpokenWord]
    labels: Sequence[str | None]


def parse_markup(line: str) -> LabeledUtterance:
    """Split `line` into labeled words without timestamps.

    Standalone punctuation is appended to the preceding word.
    """
    words: list[SpokenWord] = []
    labels: list[str | None] = []
    for index, segment in enumerate(MARKUP_PATTERN.split(line)):
        # `split` puts the matches of the capturing group at the odd indices.
        if index % 2 == 1:
            label = LABELS_BY_OPENING_BRACKET[segment[0]]
            segment_text = segment[1:-1]
        else:
            label = None
            segment_text = segment
        for word_text in split_into_words(segment_text):
            if normalize_word(word_text):
                words.append(SpokenWord(word_text, start_ms=0, end_ms=0))
                labels.append(label)
            elif words:
                punctuated_text = words[-1].text + word_text.strip()
                words[-1] = words[-1]._replace(text=punctuated_text)
    return LabeledUtterance(words, labels)

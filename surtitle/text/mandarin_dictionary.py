"""A unigram word language model and a homophone table for Simplified Chinese.

The words and their counts are jieba's, and the readings are pypinyin's. Both are imported lazily,
since their tables use memory that other languages do not need.
"""

import math
import re
from collections import defaultdict
from functools import cache

# The sum of the word counts in jieba's dictionary, which its API does not expose.
TOTAL_WORD_COUNT = 60_101_967
# The encoding whose repertoire is the 6,763 simplified characters in general use.
COMMON_CHARACTER_ENCODING = "gb2312"
IDEOGRAPH_CODE_POINTS = range(0x4E00, 0xA000)
# pypinyin lists the usual readings of a character first, and archaic ones after them.
MAX_READINGS_PER_CHARACTER = 2
# Fuzzy pinyin: many accents merge zh, ch and sh with z, c and s, and a final ng with n.
_FUZZY_LETTER_PATTERN = re.compile(r"(?<=^[zcs])h|(?<=n)g$")


def is_dictionary_word(text: str) -> bool:
    """Return whether `text` is one word of the dictionary."""
    import rjieba

    return bool(rjieba.has_word(text))


def segment_text(text: str) -> list[str]:
    """Return the most probable segmentation of `text` into dictionary words and characters."""
    import rjieba

    return list(rjieba.cut(text, hmm=False))


def compute_unigram_logprob(text: str) -> float:
    """Return the log probability of the most probable segmentation of `text`."""
    import rjieba

    # For a word of the segmentation, `suggest_freq` is within 1 of its count, and is at least 1.
    counts = [rjieba.suggest_freq(word) for word in segment_text(text)]
    return sum(math.log(count / TOTAL_WORD_COUNT) for count in counts)


@cache
def find_homophones(character: str) -> list[str]:
    """Return the other common characters with the fuzzy, toneless pinyin of `character`."""
    characters_by_syllable = _index_characters_by_syllable()
    homophones: set[str] = set()
    for syllable in _get_fuzzy_syllables(character):
        homophones.update(characters_by_syllable.get(syllable, []))
    return sorted(homophones - {character})


@cache
def _index_characters_by_syllable() -> dict[str, list[str]]:
    characters_by_syllable = defaultdict(list)
    for character in map(chr, IDEOGRAPH_CODE_POINTS):
        if character.encode(COMMON_CHARACTER_ENCODING, errors="ignore"):
            for syllable in _get_fuzzy_syllables(character):
                characters_by_syllable[syllable].append(character)
    return characters_by_syllable


def _get_fuzzy_syllables(character: str) -> list[str]:
    """Return the usual readings of `character`; none if it is not an ideograph."""
    from pypinyin import Style, pinyin

    readings_by_character = pinyin(character, Style.NORMAL, heteronym=True, errors="ignore")
    if not readings_by_character:
        return []
    readings = readings_by_character[0][:MAX_READINGS_PER_CHARACTER]
    return [_FUZZY_LETTER_PATTERN.sub("", reading) for reading in readings]

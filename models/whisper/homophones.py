"""Corrects Mandarin homophones by shallow fusion with a unigram word language model.

Whisper often recognizes a syllable but selects the wrong character for it: 仿价 for 房价. Where its
confidence is low, the homophones that complete a dictionary word are candidates. Whisper scores
each against the audio, with a bonus for its gain under the language model.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

from surtitle.models.recognition.contextual_biasing import MarginCache, ScoreWords
from surtitle.models.recognition.requests import TimedWord
from surtitle.text.mandarin_dictionary import (
    compute_unigram_logprob,
    find_homophones,
    is_dictionary_word,
    segment_text,
)
from surtitle.text.scripts import split_at_word_offsets

# Only the characters of a word with a lower confidence are replaced.
MAX_REPLACED_CONFIDENCE = 0.9
MAX_REPLACED_CHARACTERS = 2
MIN_DICTIONARY_WORD_LENGTH = 2
MAX_DICTIONARY_WORD_LENGTH = 4
# The characters on each side of a replacement that the language model scores with it.
CONTEXT_CHARACTER_COUNT = 4
# The words after a replacement that Whisper scores with it, since their probability depends on it.
FOLLOWING_WORD_COUNT = 2
# Each candidate costs one decoder pass, so few are scored. A gain is in log probability.
MIN_LANGUAGE_MODEL_GAIN = 3.0
MAX_CANDIDATES_PER_CHARACTER = 3
LANGUAGE_MODEL_WEIGHT = 1.0
CANDIDATE_CACHE_SIZE = 1024


class Candidate(NamedTuple):
    """Homophones, and how much they raise the language model's log probability of their context."""

    gain: float
    characters: str


class Correction(NamedTuple):
    """A replacement for the characters from `offset`. Instances sort by `margin` first."""

    margin: float
    """The fused log odds of the replacement against the recognized characters."""
    offset: int
    characters: str


def correct_homophones(
    preceding_text: str,
    words: Sequence[TimedWord],
    eligible_count: int,
    score_words: ScoreWords,
    margin_cache: MarginCache,
) -> Generator[Any, Any, list[TimedWord]]:
    """Return `words`, with homophones corrected among the first `eligible_count` of them.

    `words` and `preceding_text`, which is context only, must be in Simplified Chinese.
    `margin_cache` is updated, so that later passes over the same audio need no rescoring.
    """
    texts = [word.text for word in words]
    text = "".join(texts)
    corrections = []
    for offset in _find_uncertain_offsets(words[:eligible_count]):
        before = (preceding_text + text[:offset])[-CONTEXT_CHARACTER_COUNT:]
        remainder = text[offset:][: MAX_REPLACED_CHARACTERS + CONTEXT_CHARACTER_COUNT]
        for gain, characters in _find_candidates(before, remainder):
            cache_key = (before + remainder, before + characters)
            if cache_key not in margin_cache:
                log_odds = yield from _score_replacement(words, offset, characters, score_words)
                margin_cache[cache_key] = log_odds + LANGUAGE_MODEL_WEIGHT * gain
            if margin_cache[cache_key] > 0:
                corrections.append(Correction(margin_cache[cache_key], offset, characters))
    corrected_texts = split_at_word_offsets(_apply_corrections(text, corrections), texts)
    return [word._replace(text=text) for word, text in zip(words, corrected_texts, strict=True)]


def _find_uncertain_offsets(words: Sequence[TimedWord]) -> Iterator[int]:
    """Yield the offset in the text of `words` of each character in a word of low confidence."""
    offset = 0
    for word in words:
        if word.confidence < MAX_REPLACED_CONFIDENCE:
            yield from range(offset, offset + len(word.text))
        offset += len(word.text)


@lru_cache(CANDIDATE_CACHE_SIZE)
def _find_candidates(before: str, remainder: str) -> list[Candidate]:
    """Return the best replacements for the start of `remainder`, which follows `before`."""
    original_logprob = compute_unigram_logprob(before + remainder)
    candidates = []
    for length in range(1, min(MAX_REPLACED_CHARACTERS, len(remainder)) + 1):
        after = remainder[length:]
        affixes = _list_word_affixes(before, length, after)
        for characters in map("".join, product(*map(find_homophones, remainder[:length]))):
            if not any(is_dictionary_word(start + characters + end) for start, end in affixes):
                continue
            text = before + characters + after
            gain = compute_unigram_logprob(text) - original_logprob
            if gain >= MIN_LANGUAGE_MODEL_GAIN and _is_inside_word(text, len(before), length):
                candidates.append(Candidate(gain, characters))
    return sorted(candidates, reverse=True)[:MAX_CANDIDATES_PER_CHARACTER]


def _list_word_affixes(before: str, length: int, after: str) -> list[tuple[str, str]]:
    """Return each end of `before` and start of `after` that can form a word with `length` more."""
    affixes = []
    for start_index, end_index in product(range(len(before) + 1), range(len(after) + 1)):
        start = before[start_index:]
        end = after[:end_index]
        word_length = len(start) + length + len(end)
        if MIN_DICTIONARY_WORD_LENGTH <= word_length <= MAX_DICTIONARY_WORD_LENGTH:
            affixes.append((start, end))
    return affixes


def _is_inside_word(text: str, offset: int, length: int) -> bool:
    """Return whether one multi-character word of `text` covers `length` characters at `offset`.

    A gain without such a word reflects only the frequency of a character, which Whisper knows.
    """
    word_offsets = [0, *accumulate(map(len, segment_text(text)))]
    return any(
        start <= offset and offset + length <= end and end - start >= MIN_DICTIONARY_WORD_LENGTH
        for start, end in pairwise(word_offsets)
    )


def _score_replacement(
    words: Sequence[TimedWord], offset: int, characters: str, score_words: ScoreWords
) -> Generator[Any, Any, float]:
    """Return Whisper's log odds of `characters` at `offset`, against the recognized characters."""
    texts = [word.text for word in words]
    word_offsets = [0, *accumulate(map(len, texts))]
    # The previous word is tokenized with the replacement, since one token may cover both.
    first_replaced_index = bisect_right(word_offsets, offset) - 1
    start_index = max(0, first_replaced_index - 1)
    end_index = bisect_left(word_offsets, offset + len(characters)) + FOLLOWING_WORD_COUNT
    phrase = "".join(texts[start_index:end_index])
    replaced_phrase = _replace_characters(phrase, offset - word_offsets[start_index], characters)
    replacement_logprob = yield from score_words(texts[:start_index], [replaced_phrase])
    original_logprob = sum(math.log(word.confidence) for word in words[start_index:end_index])
    return replacement_logprob - original_logprob


def _apply_corrections(text: str, corrections: Sequence[Correction]) -> str:
    """Apply `corrections` in descending order of margin, skipping any next to an applied one.

    Each was scored with the recognized characters as its context, so adjacent ones are exclusive.
    """
    blocked_offsets: set[int] = set()
    for _, offset, characters in sorted(corrections, reverse=True):
        end_offset = offset + len(characters)
        if blocked_offsets.isdisjoint(range(offset, end_offset)):
            text = _replace_characters(text, offset, characters)
            blocked_offsets.update(range(offset - 1, end_offset + 1))
    return text


def _replace_characters(text: str, offset: int, characters: str) -> str:
    return text[:offset] + characters + text[offset + len(characters) :]

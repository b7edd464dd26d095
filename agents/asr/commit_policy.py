"""Decides which words of a hypothesis are committed, shown as tentative, or discarded.

The policy extends LocalAgreement-2 with a confidence-dependent delay: a word is committed once
enough audio has followed it, and sooner if two consecutive hypotheses agree on it.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from surtitle.models.recognition.base import DEFAULT_COMMIT_THRESHOLDS, CommitThresholds
from surtitle.models.recognition.requests import TimedWord
from surtitle.models.sequences import count_common_prefix
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, normalize_word

# The additional delay at confidence 0. It falls quadratically as the confidence rises.
MAX_UNCERTAINTY_DELAY_MS = 2500
# The additional delay in unspaced scripts, where later characters disambiguate homophones.
UNSPACED_SCRIPT_DELAY_MS = 600
# The minimum delay for a word outside the prefix shared with the previous hypothesis.
UNCONFIRMED_COMMIT_DELAY_MS = 1600
# The delay for the last word, whose punctuation may still change.
LAST_WORD_COMMIT_DELAY_MS = 3000

# An unconfirmed word with a low confidence is hidden for this long.
LOW_CONFIDENCE_DISPLAY_DELAY_MS = 600
# The trailing displayed words that may change at once, since their audio may have been truncated.
UNSTABLE_WORD_COUNT = 1
# The tolerance when the timestamps of two hypotheses are compared.
TIMESTAMP_TOLERANCE_MS = 100

NO_SPEECH_THRESHOLD = 0.6
MIN_SEGMENT_CONFIDENCE = 0.15
MIN_NO_SPEECH_CONFIDENCE = 0.4
# Hallucinations on noise are short, so a short hypothesis needs a higher confidence.
MAX_SHORT_WORD_COUNT = 4
MIN_SHORT_CONFIDENCE = 0.7

# The context is reliable if its last words have at least this mean confidence.
CONTEXT_WORD_COUNT = 8
MIN_CONTEXT_CONFIDENCE = 0.7


class TentativeMode(Enum):
    """Which uncommitted words of a hypothesis are displayed."""

    HIDDEN = auto()
    STABILIZED = auto()
    """Uncertain words and changes wait for the next pass to confirm them."""
    IMMEDIATE = auto()
    """All of them, because the next pass is too far away to wait for."""


class CommitDecision(NamedTuple):
    """The lengths of the prefixes of a hypothesis to commit and to display."""

    commit_count: int
    display_count: int
    """Includes the committed words."""


def is_context_unreliable(context: Sequence[TimedWord]) -> bool:
    """Return whether `context` should be dropped for a model that imitates it."""
    return _is_mean_confidence_below(context[-CONTEXT_WORD_COUNT:], MIN_CONTEXT_CONFIDENCE)


def is_hallucination(
    words: Sequence[TimedWord], no_speech_prob: float, *, is_whole_segment: bool
) -> bool:
    """Return whether the mean confidence of `words` is too low to emit them.

    `is_whole_segment` means that `words` are all the words between two pauses.
    """
    if no_speech_prob <= NO_SPEECH_THRESHOLD:
        return is_whole_segment and _is_mean_confidence_below(words, MIN_SEGMENT_CONFIDENCE)
    if len(words) <= MAX_SHORT_WORD_COUNT:
        return _is_mean_confidence_below(words, MIN_SHORT_CONFIDENCE)
    return _is_mean_confidence_below(words, MIN_NO_SPEECH_CONFIDENCE)


def decide_commit(
    words: Sequence[TimedWord],
    previous_words: Sequence[TimedWord],
    audio_end_ms: int,
    thresholds: CommitThresholds = DEFAULT_COMMIT_THRESHOLDS,
) -> CommitDecision:
    """Return how many of `words` to commit and to display, given the previous hypothesis."""
    agreed_count = _count_agreed_words(previous_words, words)

    commit_count = 0
    for index, word in enumerate(words):
        delay_ms = _get_commit_delay_ms(
            word,
            thresholds.base_delay_ms,
            is_confirmed=index < agreed_count,
            is_last=index == len(words) - 1,
        )
        if audio_end_ms - word.end_ms < delay_ms:
            break
        commit_count += 1

    display_count = agreed_count
    for word in words[agreed_count:]:
        is_recent = audio_end_ms - word.end_ms < LOW_CONFIDENCE_DISPLAY_DELAY_MS
        if is_recent and word.confidence < thresholds.min_display_confidence:
            break
        display_count += 1

    return CommitDecision(commit_count, max(commit_count, display_count))


def stabilize_tentative(
    proposed_words: list[TimedWord],
    displayed_words: Sequence[TimedWord],
    previous_words: Sequence[TimedWord],
) -> list[TimedWord]:
    """Return the tentative words to display, with flicker suppressed.

    `proposed_words` replace `displayed_words` if they change only the unstable suffix, or if the
    previous hypothesis, `previous_words`, has the same change. Otherwise only the proposed words
    that follow the displayed ones are appended.
    """
    unchanged_count = _count_agreed_words(displayed_words, proposed_words)
    if unchanged_count >= len(displayed_words) - UNSTABLE_WORD_COUNT:
        return proposed_words
    if _count_agreed_words(previous_words, proposed_words) > unchanged_count:
        return proposed_words

    displayed_until_ms = displayed_words[-1].end_ms
    min_start_ms = displayed_until_ms - TIMESTAMP_TOLERANCE_MS
    min_end_ms = displayed_until_ms + TIMESTAMP_TOLERANCE_MS
    appended_words = [
        word
        for word in proposed_words[unchanged_count:]
        if word.start_ms >= min_start_ms and word.end_ms > min_end_ms
    ]
    # A displayed word whose timestamps have moved must not appear twice.
    repeated_count = _count_agreed_words(displayed_words[-1:], appended_words)
    return [*displayed_words, *appended_words[repeated_count:]]


def _get_commit_delay_ms(
    word: TimedWord, base_delay_ms: int, *, is_confirmed: bool, is_last: bool
) -> float:
    """Return the duration of audio that must follow `word` before it is committed."""
    if is_last:
        return LAST_WORD_COMMIT_DELAY_MS
    delay_ms = base_delay_ms + MAX_UNCERTAINTY_DELAY_MS * (1 - word.confidence) ** 2
    if UNSPACED_SCRIPT_PATTERN.match(word.text):
        delay_ms += UNSPACED_SCRIPT_DELAY_MS
    if is_confirmed:
        return delay_ms
    return max(delay_ms, UNCONFIRMED_COMMIT_DELAY_MS)


def _count_agreed_words(old_words: Sequence[TimedWord], new_words: Sequence[TimedWord]) -> int:
    """Return the length of the common prefix, ignoring case and punctuation."""
    old_texts = [normalize_word(word.text) for word in old_words]
    new_texts = [normalize_word(word.text) for word in new_words]
    return count_common_prefix(old_texts, new_texts)


def _is_mean_confidence_below(words: Sequence[TimedWord], threshold: float) -> bool:
    """Compare the mean confidence with `threshold`. The result is False if `words` is empty."""
    return sum(word.confidence for word in words) < threshold * len(words)

"""Schedules the language detections within one speech segment. Times are on the track's clock.

The language can change at every pause. Without a pause, a change shows in the transcript, which
then adds a check. No word after the start of a pending check is committed.
"""

from bisect import insort
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from surtitle.agents.asr.segment_window import MAX_WINDOW_MS
from surtitle.agents.asr.skipped_speech import find_wordless_ranges
from surtitle.agents.asr.speech_segment import SpeechSegment
from surtitle.agents.asr.voice_activity import MIN_PAUSE_MS, TimeRange
from surtitle.models.recognition.requests import TimedWord
from surtitle.text.languages import get_base_language
from surtitle.text.words import SENTENCE_END_PATTERN, UNSPACED_SCRIPT_PATTERN

# The durations of speech at which a phrase is checked, until the result is clear.
CHECKPOINTS_MS = (800, 1600, 3000)
# A speaker who has no language yet sees no words before the first check, and needs more evidence.
JOINED_CHECKPOINTS_MS = (350, *CHECKPOINTS_MS, 6000)
# The silence by which a check's audio may exceed the last checkpoint.
MAX_CHECK_SILENCE_MS = 2000
# A shorter phrase keeps the current language.
MIN_CHECKED_MS = 250
# A check covers any change of language this long after its start, or this long before it.
COVERED_AFTER_MS = 800
COVERED_BEFORE_MS = 400

# The signs of another language: this much speech without words, or this many words that misfit.
MIN_WORDLESS_MS = 600
MISFIT_WORD_COUNT = 3
MIN_FITTING_CONFIDENCE = 0.5
# A contested phrase keeps its language if its words have this mean confidence.
MIN_UNCONTESTED_CONFIDENCE = 0.7
IDEOGRAPHIC_LANGUAGES = ("ja", "zh")


class LanguageCheck(NamedTuple):
    """The audio of one detection."""

    time_range: TimeRange
    voiced_ms: int
    is_last: bool
    """Whether no later detection can cover more of the phrase."""
    is_broad: bool
    """Whether it covers more than the start of one phrase."""


class LanguageChecks:
    """The phrases of a segment whose language is not yet verified."""

    def __init__(self, segment: SpeechSegment, start_ms: int, *, is_start_verified: bool) -> None:
        """Check the phrases from `start_ms` on."""
        self._segment = segment
        self._pending_starts_ms = [] if is_start_verified else [start_ms]
        self._all_starts_ms = [start_ms]
        self._last_boundary_ms = start_ms
        self._checked_voiced_ms = 0

    @property
    def unverified_from_ms(self) -> int | None:
        """The start of the first pending check, if there is one."""
        self._add_new_phrases()
        return self._pending_starts_ms[0] if self._pending_starts_ms else None

    def get_due_check(self, *, joins_phrases: bool) -> LanguageCheck | None:
        """Return the first pending check, if its phrase has ended or has reached a checkpoint.

        `joins_phrases` continues the check across pauses, for a speaker who has no language yet.
        """
        min_voiced_ms = 1 if joins_phrases else MIN_CHECKED_MS
        checkpoints_ms = JOINED_CHECKPOINTS_MS if joins_phrases else CHECKPOINTS_MS
        while (start_ms := self.unverified_from_ms) is not None:
            check = self._build_check(start_ms, joins_phrases=joins_phrases)
            if check.is_last and check.voiced_ms < min_voiced_ms:
                self.complete_check(check)
                continue
            has_reached_checkpoint = any(
                self._checked_voiced_ms < checkpoint_ms <= check.voiced_ms
                for checkpoint_ms in checkpoints_ms
            )
            return check if check.is_last or has_reached_checkpoint else None
        return None

    def postpone_check(self, check: LanguageCheck) -> None:
        """Repeat `check` at the next checkpoint."""
        self._checked_voiced_ms = check.voiced_ms

    def complete_check(self, check: LanguageCheck) -> None:
        """Mark the phrase of `check` as verified."""
        self._pending_starts_ms.remove(check.time_range.start_ms)
        self._checked_voiced_ms = 0

    def discard_from(self, time_ms: int) -> None:
        """Drop the checks from `time_ms` on, where the segment is split."""
        self._pending_starts_ms = [
            start_ms for start_ms in self._pending_starts_ms if start_ms < time_ms
        ]

    def add_transcript_checks(
        self, words: Sequence[TimedWord], time_range: TimeRange, language: str
    ) -> None:
        """Check wherever `words`, the transcript of `time_range`, suggest another language."""
        activity = self._segment.activity
        wordless_ranges = find_wordless_ranges(words, time_range, activity, MIN_WORDLESS_MS)
        starts_ms = [wordless_range.start_ms for wordless_range in wordless_ranges]
        is_in_misfit = False
        for index, word in enumerate(words):
            next_words = words[index : index + MISFIT_WORD_COUNT]
            is_misfit = len(next_words) == MISFIT_WORD_COUNT and is_misfitting(
                next_words, language, MIN_FITTING_CONFIDENCE
            )
            if not is_misfit:
                is_in_misfit = False
            elif not is_in_misfit and is_misfitting([word], language, MIN_FITTING_CONFIDENCE):
                # A word that fits by itself is the last one before the change.
                starts_ms.append(word.start_ms)
                is_in_misfit = True
            if index + 1 < len(words) and SENTENCE_END_PATTERN.search(word.text):
                starts_ms.append(word.end_ms)

        self._add_new_phrases()
        self._all_starts_ms = [
            start_ms
            for start_ms in self._all_starts_ms
            if start_ms > time_range.start_ms - COVERED_AFTER_MS
        ]
        for start_ms in sorted(starts_ms):
            if not self._is_covered(start_ms):
                self._add_check(start_ms)

    def _is_covered(self, time_ms: int) -> bool:
        """Return whether a check starts near `time_ms`, or no speech follows it yet."""
        activity = self._segment.activity
        if time_ms >= activity.end_ms:
            return True
        return any(
            start_ms > time_ms - COVERED_AFTER_MS
            and activity.get_voiced_ms(time_ms, start_ms) < COVERED_BEFORE_MS
            for start_ms in self._all_starts_ms
        )

    def _add_new_phrases(self) -> None:
        """Add a check at each pause that the next pass can reach, not in the whole backlog."""
        until_ms = self._segment.processed_until_ms + MAX_WINDOW_MS
        for boundary_ms in self._segment.activity.find_boundaries(self._last_boundary_ms, until_ms):
            self._last_boundary_ms = boundary_ms
            self._add_check(boundary_ms)

    def _add_check(self, start_ms: int) -> None:
        if start_ms in self._pending_starts_ms:
            return
        self._all_starts_ms.append(start_ms)
        insort(self._pending_starts_ms, start_ms)
        if start_ms == self._pending_starts_ms[0]:
            self._checked_voiced_ms = 0

    def _build_check(self, start_ms: int, *, joins_phrases: bool) -> LanguageCheck:
        segment = self._segment
        activity = segment.activity
        max_voiced_ms = JOINED_CHECKPOINTS_MS[-1] if joins_phrases else CHECKPOINTS_MS[-1]
        end_ms = min(segment.end_ms, start_ms + max_voiced_ms + MAX_CHECK_SILENCE_MS)
        is_last = segment.is_closed or end_ms < segment.end_ms
        boundaries_ms = activity.find_boundaries(start_ms, end_ms)
        if boundaries_ms and not joins_phrases:
            end_ms = boundaries_ms[0]
            is_last = True
        end_ms = max(start_ms, min(end_ms, activity.end_ms + MIN_PAUSE_MS))
        voiced_ms = activity.get_voiced_ms(start_ms, end_ms)
        if voiced_ms >= max_voiced_ms:
            end_ms -= voiced_ms - max_voiced_ms
            voiced_ms = max_voiced_ms
            is_last = True
        spans_pause = any(boundary_ms < end_ms for boundary_ms in boundaries_ms)
        is_broad = spans_pause or voiced_ms > CHECKPOINTS_MS[-1]
        return LanguageCheck(TimeRange(start_ms, end_ms), voiced_ms, is_last, is_broad)


def is_misfitting(words: Sequence[TimedWord], language: str, min_confidence: float) -> bool:
    """Return whether `words` are missing, are improbable, or are all in a foreign script."""
    if not words or fmean(word.confidence for word in words) < min_confidence:
        return True
    if get_base_language(language) not in IDEOGRAPHIC_LANGUAGES:
        return False
    return not any(
        UNSPACED_SCRIPT_PATTERN.match(word.text) or word.text.strip()[:1].isdigit()
        for word in words
    )

"""Finds the speech for which a transcript has no words. Times are on the track's clock."""

from collections.abc import Sequence

from surtitle.agents.asr.voice_activity import TimeRange, VoiceActivity
from surtitle.models.recognition.requests import TimedWord

# With this much speech and no words, a range is decoded again, and then reported as a gap.
MIN_SKIPPED_MS = 1200
# The same at the end of incomplete audio, whose last words a model may still be withholding.
MIN_TRAILING_SKIPPED_MS = 2000
# A segment with this much speech and no words is decoded once more, but is not a gap.
MIN_WORDLESS_SEGMENT_MS = 250
# The first retry drops the context, and the second also uses the language's next model.
MAX_RETRY_COUNT = 2
# An aligner can stretch a word over skipped speech. No spoken word is longer than this, except
# for a number.
MAX_WORD_MS = 2000
MAX_DIGIT_MS = 1000
# A pause this long before the start of the next word ends the skipped speech.
MAX_PAUSE_DISTANCE_MS = 400
SKIPPED_SPEECH_MESSAGE = "no words were recognised in audio that sounds like speech"


def find_wordless_ranges(
    words: Sequence[TimedWord], time_range: TimeRange, activity: VoiceActivity, min_voiced_ms: int
) -> list[TimeRange]:
    """Return the parts of `time_range` with at least `min_voiced_ms` of speech and no `words`."""
    starts_ms = [time_range.start_ms, *(word.end_ms for word in words)]
    word_starts_ms = [
        max(word.start_ms, word.end_ms - _get_max_duration_ms(word)) for word in words
    ]
    ranges = map(TimeRange, starts_ms, [*word_starts_ms, time_range.end_ms], strict=True)
    return [
        candidate for candidate in ranges if activity.get_voiced_ms(*candidate) >= min_voiced_ms
    ]


def _get_max_duration_ms(word: TimedWord) -> int:
    digit_count = sum(map(str.isdigit, word.text))
    return MAX_WORD_MS + digit_count * MAX_DIGIT_MS


def find_skipped_ranges(
    words: Sequence[TimedWord], time_range: TimeRange, activity: VoiceActivity, *, is_complete: bool
) -> list[TimeRange]:
    """Return the wordless parts of `time_range` that are too long to be a noise or a hesitation."""
    ranges = find_wordless_ranges(words, time_range, activity, MIN_SKIPPED_MS)
    is_open = bool(ranges) and not is_complete and ranges[-1].end_ms == time_range.end_ms
    if is_open and activity.get_voiced_ms(*ranges[-1]) < MIN_TRAILING_SKIPPED_MS:
        ranges.pop()
    return ranges


def find_range_end_ms(skipped_range: TimeRange, activity: VoiceActivity) -> int:
    """Return the time that separates the speech in `skipped_range` from the word after it."""
    end_ms = skipped_range.end_ms
    return max(activity.find_boundaries(end_ms - MAX_PAUSE_DISTANCE_MS, end_ms), default=end_ms)

"""The voiced intervals of a speech segment. Times are on the track's clock."""

from itertools import pairwise
from typing import NamedTuple

# A shorter silence does not separate two phrases.
MIN_PAUSE_MS = 160
# The silence that belongs to the next phrase, if the pause is long enough.
PHRASE_PADDING_MS = 200


class TimeRange(NamedTuple):
    """A half-open interval of the track's clock."""

    start_ms: int
    end_ms: int


class VoiceActivity:
    """The phrases of a segment: its voiced intervals, joined across short silences."""

    def __init__(self) -> None:
        self._phrases: list[TimeRange] = []

    @property
    def end_ms(self) -> int:
        """The end of the last phrase, or 0 if there is none."""
        return self._phrases[-1].end_ms if self._phrases else 0

    def add_span(self, start_ms: int, end_ms: int) -> None:
        """Record a voiced interval after all earlier ones."""
        if self._phrases and start_ms - self.end_ms < MIN_PAUSE_MS:
            start_ms = self._phrases.pop().start_ms
        self._phrases.append(TimeRange(start_ms, end_ms))

    def get_voiced_ms(self, start_ms: int, end_ms: int) -> int:
        """Return the duration of the speech between `start_ms` and `end_ms`."""
        overlaps_ms = (
            min(phrase.end_ms, end_ms) - max(phrase.start_ms, start_ms) for phrase in self._phrases
        )
        return sum(overlap_ms for overlap_ms in overlaps_ms if overlap_ms > 0)

    def find_boundaries(self, after_ms: int) -> list[int]:
        """Return a time in each pause between two phrases, if that time is after `after_ms`."""
        boundaries_ms = []
        for phrase, next_phrase in pairwise(self._phrases):
            pause_ms = next_phrase.start_ms - phrase.end_ms
            boundaries_ms.append(next_phrase.start_ms - min(PHRASE_PADDING_MS, pause_ms // 2))
        return [boundary_ms for boundary_ms in boundaries_ms if boundary_ms > after_ms]

    def discard_before(self, time_ms: int) -> None:
        """Forget the phrases that end by `time_ms`, except the last, which precedes a boundary."""
        while len(self._phrases) > 1 and self._phrases[1].end_ms <= time_ms:
            del self._phrases[0]

    def split_at(self, time_ms: int) -> VoiceActivity:
        """Remove and return the activity from `time_ms` on."""
        remainder = VoiceActivity()
        remainder._phrases = [
            TimeRange(max(phrase.start_ms, time_ms), phrase.end_ms)
            for phrase in self._phrases
            if phrase.end_ms > time_ms
        ]
        self._phrases = [
            TimeRange(phrase.start_ms, min(phrase.end_ms, time_ms))
            for phrase in self._phrases
            if phrase.start_ms < time_ms
        ]
        return remainder

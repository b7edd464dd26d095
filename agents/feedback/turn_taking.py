"""Turn-taking in a meeting: talk time shares, monologues and interruptions."""

from collections import Counter, deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from surtitle.schemas.coaching import AnnotatedUtterance

# A shorter utterance is a backchannel, such as "yes, right", and does not take the turn.
MIN_TURN_MS = 1500
# A silence of this length ends a monologue.
MONOLOGUE_BREAK_MS = 10_000
# A turn that starts within this time of the end of another is not an interruption.
OVERLAP_TOLERANCE_MS = 700
MAX_RECENT_TURNS = 32
MAX_INTERRUPTIONS_PER_SPEAKER = 1000


class _Turn(NamedTuple):
    """An interval during which one speaker talks."""

    speaker_id: str
    start_ms: int
    end_ms: int

    @property
    def duration_ms(self) -> int:
        return self.end_ms - self.start_ms

    def is_interrupted_by(self, later_turn: _Turn) -> bool:
        if later_turn.speaker_id == self.speaker_id:
            return False
        min_start_ms = self.start_ms + MIN_TURN_MS
        max_start_ms = self.end_ms - OVERLAP_TOLERANCE_MS
        return min_start_ms < later_turn.start_ms < max_start_ms

    def is_continued_by(self, later_turn: _Turn) -> bool:
        if later_turn.speaker_id != self.speaker_id:
            return False
        return later_turn.start_ms - self.end_ms < MONOLOGUE_BREAK_MS


def get_speaker_id(utterance: AnnotatedUtterance) -> str:
    """Return the diarized voice on a shared microphone, and otherwise the utterance's owner."""
    return f"{utterance.track}/{utterance.voice}" if utterance.voice else utterance.owner


class TurnTracker:
    """Accumulates the turn-taking statistics of one meeting."""

    def __init__(self) -> None:
        self._talk_ms_by_speaker = Counter[str]()
        self._interruption_times_ms: dict[str, deque[int]] = {}
        self._recent_turns: deque[_Turn] = deque(maxlen=MAX_RECENT_TURNS)
        self._monologue: _Turn | None = None

    @property
    def speaker_count(self) -> int:
        return len(self._talk_ms_by_speaker)

    @property
    def total_talk_ms(self) -> int:
        return self._talk_ms_by_speaker.total()

    def add_utterance(self, utterance: AnnotatedUtterance) -> None:
        """Record `utterance`, which must have at least one word."""
        words = utterance.words
        turn = _Turn(get_speaker_id(utterance), words[0].start_ms, words[-1].end_ms)
        self._talk_ms_by_speaker[turn.speaker_id] += max(0, turn.duration_ms)
        if turn.duration_ms < MIN_TURN_MS:
            return
        for recent_turn in self._recent_turns:
            # Turns arrive in the order in which they end, so either may be the interruption.
            earlier_turn, later_turn = sorted((recent_turn, turn), key=attrgetter("start_ms"))
            if earlier_turn.is_interrupted_by(later_turn):
                self._record_interruption(later_turn)
        self._recent_turns.append(turn)
        if self._monologue is not None and self._monologue.is_continued_by(turn):
            self._monologue = self._monologue._replace(end_ms=turn.end_ms)
        else:
            self._monologue = turn

    def get_talk_share(self, speaker_id: str) -> float:
        """Return the speaker's fraction of the total talk time."""
        return self._talk_ms_by_speaker[speaker_id] / max(1, self.total_talk_ms)

    def get_monologue_ms(self, speaker_id: str) -> int:
        """Return the length of the current monologue, or 0 if it is another speaker's."""
        if self._monologue is None or self._monologue.speaker_id != speaker_id:
            return 0
        return self._monologue.duration_ms

    def get_interruption_times_ms(self, speaker_id: str) -> Sequence[int]:
        """Return the times at which the speaker interrupted someone."""
        return self._interruption_times_ms.get(speaker_id, ())

    def _record_interruption(self, turn: _Turn) -> None:
        times_ms = self._interruption_times_ms.setdefault(
            turn.speaker_id, deque(maxlen=MAX_INTERRUPTIONS_PER_SPEAKER)
        )
        if turn.start_ms not in times_ms:
            times_ms.append(turn.start_ms)

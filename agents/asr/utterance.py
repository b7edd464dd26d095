"""The state of the open utterance, and the rules that end it. Times are on the track's clock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from surtitle.agents.asr.voice_activity import TimeRange
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.requests import TimedWord
from surtitle.text.words import SENTENCE_END_PATTERN

CLAUSE_END_PATTERN = re.compile(r"[,;:，、；：]$")
# The durations from which an utterance ends at a sentence, at a clause, and at any word.
MIN_SENTENCE_SPLIT_MS = 1000
MIN_CLAUSE_SPLIT_MS = 10_000
MAX_UTTERANCE_MS = 18_000


class TranscriptDelta(NamedTuple):
    """A change to one utterance."""

    start_ms: int
    end_ms: int
    committed_words: list[TimedWord]
    """The newly committed words."""
    tentative_words: list[TimedWord]
    is_final: bool
    is_visible: bool
    """Whether subscribers need an update. False if an utterance ends without showing any word."""
    gaps: Sequence[TimeRange] = ()
    """For a final utterance, its speech that gave no words."""


class UtteranceStatus(Enum):
    """What subscribers have received of an utterance."""

    UNPUBLISHED = auto()
    PUBLISHED = auto()
    RECOVERED = auto()
    """A previous worker published it, so the next delta must replace its tentative words."""


@dataclass
class OpenUtterance:
    """An utterance that has no final update yet."""

    start_ms: int
    status: UtteranceStatus = UtteranceStatus.UNPUBLISHED
    committed_word_count: int = 0
    published_tentative_texts: list[str] = field(default_factory=list)
    model: Recognizer | None = None
    """None until its first pass."""
    gaps: list[TimeRange] = field(default_factory=list)

    def should_end_after(self, word: TimedWord) -> bool:
        """Return whether the word after `word` starts a new utterance."""
        duration_ms = word.end_ms - self.start_ms
        if duration_ms >= MAX_UTTERANCE_MS:
            return True
        if duration_ms >= MIN_CLAUSE_SPLIT_MS and CLAUSE_END_PATTERN.search(word.text):
            return True
        return duration_ms >= MIN_SENTENCE_SPLIT_MS and bool(SENTENCE_END_PATTERN.search(word.text))

    def apply_words(
        self, committed_words: list[TimedWord], tentative_words: list[TimedWord], end_ms: int
    ) -> TranscriptDelta | None:
        """Append `committed_words` and replace the tentative words. Return None if unchanged."""
        tentative_texts = [word.text for word in tentative_words]
        is_unchanged = not committed_words and tentative_texts == self.published_tentative_texts
        if is_unchanged and self.status is not UtteranceStatus.RECOVERED:
            return None
        self.status = UtteranceStatus.PUBLISHED
        self.committed_word_count += len(committed_words)
        self.published_tentative_texts = tentative_texts
        return TranscriptDelta(
            self.start_ms, end_ms, committed_words, tentative_words, is_final=False, is_visible=True
        )

    def build_final_delta(self, committed_words: list[TimedWord], end_ms: int) -> TranscriptDelta:
        """Return the delta that appends `committed_words` and ends the utterance."""
        is_visible = bool(committed_words) or self.status is not UtteranceStatus.UNPUBLISHED
        return TranscriptDelta(
            self.start_ms,
            end_ms,
            committed_words,
            tentative_words=[],
            is_final=True,
            is_visible=is_visible,
            gaps=self.gaps,
        )

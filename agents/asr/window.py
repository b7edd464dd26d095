"""The sliding window of recent speech that a model transcribes.

The window omits long silences and spans utterances, so that each utterance is decoded with the
previous one as context. Times are relative to the start of the window.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surtitle.audio.pcm import SAMPLES_PER_MS, FloatArray
from surtitle.models.recognition.requests import StreamCache, TimedWord, shift_words
from surtitle.text.words import SENTENCE_END_PATTERN

# The silence that a boundary leaves before the next word, if the pause is long enough.
BOUNDARY_PADDING_MS = 200

# The score of a cut point is the sum of its pause, a bonus at the end of a sentence, and a
# fraction of its time, which favors later cuts.
MAX_PAUSE_SCORE = 500
SENTENCE_END_SCORE = 400
SCORE_PER_ELAPSED_MS = 1 / 8


class _CutPoint(NamedTuple):
    """A candidate start of the trimmed window. The best candidate compares highest."""

    score: float
    dropped_word_count: int
    cut_ms: int


def get_boundary_ms(end_ms: int, next_start_ms: int) -> int:
    """Return the time at which to split the audio between the end of a word and the next word."""
    return max(end_ms, next_start_ms - BOUNDARY_PADDING_MS)


class AudioWindow:
    """A model's input audio, the words committed in it, and the model's cached state for it."""

    def __init__(self) -> None:
        self.audio: FloatArray = np.zeros(0, np.float32)
        self.start_ms = 0
        """The duration of the audio that was dropped from its start."""
        self._language: str | None = None
        self.committed_words: list[TimedWord] = []
        self.new_words_from_ms = 0
        """The start of the audio that may contain uncommitted words."""
        self.cache = StreamCache()

    @property
    def duration_ms(self) -> int:
        return len(self.audio) // SAMPLES_PER_MS

    def commit_words(self, words: Sequence[TimedWord]) -> None:
        """Append `words` to the context, and exclude their audio from the search for new words."""
        self.committed_words += words
        if words:
            self.skip_to(words[-1].end_ms)

    def skip_to(self, time_ms: int) -> None:
        """Exclude the audio before `time_ms` from the search for new words."""
        self.new_words_from_ms = max(self.new_words_from_ms, time_ms)

    def trim_context(self, min_duration_ms: int) -> None:
        """Cut at the best boundary between committed words that leaves `min_duration_ms`."""
        max_cut_ms = min(self.new_words_from_ms, self.duration_ms - min_duration_ms)
        if not self.committed_words:
            self._drop_prefix(word_count=0, duration_ms=max(0, max_cut_ms))
            return
        no_cut = _CutPoint(score=0, dropped_word_count=0, cut_ms=0)
        cut_point = max(self._find_cut_points(max_cut_ms), default=no_cut)
        self._drop_prefix(cut_point.dropped_word_count, cut_point.cut_ms)

    def drop_context(self) -> None:
        """Drop the committed words, and keep only the audio that may contain new words."""
        context_ms = min(self.new_words_from_ms, self.duration_ms)
        self._drop_prefix(len(self.committed_words), context_ms)
        self.cache = StreamCache()

    def switch_language(self, language: str) -> None:
        """Drop the context if it is not in `language`."""
        if language != self._language:
            self._language = language
            self.drop_context()

    def truncate_audio(self, sample_count: int) -> FloatArray:
        """Remove and return the audio after `sample_count` samples, which invalidates the cache."""
        removed_audio = self.audio[sample_count:]
        self.audio = self.audio[:sample_count]
        self.cache = StreamCache()
        return removed_audio

    def _find_cut_points(self, max_cut_ms: int) -> list[_CutPoint]:
        """Score the boundary after each committed word that ends by `max_cut_ms`."""
        next_starts_ms = [word.start_ms for word in self.committed_words[1:]]
        next_starts_ms.append(self.new_words_from_ms)
        cut_points: list[_CutPoint] = []
        for index, word in enumerate(self.committed_words):
            if word.end_ms > max_cut_ms:
                continue
            next_start_ms = next_starts_ms[index]
            score = _score_boundary(word, next_start_ms)
            cut_ms = min(get_boundary_ms(word.end_ms, next_start_ms), max_cut_ms)
            cut_points.append(_CutPoint(score, dropped_word_count=index + 1, cut_ms=cut_ms))
        return cut_points

    def _drop_prefix(self, word_count: int, duration_ms: int) -> None:
        """Move the start of the window by `duration_ms`, past `word_count` committed words."""
        self.committed_words = shift_words(self.committed_words[word_count:], -duration_ms)
        self.audio = self.audio[duration_ms * SAMPLES_PER_MS :]
        self.new_words_from_ms -= duration_ms
        self.start_ms += duration_ms


def _score_boundary(word: TimedWord, next_start_ms: int) -> float:
    """Return the score of a cut between `word` and the word at `next_start_ms`."""
    score = min(next_start_ms - word.end_ms, MAX_PAUSE_SCORE)
    if SENTENCE_END_PATTERN.search(word.text):
        score += SENTENCE_END_SCORE
    return score + next_start_ms * SCORE_PER_ELAPSED_MS

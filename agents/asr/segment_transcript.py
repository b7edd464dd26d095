"""The words of one speech segment, split into utterances. Times are on the track's clock."""

from collections.abc import Sequence

from surtitle.agents.asr.commit_policy import CommitDecision, TentativeMode, stabilize_tentative
from surtitle.agents.asr.language_checks import MIN_WORDLESS_MS
from surtitle.agents.asr.skipped_speech import MIN_SKIPPED_MS, find_wordless_ranges
from surtitle.agents.asr.speech_segment import SpeechSegment
from surtitle.agents.asr.utterance import MAX_UTTERANCE_MS, OpenUtterance, TranscriptDelta
from surtitle.agents.asr.voice_activity import TimeRange
from surtitle.agents.asr.window import get_boundary_ms
from surtitle.models.recognition.requests import TimedWord, count_words_before


class SegmentTranscript:
    """Converts the hypotheses of one segment to deltas of committed and tentative words."""

    def __init__(self, segment: SpeechSegment, utterance: OpenUtterance, start_ms: int) -> None:
        """`start_ms` is the end of the words that `utterance` already has."""
        self.utterance = utterance
        self.draft_words: list[TimedWord] = []
        """The uncommitted words of the last hypothesis."""
        self.keeps_model = True
        """Whether the next utterance has the same model, so that one hypothesis may span both."""
        self._segment = segment
        self._displayed_words: list[TimedWord] = []
        """The tentative words that subscribers display."""
        self._accounted_until_ms = start_ms
        """The end of the speech that has committed words or was reported as a gap."""

    @property
    def has_committed_words(self) -> bool:
        """Whether the segment has a committed word or a final utterance."""
        is_first_utterance = self.utterance.start_ms == self._segment.start_ms
        return not is_first_utterance or self.utterance.committed_word_count > 0

    def discard_uncommitted_words(self) -> None:
        self.draft_words = []
        self._displayed_words = []

    def limit_commit_count(self, words: Sequence[TimedWord], commit_count: int) -> int:
        """Reduce `commit_count` to exclude the `words` of an utterance that has another model."""
        if not self.keeps_model:
            for index, word in enumerate(words[:commit_count]):
                if self.utterance.should_end_after(word):
                    return index + 1
        return commit_count

    def apply_hypothesis(
        self,
        words: list[TimedWord],
        decision: CommitDecision,
        tentative_mode: TentativeMode,
        skipped_until_ms: int,
    ) -> list[TranscriptDelta]:
        """Commit and display the prefixes of `words` that `decision` selects.

        No later hypothesis has a word before `skipped_until_ms`.
        """
        commit_count = decision.commit_count
        self._displayed_words = self._select_tentative_words(words, decision, tentative_mode)
        self.draft_words = words[commit_count:]
        deltas, new_words = self._split_utterances(words[:commit_count])
        if skipped_until_ms - self.utterance.start_ms > MAX_UTTERANCE_MS:
            deltas.append(self._finalize_utterance(new_words, skipped_until_ms))
            new_words = []
        if self.utterance.model is None:
            self.discard_uncommitted_words()
        delta = self.utterance.apply_words(
            new_words, self._clamp_to_onset(self._displayed_words), self._segment.processed_until_ms
        )
        return deltas if delta is None else [*deltas, delta]

    def finish_segment(self, words: list[TimedWord]) -> list[TranscriptDelta]:
        """Commit `words`, which are the last of the segment."""
        self.discard_uncommitted_words()
        deltas, new_words = self._split_utterances(words)
        return [*deltas, self._finalize_utterance(new_words, self._segment.processed_until_ms)]

    def abandon_segment(self) -> list[TranscriptDelta]:
        """End the segment with its committed words. The caller reports the remainder as a gap."""
        self._accounted_until_ms = self._segment.end_ms
        return self.finish_segment([])

    def _select_tentative_words(
        self, words: list[TimedWord], decision: CommitDecision, mode: TentativeMode
    ) -> list[TimedWord]:
        """Return the words to display after the prefix of `words` that `decision` commits."""
        commit_count = decision.commit_count
        if mode is TentativeMode.HIDDEN:
            return []
        if mode is TentativeMode.IMMEDIATE:
            return words[commit_count:]
        superseded_count = 0
        if commit_count > 0:
            committed_until_ms = words[commit_count - 1].end_ms
            superseded_count = count_words_before(self._displayed_words, committed_until_ms + 1)
        return stabilize_tentative(
            proposed_words=words[commit_count : decision.display_count],
            displayed_words=self._displayed_words[superseded_count:],
            previous_words=self.draft_words[commit_count:],
        )

    def _split_utterances(
        self, words: list[TimedWord]
    ) -> tuple[list[TranscriptDelta], list[TimedWord]]:
        """Return the deltas of the utterances that `words` end, and the remaining words."""
        # A boundary lies between two words, so the last word needs the first draft word.
        next_words = [*words[1:], *self.draft_words[:1]]
        deltas: list[TranscriptDelta] = []
        new_words: list[TimedWord] = []
        for index, word in enumerate(self._clamp_to_onset(words)):
            new_words.append(word)
            if index >= len(next_words) or not self.utterance.should_end_after(word):
                continue
            boundary_ms = self._find_boundary_ms(word, next_words[index])
            # The end of the segment is the ID of the next segment's first utterance.
            if boundary_ms < self._segment.processed_until_ms:
                deltas.append(self._finalize_utterance(new_words, boundary_ms))
                new_words = []
        if new_words:
            self._record_gaps(new_words, new_words[-1].end_ms)
        return deltas, new_words

    def _find_boundary_ms(self, word: TimedWord, next_word: TimedWord) -> int:
        """Return the end of the utterance whose last word is `word`.

        Speech between the two words belongs to the next utterance, where a retry or a change of
        language may still transcribe it.
        """
        boundary_ms = get_boundary_ms(word.end_ms, next_word.start_ms)
        if self._segment.activity.get_voiced_ms(word.end_ms, boundary_ms) >= MIN_WORDLESS_MS:
            return word.end_ms
        return boundary_ms

    def _finalize_utterance(self, last_words: list[TimedWord], end_ms: int) -> TranscriptDelta:
        """End the open utterance with `last_words`, and open the next one at `end_ms`."""
        self._record_gaps(last_words, end_ms)
        delta = self.utterance.build_final_delta(last_words, end_ms)
        self.utterance = OpenUtterance(
            end_ms, model=self.utterance.model if self.keeps_model else None
        )
        return delta

    def _record_gaps(self, words: Sequence[TimedWord], end_ms: int) -> None:
        """Add the speech before `end_ms` that `words` do not cover to the utterance's gaps."""
        activity = self._segment.activity
        new_words = [word for word in words if word.end_ms > self._accounted_until_ms]
        time_range = TimeRange(self._accounted_until_ms, end_ms)
        self.utterance.gaps += find_wordless_ranges(new_words, time_range, activity, MIN_SKIPPED_MS)
        self._accounted_until_ms = max(self._accounted_until_ms, end_ms)
        activity.discard_before(self._accounted_until_ms)

    def _clamp_to_onset(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        """Start each word at the onset of the speech or later, unless it ends in the pre-roll."""
        segment = self._segment
        clamped_words = []
        for word in words:
            min_start_ms = segment.onset_ms if word.end_ms > segment.onset_ms else segment.start_ms
            start_ms = max(word.start_ms, min(min_start_ms, word.end_ms))
            clamped_words.append(word._replace(start_ms=start_ms))
        return clamped_words

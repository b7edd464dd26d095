"""Transcribes one speech segment: builds each pass's request and applies its result.

A segment has one language. At a change of language, or at speech that gave no words, it is split,
and the remainder is transcribed as a new segment. Times are on the track's clock.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from surtitle.agents.asr.commit_policy import (
    CommitDecision,
    TentativeMode,
    decide_commit,
    is_context_unreliable,
    is_hallucination,
)
from surtitle.agents.asr.language_checks import (
    MIN_CHECKED_MS,
    MIN_UNCONTESTED_CONFIDENCE,
    LanguageCheck,
    LanguageChecks,
    is_misfitting,
)
from surtitle.agents.asr.language_detection import MIN_RELIABLE_MS, LanguageTracker, Verdict
from surtitle.agents.asr.segment_transcript import SegmentTranscript
from surtitle.agents.asr.segment_window import MAX_WINDOW_MS, SegmentWindow
from surtitle.agents.asr.skipped_speech import (
    MAX_RETRY_COUNT,
    MIN_SKIPPED_MS,
    MIN_WORDLESS_SEGMENT_MS,
    find_range_end_ms,
    find_skipped_ranges,
)
from surtitle.agents.asr.speech_segment import SpeechSegment
from surtitle.agents.asr.utterance import OpenUtterance, TranscriptDelta, UtteranceStatus
from surtitle.agents.asr.voice_activity import TimeRange
from surtitle.agents.asr.window import BOUNDARY_PADDING_MS, AudioWindow
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.requests import (
    Hypothesis,
    LanguageDetectionRequest,
    TimedWord,
    TranscriptionRequest,
    count_words_before,
)

# Audio that has produced no word for this long is excluded from later passes.
MAX_WORDLESS_AUDIO_MS = 4000
# A word that started this long ago is committed, since a full window accepts no more audio.
MAX_UNCOMMITTED_MS = 20_000


@dataclass(frozen=True)
class PhraseLanguageRequest(LanguageDetectionRequest):
    """A language detection request for one phrase."""

    check: LanguageCheck


class RecoveredUtterance(NamedTuple):
    """The committed part of an utterance that a previous worker left open."""

    language: str
    committed_words: list[TimedWord]


class _LanguageChange(NamedTuple):
    """A phrase that was detected in another language. The next hypothesis applies it."""

    time_range: TimeRange
    language: str
    is_contested: bool


class SegmentTranscriber:
    """The state of the segment that a track is transcribing. `window` outlives it."""

    def __init__(
        self,
        segment: SpeechSegment,
        window: AudioWindow,
        language_tracker: LanguageTracker,
        recovered_utterance: RecoveredUtterance | None = None,
    ) -> None:
        self.split_segments: list[SpeechSegment] = []
        """The segments that were split off, in order. The caller removes them."""
        self.is_finished = False
        self.is_restarted = False
        """Whether the processed audio needs another pass, even without new audio."""
        self._segment = segment
        self._window = window
        self._timeline = SegmentWindow(window, segment)
        self._language_tracker = language_tracker
        self._language_changes: list[_LanguageChange] = []
        self._last_words: list[TimedWord] | None = None
        """The hypothesis for the complete segment, while it waits for language checks."""

        is_start_verified = segment.language in language_tracker.allowed_languages
        if is_start_verified:
            language_tracker.language = segment.language
        utterance = OpenUtterance(segment.start_ms)
        if recovered_utterance is not None:
            self._resume_utterance(utterance, recovered_utterance)
        start_ms = self.committed_until_ms
        self.transcript = SegmentTranscript(segment, utterance, start_ms)
        self._checks = LanguageChecks(segment, start_ms, is_start_verified=is_start_verified)

    def _resume_utterance(self, utterance: OpenUtterance, recovered: RecoveredUtterance) -> None:
        """Make the words of `recovered` the start of `utterance`, and the window's context."""
        utterance.status = UtteranceStatus.RECOVERED
        utterance.committed_word_count = len(recovered.committed_words)
        if recovered.committed_words:
            self._language_tracker.language = recovered.language
            self._language_tracker.establish_language(recovered.language)
            self._window.switch_language(recovered.language)
            self._timeline.commit_words(recovered.committed_words)

    @property
    def committed_until_ms(self) -> int:
        return self._timeline.uncommitted_range.start_ms

    @property
    def language(self) -> str:
        """The language of the next transcription. A silent segment has no detection to give one."""
        return self._language_tracker.language or self._language_tracker.allowed_languages[0]

    @property
    def is_last_retry(self) -> bool:
        """Whether the language's usual model has failed to transcribe the next speech."""
        return self._segment.retry_count >= MAX_RETRY_COUNT

    def get_due_check(self) -> LanguageCheck | None:
        """Return the language check that must precede the next transcription, if any."""
        has_certain_change = any(not change.is_contested for change in self._language_changes)
        if not self._detects_language or has_certain_change:
            return None
        has_no_language = self._language_tracker.established_language is None
        check = self._checks.get_due_check(joins_phrases=has_no_language)
        if check is None or check.time_range.start_ms > self.committed_until_ms + MAX_WINDOW_MS:
            return None
        return check

    def build_detection_request(self, check: LanguageCheck) -> PhraseLanguageRequest:
        audio = self._timeline.read_audio(check.time_range)
        return PhraseLanguageRequest(audio, self._language_tracker.allowed_languages, check)

    def build_transcription_request(
        self, model: Recognizer, *, keeps_model: bool
    ) -> TranscriptionRequest:
        """Return the next request. With `keeps_model`, `model` also serves the next utterance."""
        language = self.language
        self._window.switch_language(language)
        is_first_pass = self._segment.processed_sample_count == 0
        if is_first_pass and not self.transcript.has_committed_words:
            context = self._window.committed_words
            is_misleading = model.capabilities.imitates_context and is_context_unreliable(context)
            if is_misleading or self._segment.retry_count > 0:
                self._window.drop_context()
        self._last_words = None
        self.is_restarted = False
        self.transcript.utterance.model = model
        self.transcript.keeps_model = keeps_model
        return self._timeline.build_request(language, model.name, self.transcript.draft_words)

    def apply_detection(
        self, request: PhraseLanguageRequest, probabilities: Mapping[str, float]
    ) -> list[TranscriptDelta]:
        """Apply `probabilities`, the result of `request`."""
        check = request.check
        tracker = self._language_tracker
        verdict, language = tracker.judge_phrase(
            probabilities, check.voiced_ms, is_last=check.is_last
        )
        start_ms = max(check.time_range.start_ms, self.committed_until_ms)
        if check.is_broad and check.is_last and check.voiced_ms >= MIN_RELIABLE_MS:
            # An unclear result may be a mixture, which only each phrase's own check resolves.
            if verdict is Verdict.CONTESTED:
                language = self.language
            tracker.establish_language(language)
        is_established = tracker.established_language is not None
        # Joined phrases give the speaker's language, but the first of them may be in another.
        needs_own_check = check.is_broad and is_established
        if verdict is Verdict.UNDECIDED or needs_own_check:
            self._checks.postpone_check(check)
            is_provisional = needs_own_check or not is_established
            is_new_language = language != tracker.language
            if is_provisional and is_new_language and self._is_at_utterance_start(start_ms):
                tracker.language = language
                self._restart_utterance()
            return []

        self._checks.complete_check(check)
        if verdict is Verdict.SWITCH and self._is_at_utterance_start(start_ms):
            self._restart_in_language(language, start_ms)
        elif verdict is Verdict.SWITCH and start_ms >= self._segment.processed_until_ms:
            self._split_at(start_ms).language = language
        elif verdict is not Verdict.KEEP:
            time_range = TimeRange(start_ms, check.time_range.end_ms)
            is_contested = verdict is Verdict.CONTESTED
            self._language_changes.append(_LanguageChange(time_range, language, is_contested))
        if self._last_words is None:
            return []
        return self._apply_words(
            self._last_words, is_complete=True, tentative_mode=TentativeMode.HIDDEN
        )

    def apply_hypothesis(
        self,
        request: TranscriptionRequest,
        hypothesis: Hypothesis,
        *,
        tentative_mode: TentativeMode,
    ) -> list[TranscriptDelta]:
        """Commit the stable words of `hypothesis`, and return the resulting deltas."""
        words = self._timeline.convert_to_track_time(hypothesis.words)
        is_whole_segment = request.is_complete and not self.transcript.has_committed_words
        if is_hallucination(words, hypothesis.no_speech_prob, is_whole_segment=is_whole_segment):
            words = []
        if self._detects_language:
            time_range = self._timeline.uncommitted_range
            self._checks.add_transcript_checks(words, time_range, request.language)
        return self._apply_words(
            words, is_complete=request.is_complete, tentative_mode=tentative_mode
        )

    @property
    def _detects_language(self) -> bool:
        return len(self._language_tracker.allowed_languages) > 1

    def _apply_words(
        self, words: list[TimedWord], *, is_complete: bool, tentative_mode: TentativeMode
    ) -> list[TranscriptDelta]:
        """Apply a change of language or a retry that `words` call for, or else commit them."""
        if is_complete and self.get_due_check() is not None:
            self._last_words = words
            return []
        self._last_words = None
        change = self._pop_confirmed_change(words)
        if change is not None:
            return self._change_language(words, change)
        skipped_range = self._find_retry_range(words, is_complete=is_complete)
        if skipped_range is not None:
            return self._retry_range(words, skipped_range)
        if is_complete and not words and self._may_be_suppressed_by_context():
            self._restart_utterance()
            return []
        if is_complete:
            self._timeline.commit_words(words)
            self.is_finished = True
            return self.transcript.finish_segment(words)
        return self._commit_stable_words(words, tentative_mode=tentative_mode)

    def _commit_stable_words(
        self, words: list[TimedWord], *, tentative_mode: TentativeMode
    ) -> list[TranscriptDelta]:
        processed_until_ms = self._segment.processed_until_ms
        model = self.transcript.utterance.model
        assert model is not None
        thresholds = model.capabilities.commit_thresholds
        commit_count, display_count = decide_commit(
            words, self.transcript.draft_words, processed_until_ms, thresholds
        )
        if words and words[0].start_ms < processed_until_ms - MAX_UNCOMMITTED_MS:
            commit_count = max(commit_count, 1)
        verified_until_ms = self._get_verified_until_ms()
        commit_count = min(commit_count, count_words_before(words, verified_until_ms))
        commit_count = self.transcript.limit_commit_count(words, commit_count)
        self._timeline.commit_words(words[:commit_count])
        if commit_count > 0:
            self._segment.retry_count = 0

        skip_to_ms = min(processed_until_ms - MAX_WORDLESS_AUDIO_MS, verified_until_ms)
        if commit_count < len(words):
            skip_to_ms = min(skip_to_ms, words[commit_count].start_ms - BOUNDARY_PADDING_MS)
        self._timeline.skip_to(skip_to_ms)
        decision = CommitDecision(commit_count, display_count)
        deltas = self.transcript.apply_hypothesis(
            words, decision, tentative_mode, self.committed_until_ms
        )
        # The next model must replace the tentative words without waiting for more audio.
        self.is_restarted = self.transcript.utterance.model is None
        return deltas

    def _get_verified_until_ms(self) -> int:
        """Return the end of the audio that is known to be in the current language."""
        limits_ms = [change.time_range.start_ms for change in self._language_changes]
        if self._detects_language and self._checks.unverified_from_ms is not None:
            limits_ms.append(self._checks.unverified_from_ms)
        return min(limits_ms, default=self._segment.end_ms + 1)

    # Changes of language

    def _pop_confirmed_change(self, words: list[TimedWord]) -> _LanguageChange | None:
        """Return the first change that is certain, or that the phrase's `words` confirm."""
        changes = self._language_changes
        changes.sort()
        while changes and changes[0].time_range.start_ms < self._segment.processed_until_ms:
            change = changes[0]
            if not change.is_contested:
                return changes.pop(0)
            start_ms, end_ms = change.time_range
            if min(end_ms, self._segment.end_ms) > self._segment.processed_until_ms:
                break
            changes.pop(0)
            phrase_words = words[
                count_words_before(words, start_ms) : count_words_before(words, end_ms)
            ]
            if is_misfitting(phrase_words, self.language, MIN_UNCONTESTED_CONFIDENCE):
                return change
        return None

    def _change_language(
        self, words: list[TimedWord], change: _LanguageChange
    ) -> list[TranscriptDelta]:
        if self._segment.activity.get_voiced_ms(*change.time_range) >= MIN_RELIABLE_MS:
            self._language_tracker.establish_language(change.language)
        start_ms = max(change.time_range.start_ms, self.committed_until_ms)
        if self._is_at_utterance_start(start_ms):
            self._restart_in_language(change.language, start_ms)
            return []
        self._split_at(start_ms).language = change.language
        return self._finish_before(words, start_ms)

    def _restart_in_language(self, language: str, phrase_start_ms: int) -> None:
        self._language_tracker.language = language
        self._language_changes.clear()
        self._checks = LanguageChecks(self._segment, phrase_start_ms, is_start_verified=True)
        self._restart_utterance()

    # Retries

    def _find_retry_range(self, words: list[TimedWord], *, is_complete: bool) -> TimeRange | None:
        """Return the first speech without `words` that has a verified language and retries left."""
        activity = self._segment.activity
        time_range = self._timeline.uncommitted_range
        for skipped_range in find_skipped_ranges(
            words, time_range, activity, is_complete=is_complete
        ):
            start_ms = skipped_range.start_ms
            if self.is_last_retry and self._is_at_utterance_start(start_ms):
                continue
            is_verified = (
                activity.get_voiced_ms(start_ms, self._get_verified_until_ms()) >= MIN_SKIPPED_MS
            )
            return skipped_range if is_verified else None
        return None

    def _may_be_suppressed_by_context(self) -> bool:
        """Return whether the segment has speech, and only earlier segments have committed words."""
        if self.transcript.has_committed_words or not self._window.committed_words:
            return False
        voiced_ms = self._segment.activity.get_voiced_ms(*self._timeline.uncommitted_range)
        return voiced_ms >= MIN_WORDLESS_SEGMENT_MS

    def _retry_range(self, words: list[TimedWord], time_range: TimeRange) -> list[TranscriptDelta]:
        """Make `time_range` a segment of its own, which is decoded without context."""
        start_ms, end_ms = time_range
        has_context = bool(self._window.committed_words) or bool(words)
        if end_ms < self._segment.processed_until_ms:
            self._split_at(find_range_end_ms(time_range, self._segment.activity))
        if not self._is_at_utterance_start(start_ms):
            self._split_at(start_ms).retry_count = 1
            return self._finish_before(words, start_ms)
        self._segment.retry_count = (
            self._segment.retry_count + 1 if has_context else MAX_RETRY_COUNT
        )
        self._restart_utterance()
        return []

    # Splitting

    def _is_at_utterance_start(self, time_ms: int) -> bool:
        """Return whether the open utterance has no words and hardly any speech before `time_ms`."""
        utterance = self.transcript.utterance
        start_ms = max(utterance.start_ms, self.committed_until_ms)
        voiced_ms = self._segment.activity.get_voiced_ms(start_ms, time_ms)
        return utterance.committed_word_count == 0 and voiced_ms < MIN_CHECKED_MS

    def _restart_utterance(self) -> None:
        """Decode the open utterance, which has no committed words, again without context."""
        self._window.drop_context()
        self._last_words = None
        self.transcript.discard_uncommitted_words()
        self.transcript.utterance.model = None
        self.is_restarted = True

    def _split_at(self, time_ms: int) -> SpeechSegment:
        """End the segment at `time_ms`, and return the new segment that follows it."""
        self._timeline.rewind_to(time_ms)
        self._checks.discard_from(time_ms)
        self._language_changes = [
            change for change in self._language_changes if change.time_range.start_ms < time_ms
        ]
        remainder = self._segment.split_at(time_ms)
        self.split_segments.insert(0, remainder)
        return remainder

    def _finish_before(self, words: list[TimedWord], end_ms: int) -> list[TranscriptDelta]:
        """Apply the `words` before `end_ms`, where the segment was split, as its last ones."""
        kept_words = [
            word._replace(end_ms=min(word.end_ms, end_ms))
            for word in words[: count_words_before(words, end_ms + 1)]
            # A word that starts in the pause and crosses the split is the next phrase's first.
            if word.end_ms <= end_ms or word.start_ms < self._segment.voiced_until_ms
        ]
        return self._apply_words(kept_words, is_complete=True, tentative_mode=TentativeMode.HIDDEN)

"""Queues one track's speech segments, and transcribes them one at a time."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from surtitle.agents.asr.commit_policy import TentativeMode
from surtitle.agents.asr.language_detection import LanguageTracker
from surtitle.agents.asr.segment_transcriber import (
    PhraseLanguageRequest,
    RecoveredUtterance,
    SegmentTranscriber,
)
from surtitle.agents.asr.segment_transcript import SegmentTranscript
from surtitle.agents.asr.segmenter import PRE_ROLL_MS, SpeechChunk
from surtitle.agents.asr.speech_segment import SpeechSegment
from surtitle.agents.asr.utterance import TranscriptDelta
from surtitle.agents.asr.window import AudioWindow
from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.recognition.requests import Hypothesis, TranscriptionRequest
from surtitle.text.words import SENTENCE_END_PATTERN

# The start of a phrase, during which passes run at `PassIntervals.phrase_onset_ms`.
PHRASE_ONSET_MS = 700
# Passes pause once they have processed this much silence after the last voiced chunk.
MAX_TRAILING_SILENCE_MS = 200


class PassIntervals(NamedTuple):
    """The duration of new audio that triggers a pass."""

    default_ms: int
    phrase_onset_ms: int
    """Applies to the first words after a pause."""


class Transcriber:
    """Converts speech chunks to utterances of committed and tentative words.

    One pass runs at a time, on the oldest segment. The result of `open_segment` builds its request,
    and `apply_hypothesis` or `apply_detection` takes its result. Chunks may arrive meanwhile.
    """

    def __init__(self) -> None:
        self.language_tracker = LanguageTracker()
        self._segments: deque[SpeechSegment] = deque()
        self.segment_transcriber: SegmentTranscriber | None = None
        """None until the first pass on the current segment."""
        self.recovered_utterance: RecoveredUtterance | None = None
        """The utterance that the next segment continues."""
        self._window = AudioWindow()

    @property
    def has_speech(self) -> bool:
        """Whether any segment is not yet completely transcribed."""
        return bool(self._segments)

    @property
    def current_segment(self) -> SpeechSegment:
        """The oldest segment. Requires `has_speech`."""
        return self._segments[0]

    @property
    def utterance_start_ms(self) -> int:
        """The start of the first utterance that is not final. Requires `has_speech`."""
        if self._transcript is None:
            return self.current_segment.start_ms
        return self._transcript.utterance.start_ms

    @property
    def pending_audio_ms(self) -> int:
        """The duration of the speech that no pass has transcribed."""
        return sum(segment.pending_sample_count for segment in self._segments) // SAMPLES_PER_MS

    @property
    def is_mid_sentence(self) -> bool:
        """Whether the last hypothesis ended without sentence-final punctuation."""
        if self._transcript is None or not self._transcript.draft_words:
            return False
        return not SENTENCE_END_PATTERN.search(self._transcript.draft_words[-1].text)

    @property
    def _transcript(self) -> SegmentTranscript | None:
        return None if self.segment_transcriber is None else self.segment_transcriber.transcript

    def needs_pass(self, intervals: PassIntervals) -> bool:
        """Return whether the open segment has ended or has enough new audio."""
        segment = self.current_segment
        if segment.is_closed:
            return True
        segment_transcriber = self.segment_transcriber
        assert segment_transcriber is not None
        if self.language_tracker.language is None:
            return segment_transcriber.get_due_check() is not None
        if segment.end_ms < segment_transcriber.committed_until_ms:
            # The audio of a recovered utterance's words is still arriving.
            return False
        if segment_transcriber.is_restarted:
            return True
        trailing_silence_ms = segment.processed_until_ms - segment.voiced_until_ms
        if trailing_silence_ms >= MAX_TRAILING_SILENCE_MS:
            return False
        new_audio_start_ms = max(segment.processed_until_ms, segment.start_ms + PRE_ROLL_MS)
        new_audio_ms = segment.end_ms - new_audio_start_ms
        phrase_duration_ms = segment.end_ms - segment.phrase_start_ms
        if phrase_duration_ms < PHRASE_ONSET_MS:
            return new_audio_ms >= intervals.phrase_onset_ms
        return new_audio_ms >= intervals.default_ms

    def push_chunk(self, chunk: SpeechChunk) -> None:
        """Append `chunk` to the open segment, or start a new segment with it."""
        if self._segments and not self._segments[-1].is_closed:
            self._segments[-1].append_chunk(chunk)
        else:
            self._segments.append(SpeechSegment.from_first_chunk(chunk))

    def clear_window(self) -> None:
        """Free the window's audio and cache. No segment may be open."""
        if len(self._window.audio) > 0:
            self._window = AudioWindow()

    def open_segment(
        self, allowed_languages: Sequence[str], *, is_restricted: bool
    ) -> SegmentTranscriber:
        """Create the transcriber of the current segment, which has none."""
        recovered_utterance = self.recovered_utterance
        self.recovered_utterance = None
        if recovered_utterance is not None and recovered_utterance.committed_words:
            # A line keeps its language, even if the settings no longer allow it.
            language = recovered_utterance.language
            allowed_languages = list(dict.fromkeys([*allowed_languages, language]))
        self.language_tracker.start_segment(allowed_languages, is_restricted=is_restricted)
        self.segment_transcriber = SegmentTranscriber(
            self.current_segment, self._window, self.language_tracker, recovered_utterance
        )
        return self.segment_transcriber

    def apply_detection(
        self, request: PhraseLanguageRequest, probabilities: Mapping[str, float]
    ) -> list[TranscriptDelta]:
        """Apply `probabilities`, the result of `request`, and return the resulting deltas."""
        assert self.segment_transcriber is not None
        deltas = self.segment_transcriber.apply_detection(request, probabilities)
        self._update_segments(self.segment_transcriber)
        return deltas

    def apply_hypothesis(
        self,
        request: TranscriptionRequest,
        hypothesis: Hypothesis,
        *,
        tentative_mode: TentativeMode,
    ) -> list[TranscriptDelta]:
        """Commit the stable words of `hypothesis`, and return the resulting deltas."""
        assert self.segment_transcriber is not None
        deltas = self.segment_transcriber.apply_hypothesis(
            request, hypothesis, tentative_mode=tentative_mode
        )
        self._update_segments(self.segment_transcriber)
        return deltas

    def abandon_segment(self) -> list[TranscriptDelta]:
        """End the open segment with its committed words, and discard its remaining audio."""
        assert self._transcript is not None
        segment = self._segments.popleft()
        segment.processed_sample_count = segment.sample_count
        deltas = self._transcript.abandon_segment()
        self.segment_transcriber = None
        self._window = AudioWindow()
        return deltas

    def _update_segments(self, segment_transcriber: SegmentTranscriber) -> None:
        """Queue the segments that were split off, and remove the current one if it is finished."""
        while segment_transcriber.split_segments:
            self._segments.insert(1, segment_transcriber.split_segments.pop())
        if segment_transcriber.is_finished:
            self._segments.popleft()
            self.segment_transcriber = None

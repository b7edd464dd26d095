"""Presents a track's window and its current segment as one timeline, on the track's clock."""

from collections.abc import Sequence

import numpy as np

from surtitle.agents.asr.speech_segment import SpeechSegment
from surtitle.agents.asr.voice_activity import TimeRange
from surtitle.agents.asr.window import AudioWindow
from surtitle.audio.pcm import SAMPLES_PER_MS, FloatArray
from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest, shift_words

# A window that would exceed the threshold is trimmed, down to at least `MIN_TRIMMED_WINDOW_MS`.
WINDOW_TRIM_THRESHOLD_MS = 16_000
MIN_TRIMMED_WINDOW_MS = 4000
# Another model has no cached state and must encode the whole window, so it gets a shorter one.
MIN_WINDOW_AFTER_MODEL_SWITCH_MS = 2000
MAX_WINDOW_MS = 26_000


class SegmentWindow:
    """The window ends with the processed audio of `segment`, and its pending audio follows."""

    def __init__(self, window: AudioWindow, segment: SpeechSegment) -> None:
        self._window = window
        self._segment = segment
        window.new_words_from_ms = window.duration_ms

    @property
    def uncommitted_range(self) -> TimeRange:
        """The processed audio that may contain uncommitted words."""
        start_ms = self._start_ms + self._window.new_words_from_ms
        return TimeRange(start_ms, self._segment.processed_until_ms)

    @property
    def _start_ms(self) -> int:
        """The offset from window time to the track's clock."""
        return self._segment.processed_until_ms - self._window.duration_ms

    def convert_to_track_time(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        return shift_words(words, self._start_ms)

    def commit_words(self, words: Sequence[TimedWord]) -> None:
        """Append `words` to the context of later passes."""
        self._window.commit_words(shift_words(words, -self._start_ms))

    def skip_to(self, time_ms: int) -> None:
        """Exclude the audio before `time_ms` from later passes."""
        self._window.skip_to(time_ms - self._start_ms)

    def read_audio(self, time_range: TimeRange) -> FloatArray:
        """Return the processed and pending audio in `time_range`."""
        start_index, end_index = (self._get_sample_index(time_ms) for time_ms in time_range)
        window_audio = self._window.audio
        pending_audio = self._segment.read_pending_audio(end_index - len(window_audio))
        return np.concatenate([window_audio, pending_audio])[start_index:end_index]

    def rewind_to(self, time_ms: int) -> None:
        """Return any processed audio after `time_ms` to the segment. It invalidates the cache."""
        if time_ms < self._segment.processed_until_ms:
            removed_audio = self._window.truncate_audio(self._get_sample_index(time_ms))
            self._segment.restore_pending_audio(removed_audio)

    def build_request(
        self, language: str, model_name: str, draft_words: Sequence[TimedWord]
    ) -> TranscriptionRequest:
        """Move the pending audio that fits into the window, and return a request for it."""
        window = self._window
        segment = self._segment
        pending_ms = segment.end_ms - segment.processed_until_ms
        if window.cache.model_name and window.cache.model_name != model_name:
            window.trim_context(MIN_WINDOW_AFTER_MODEL_SWITCH_MS)
        elif window.duration_ms + pending_ms > WINDOW_TRIM_THRESHOLD_MS:
            window.trim_context(MIN_TRIMMED_WINDOW_MS)
        free_sample_count = MAX_WINDOW_MS * SAMPLES_PER_MS - len(window.audio)
        window.audio = np.concatenate([window.audio, *segment.pop_pending_audio(free_sample_count)])

        trailing_silence_ms = max(0, segment.processed_until_ms - segment.voiced_until_ms)
        return TranscriptionRequest(
            audio=window.audio,
            language=language,
            window_start_ms=window.start_ms,
            forced_words=tuple(window.committed_words),
            draft_words=[word.text for word in draft_words],
            new_words_from_ms=window.new_words_from_ms,
            voiced_until_ms=max(0, window.duration_ms - trailing_silence_ms),
            is_complete=segment.is_closed and not segment.pending_audio,
            cache=window.cache,
        )

    def _get_sample_index(self, time_ms: int) -> int:
        """Return the index of `time_ms` in the window's audio, continued by the pending audio."""
        segment = self._segment
        segment_start_index = len(self._window.audio) - segment.processed_sample_count
        return max(0, segment_start_index + (time_ms - segment.start_ms) * SAMPLES_PER_MS)

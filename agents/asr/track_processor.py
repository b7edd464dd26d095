"""The per-track pipeline of the ASR stage: converts frames and transcript deltas to events.

It retains each frame's record until the frame's utterance is final, so that another worker can
resume the track from the committed offset. A position counts samples on the track's clock.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from surtitle.agents.asr.frame_decoder import EMPTY_AUDIO
from surtitle.agents.asr.recovery import RecoveryState
from surtitle.agents.asr.reorder_buffer import DecodedFrame, ReorderBuffer
from surtitle.agents.asr.segment_transcriber import RecoveredUtterance
from surtitle.agents.asr.segmenter import SpeechChunk, SpeechSegmenter, Vad
from surtitle.agents.asr.skipped_speech import SKIPPED_SPEECH_MESSAGE
from surtitle.agents.asr.subtitle_words import build_subtitle_words, extract_filled_pauses
from surtitle.agents.asr.transcriber import Transcriber
from surtitle.agents.asr.utterance import TranscriptDelta
from surtitle.audio.pcm import SAMPLES_PER_MS, encode_s16le
from surtitle.models.recognition.requests import TimedWord
from surtitle.schemas.events import Audio, Event, Flushed, Status, Update, Utterance, Word
from surtitle.streams.stage import RecordHandle

# The silence that ends a speech segment.
MIN_SILENCE_MS = 400
MID_SENTENCE_MIN_SILENCE_MS = 800
RECORDING_MIN_SILENCE_MS = 1500

# The input has stalled if no frame arrives within this timeout plus the last frame's duration.
INPUT_TIMEOUT_MS = 500
MAX_TIMEOUT_EXTENSION_MS = 2000

# A shorter utterance without words may be a filled pause, so its audio is sent for alignment.
MAX_WORDLESS_UTTERANCE_MS = 3000
# The audio of an `Utterance` must fit in Whisper's 30 s input and in one Kafka record.
MAX_UTTERANCE_SAMPLES = 29_000 * SAMPLES_PER_MS
UNDETERMINED_LANGUAGE = "und"


class InputStatus(Enum):
    """The state of a track's stream of frames. A new frame makes any track `RECEIVING` again."""

    RECEIVING = auto()
    STALLED = auto()
    """The input timed out, or the stage is draining."""
    ENDED = auto()
    """The last frame had `then="end"`."""


class _RetainedFrame(NamedTuple):
    """The record of a frame whose audio may still be needed for recovery."""

    end_position: int
    handle: RecordHandle


class _EpochStart(NamedTuple):
    """The position from which the audio belongs to an epoch."""

    position: int
    epoch_ms: int
    shift_ms: int


class TrackProcessor:
    """Connects one track's reorder buffer, segmenter and transcriber.

    In the methods that take `is_muted`, a muted track's frames only advance its clock.
    """

    def __init__(
        self,
        first_frame: Audio,
        recovery_state: RecoveryState,
        create_vad: Callable[[], Vad],
        *,
        is_live: bool,
    ) -> None:
        self.header = replace(first_frame, data=b"")
        """The first frame without its audio, which identifies the track to the views."""
        self.transcriber = Transcriber()
        self.input_status = InputStatus.RECEIVING
        self.last_frame_at_ms = 0
        self.last_speech_at_ms = 0
        self.utterance_cost_ms = 0.0
        """The inference time spent on the open utterance."""
        self.model_name = ""
        """The model of the last transcription pass."""

        self._is_live = is_live
        self._track_ids = first_frame.track_ids
        self._finalized_until_ms = recovery_state.finalized_until_ms
        self._recovered_line = recovery_state.open_line
        """A previous worker's open utterance, until it is resumed or closed."""
        self._reorder_buffer = ReorderBuffer(
            recovery_state.shift_ms_by_epoch, recovery_state.finalized_until_ms
        )
        self._segmenter = SpeechSegmenter(create_vad)
        self._input_timeout_ms = INPUT_TIMEOUT_MS
        self._decoded_until_ms = 0

        self._raw_words: list[TimedWord] = []
        """The committed words of the open utterance, as the model transcribed them."""
        self._published_words: list[Word] = []
        """The same words as they were published, without filled pauses."""

        # The input that belongs to utterances that are not final, oldest first.
        self._retained_frames: deque[_RetainedFrame] = deque()
        self._speech_chunks: deque[SpeechChunk] = deque()
        self._epoch_starts: deque[_EpochStart] = deque()
        self._pending_flushes: deque[Flushed] = deque()

    @property
    def has_ended(self) -> bool:
        return self.input_status is InputStatus.ENDED

    @property
    def is_idle(self) -> bool:
        """Whether the track retains no record and has no speech to transcribe."""
        if self._retained_frames or self.transcriber.has_speech:
            return False
        return self._reorder_buffer.is_empty

    def push_frame(
        self, frame: Audio, handle: RecordHandle, now_ms: int, *, is_muted: bool
    ) -> list[Event]:
        """Buffer `frame`, process the frames that are ready, and return the resulting events."""
        self.last_frame_at_ms = now_ms
        if self.input_status is InputStatus.STALLED:
            self.input_status = InputStatus.RECEIVING
        decoded_frames = self._reorder_buffer.push_frame(frame, handle, now_ms)
        return self._process_frames(decoded_frames, now_ms, is_muted=is_muted)

    def check_timeouts(self, now_ms: int, *, is_muted: bool) -> list[Event]:
        """Apply the input timeout and the reorder buffer's timeout."""
        if self.input_status is InputStatus.STALLED:
            return []
        if now_ms - self.last_frame_at_ms > self._input_timeout_ms:
            return self.flush_input(now_ms, is_muted=is_muted)
        if self._reorder_buffer.is_empty:
            return []
        decoded_frames = self._reorder_buffer.pop_ready_frames(now_ms)
        return self._process_frames(decoded_frames, now_ms, is_muted=is_muted)

    def flush_input(self, now_ms: int, *, is_muted: bool) -> list[Event]:
        """Process the buffered frames and end the open speech segment."""
        decoded_frames = self._reorder_buffer.pop_all_frames()
        events = self._process_frames(decoded_frames, now_ms, is_muted=is_muted)
        self._push_chunks(self._segmenter.end_segment(), now_ms)
        if self.input_status is InputStatus.RECEIVING:
            self.input_status = InputStatus.STALLED
        events += self._close_recovered_line()
        events += self._release_finalized_input()
        return events

    def discard_speech(self) -> list[Event]:
        """Drop the buffered speech of a track that was refused."""
        self._segmenter.end_segment()
        self.transcriber = Transcriber()
        self.last_speech_at_ms = 0
        return self._release_finalized_input()

    def apply_deltas(self, deltas: Sequence[TranscriptDelta]) -> list[Event]:
        """Return the events for `deltas`, and release the input of the final utterances."""
        events: list[Event] = []
        for delta in deltas:
            events += self._apply_delta(delta)
        events += self._release_finalized_input()
        return events

    def build_gap_status(self, message: str, start_ms: int, end_ms: int) -> Status:
        """Return the status that reports missing words between `start_ms` and `end_ms`."""
        return Status(
            **self._track_ids, kind="gap", message=message, start_ms=start_ms, end_ms=end_ms
        )

    def _process_frames(
        self, decoded_frames: Iterable[DecodedFrame], now_ms: int, *, is_muted: bool
    ) -> list[Event]:
        """Segment `decoded_frames`, and return the gap, recovery and `Flushed` events."""
        events: list[Event] = []
        for decoded_frame in decoded_frames:
            self._register_frame(decoded_frame, now_ms)
            events += self._report_expired_audio(decoded_frame)
            self._decoded_until_ms = decoded_frame.end_position // SAMPLES_PER_MS
            if not is_muted:
                events += self._segment_frame(decoded_frame, now_ms)
            if decoded_frame.frame.then is not None:
                self._push_chunks(self._segmenter.end_segment(), now_ms)
                flushed = Flushed(
                    **self._track_ids,
                    epoch_ms=decoded_frame.frame.epoch_ms,
                    end_ms=self._decoded_until_ms,
                    ended=self.has_ended,
                )
                self._pending_flushes.append(flushed)
        events += self._release_finalized_input()
        return events

    def _register_frame(self, decoded_frame: DecodedFrame, now_ms: int) -> None:
        """Record the frame's handle and update the input state. A new epoch ends the segment."""
        frame = decoded_frame.frame
        retained_frame = _RetainedFrame(decoded_frame.end_position, decoded_frame.handle)
        self._retained_frames.append(retained_frame)
        duration_ms = len(decoded_frame.audio) // SAMPLES_PER_MS
        self._input_timeout_ms = INPUT_TIMEOUT_MS + min(duration_ms, MAX_TIMEOUT_EXTENSION_MS)
        self.input_status = InputStatus.ENDED if frame.then == "end" else InputStatus.RECEIVING
        if not self._is_in_current_epoch(decoded_frame):
            self._push_chunks(self._segmenter.end_segment(), now_ms)
            self._epoch_starts.append(
                _EpochStart(decoded_frame.position, frame.epoch_ms, decoded_frame.shift_ms)
            )

    def _is_in_current_epoch(self, decoded_frame: DecodedFrame) -> bool:
        if not self._epoch_starts:
            return False
        epoch = self._epoch_starts[-1]
        has_same_shift = decoded_frame.shift_ms == epoch.shift_ms
        return decoded_frame.frame.epoch_ms == epoch.epoch_ms and has_same_shift

    def _report_expired_audio(self, decoded_frame: DecodedFrame) -> list[Event]:
        """Return a gap status if audio before `decoded_frame` expired from the topic unread."""
        frame = decoded_frame.frame
        if not decoded_frame.handle.is_after_gap or not frame.data:
            return []
        epoch_start_ms = frame.epoch_ms + decoded_frame.shift_ms
        start_ms = max(epoch_start_ms, self._decoded_until_ms, self._finalized_until_ms)
        end_ms = decoded_frame.position // SAMPLES_PER_MS
        if start_ms >= end_ms:
            return []
        message = "audio expired before it was recognised, so words may be missing"
        return [self.build_gap_status(message, start_ms, end_ms)]

    def _segment_frame(self, decoded_frame: DecodedFrame, now_ms: int) -> list[Event]:
        """Pass the frame's audio to the segmenter, except what a previous worker finalized."""
        position = max(decoded_frame.position, self._finalized_until_ms * SAMPLES_PER_MS)
        if position > decoded_frame.end_position:
            return []
        events = self._resume_recovered_line(position)
        audio = decoded_frame.audio[position - decoded_frame.position :]
        chunks = self._segmenter.push_audio(position, audio, self._get_min_silence_ms())
        self._push_chunks(chunks, now_ms)
        return events

    def _get_min_silence_ms(self) -> int:
        if not self._is_live:
            return RECORDING_MIN_SILENCE_MS
        if self.transcriber.is_mid_sentence:
            return MID_SENTENCE_MIN_SILENCE_MS
        return MIN_SILENCE_MS

    def _push_chunks(self, chunks: Iterable[SpeechChunk], now_ms: int) -> None:
        for chunk in chunks:
            self.transcriber.push_chunk(chunk)
            self._speech_chunks.append(chunk)
            self.last_speech_at_ms = now_ms

    def _resume_recovered_line(self, position: int) -> list[Event]:
        """Resume the recovered line if it starts at `position`. If not, its audio has expired."""
        line = self._recovered_line
        if line is None:
            return []
        if position != line.latest.utterance * SAMPLES_PER_MS:
            return self._close_recovered_line()
        self._recovered_line = None
        self._published_words = line.committed
        self._raw_words = [
            TimedWord(word.text, word.start_ms, word.end_ms, word.confidence)
            for word in line.committed
        ]
        self.transcriber.resume_utterance(RecoveredUtterance(line.latest.language, self._raw_words))
        self._segmenter.force_speech_until(line.latest.end_ms * SAMPLES_PER_MS)
        return []

    def _close_recovered_line(self) -> list[Event]:
        """Return a final update that ends the recovered line with its committed words."""
        line = self._recovered_line
        if line is None:
            return []
        self._recovered_line = None
        final_update = replace(
            line.latest, index=len(line.committed), committed=[], tentative=[], final=True
        )
        return [final_update]

    def _apply_delta(self, delta: TranscriptDelta) -> list[Event]:
        """Append the words that `delta` commits, and return its `Utterance` and `Update`."""
        language = self.transcriber.language_tracker.language
        if language is None:
            language = UNDETERMINED_LANGUAGE
        first_new_index = len(self._published_words)
        self._raw_words = self._raw_words + delta.committed_words
        self._published_words = build_subtitle_words(self._raw_words, language)

        events: list[Event] = [
            self.build_gap_status(SKIPPED_SPEECH_MESSAGE, *gap) for gap in delta.gaps
        ]
        # The `Utterance` precedes the final update, since recovery never regenerates an utterance
        # whose final update is stored.
        may_be_filled_pause = delta.end_ms - delta.start_ms < MAX_WORDLESS_UTTERANCE_MS
        if delta.is_final and (self._published_words or may_be_filled_pause):
            events.append(self._build_utterance(delta, language))
        if delta.is_visible:
            events.append(self._build_update(delta, first_new_index, language))
        if delta.is_final:
            self.utterance_cost_ms = 0.0
            self._raw_words = []
            self._published_words = []
        return events

    def _build_update(self, delta: TranscriptDelta, first_new_index: int, language: str) -> Update:
        displayed_words = build_subtitle_words(self._raw_words + delta.tentative_words, language)
        epoch = self._find_epoch(delta.start_ms)
        return Update(
            **self._track_ids,
            utterance=delta.start_ms,
            end_ms=delta.end_ms,
            language=language,
            index=first_new_index,
            committed=self._published_words[first_new_index:],
            tentative=displayed_words[len(self._published_words) :],
            final=delta.is_final,
            model=self.model_name,
            ambiguous=self.transcriber.language_tracker.is_ambiguous,
            cost_ms=round(self.utterance_cost_ms),
            epoch_ms=epoch.epoch_ms,
            shift_ms=epoch.shift_ms,
        )

    def _build_utterance(self, delta: TranscriptDelta, language: str) -> Utterance:
        """Return the event for a final `delta`, with the audio of its time range."""
        blocks = [EMPTY_AUDIO]
        for chunk in self._speech_chunks:
            start_index = max(0, delta.start_ms * SAMPLES_PER_MS - chunk.position)
            end_index = max(0, delta.end_ms * SAMPLES_PER_MS - chunk.position)
            blocks.append(chunk.audio[start_index:end_index])
        audio = np.concatenate(blocks)[:MAX_UTTERANCE_SAMPLES]
        return Utterance(
            **self._track_ids,
            utterance=delta.start_ms,
            end_ms=delta.end_ms,
            language=language,
            words=self._published_words,
            filled_pauses=extract_filled_pauses(self._raw_words, language),
            data=encode_s16le(audio),
        )

    def _find_epoch(self, time_ms: int) -> _EpochStart:
        """Return the last epoch that starts by `time_ms`, or else the oldest epoch."""
        for epoch in reversed(self._epoch_starts):
            if epoch.position // SAMPLES_PER_MS <= time_ms:
                return epoch
        return self._epoch_starts[0]

    def _get_watermark(self) -> float:
        """Return the position of the first utterance that is not final, or else infinity."""
        if self.transcriber.has_speech:
            return self.transcriber.utterance_start_ms * SAMPLES_PER_MS
        if self._recovered_line is not None:
            return self._recovered_line.latest.utterance * SAMPLES_PER_MS
        return math.inf

    def _release_finalized_input(self) -> list[Event]:
        """Release the input before the watermark, and return the `Flushed` events before it."""
        watermark = self._get_watermark()
        events: list[Event] = []
        flushes = self._pending_flushes
        while flushes and flushes[0].end_ms * SAMPLES_PER_MS <= watermark:
            events.append(flushes.popleft())
        while self._speech_chunks and self._speech_chunks[0].end_position <= watermark:
            self._speech_chunks.popleft()
        while len(self._epoch_starts) > 1 and self._epoch_starts[1].position <= watermark:
            self._epoch_starts.popleft()

        # While contiguous audio arrives, the segmenter's pre-roll may become part of an utterance.
        is_contiguous = self._segmenter.end_position == self._reorder_buffer.end_position
        if self.input_status is InputStatus.RECEIVING and is_contiguous:
            watermark = min(watermark, self._segmenter.pre_roll_position)
        while self._retained_frames and self._retained_frames[0].end_position <= watermark:
            self._retained_frames.popleft().handle.release()
        return events

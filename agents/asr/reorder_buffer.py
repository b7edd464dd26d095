"""Reorders a track's frames, and converts them to 16 kHz mono audio on one monotonic clock.

A frame's `offset` counts samples from its epoch, at its own rate. A position counts samples on
the track's clock, at 16 kHz.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import av
import numpy as np

from surtitle.agents.asr.frame_decoder import (
    EMPTY_AUDIO,
    FrameDecoder,
    get_sample_rate,
    validate_frame,
)
from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS, FloatArray
from surtitle.errors import InvalidEventError
from surtitle.schemas.events import Audio
from surtitle.streams.stage import RecordHandle

# A missing frame is considered lost after this timeout, or once the buffer overflows.
REORDER_TIMEOUT_MS = 150
MAX_BUFFERED_FRAMES = 64
# A gap up to this duration is filled with silence. A longer gap is skipped.
MAX_FILLED_GAP_MS = 1000
MAX_CLOSED_EPOCHS = 16


class DecodedFrame(NamedTuple):
    """A frame's audio, at its position on the track's clock."""

    position: int
    audio: FloatArray
    shift_ms: int
    """The shift that was added to the frame's epoch to keep the clock monotonic."""
    frame: Audio
    handle: RecordHandle

    @property
    def end_position(self) -> int:
        return self.position + len(self.audio)


@dataclass(order=True)
class _BufferedFrame:
    """A heap entry, ordered by offset and then by arrival."""

    offset: int
    arrival_index: int
    arrived_at_ms: int = field(compare=False)
    frame: Audio = field(compare=False)
    handle: RecordHandle = field(compare=False)


@dataclass
class _Epoch:
    """The decoding state of one uninterrupted run of a producer."""

    epoch_ms: int
    shift_ms: int
    sample_rate: int
    next_offset: int = 0
    decoder: FrameDecoder = field(default_factory=FrameDecoder)
    resampler: av.AudioResampler | None = None
    """None until the first frame is decoded."""


class ReorderBuffer:
    """Outputs one `DecodedFrame` for each accepted frame, in the order of their offsets.

    The methods are generators: the caller must exhaust each result.
    """

    def __init__(self, recovered_shifts_ms: Mapping[int, int], finalized_until_ms: int) -> None:
        """Continue the clock of a previous worker, whose output ends at `finalized_until_ms`.

        `recovered_shifts_ms` has the shift that it assigned to each `epoch_ms`.
        """
        self.end_position = 0
        """The end of the audio that has been output."""
        self._recovered_shifts_ms = recovered_shifts_ms
        self._finalized_until_ms = finalized_until_ms
        self._epoch: _Epoch | None = None
        self._closed_epochs_ms: deque[int] = deque(maxlen=MAX_CLOSED_EPOCHS)
        self._heap: list[_BufferedFrame] = []
        self._arrival_count = 0

    @property
    def is_empty(self) -> bool:
        return not self._heap

    def push_frame(self, frame: Audio, handle: RecordHandle, now_ms: int) -> Iterator[DecodedFrame]:
        """Buffer `frame`, retain `handle`, and yield the frames that are ready.

        A stale frame is dropped. An invalid frame raises `InvalidEventError`.
        """
        validate_frame(frame, now_ms)
        if self._epoch is None or frame.epoch_ms != self._epoch.epoch_ms:
            if self._is_stale(frame):
                return
            yield from self.pop_all_frames()
            self._start_epoch(frame)
        elif frame.data and get_sample_rate(frame) != self._epoch.sample_rate:
            raise InvalidEventError(
                f"the sample rate changed from {self._epoch.sample_rate} to "
                f"{get_sample_rate(frame)} within epoch_ms={frame.epoch_ms}; open a new epoch"
            )

        handle.retain()
        self._arrival_count += 1
        buffered_frame = _BufferedFrame(frame.offset, self._arrival_count, now_ms, frame, handle)
        heapq.heappush(self._heap, buffered_frame)

        is_clock_mark = not frame.data and frame.then is None
        if is_clock_mark:
            # A clock mark declares silence up to its offset, so no earlier frame is missing.
            while self._heap and self._heap[0].offset <= frame.offset:
                yield self._pop_frame()
        yield from self.pop_ready_frames(now_ms)

    def pop_ready_frames(self, now_ms: int) -> Iterator[DecodedFrame]:
        """Yield the frames that are next in sequence, or whose predecessors are considered lost."""
        while self._heap and self._is_first_frame_ready(now_ms):
            yield self._pop_frame()

    def pop_all_frames(self) -> Iterator[DecodedFrame]:
        """Yield all buffered frames."""
        while self._heap:
            yield self._pop_frame()

    def _is_first_frame_ready(self, now_ms: int) -> bool:
        assert self._epoch is not None
        if self._heap[0].offset <= self._epoch.next_offset:
            return True
        if len(self._heap) > MAX_BUFFERED_FRAMES:
            return True
        oldest_arrival_ms = min(buffered_frame.arrived_at_ms for buffered_frame in self._heap)
        return now_ms - oldest_arrival_ms >= REORDER_TIMEOUT_MS

    def _is_stale(self, frame: Audio) -> bool:
        """Return whether `frame` is a delayed frame from before the producer's last restart.

        An unknown earlier epoch that is still within its first second is a restart with the
        producer's clock set back, and is not stale.
        """
        if frame.epoch_ms in self._closed_epochs_ms:
            return True
        if self._epoch is None or frame.epoch_ms >= self._epoch.epoch_ms:
            return False
        return frame.offset > get_sample_rate(frame)

    def _start_epoch(self, frame: Audio) -> None:
        if self._epoch is not None:
            self._closed_epochs_ms.append(self._epoch.epoch_ms)
        shift_ms = self._get_shift_ms(frame.epoch_ms)
        self._epoch = _Epoch(frame.epoch_ms, shift_ms, get_sample_rate(frame))

    def _get_shift_ms(self, epoch_ms: int) -> int:
        """Return the shift that makes a new epoch start after all previous audio."""
        if epoch_ms in self._recovered_shifts_ms:
            return self._recovered_shifts_ms[epoch_ms]
        min_start_ms = math.ceil(self.end_position / SAMPLES_PER_MS)
        if epoch_ms > max(self._recovered_shifts_ms, default=0):
            min_start_ms = max(min_start_ms, self._finalized_until_ms)
        return max(0, min_start_ms - epoch_ms)

    def _pop_frame(self) -> DecodedFrame:
        """Decode the frame with the lowest offset, trim its overlap and fill the gap before it."""
        epoch = self._epoch
        assert epoch is not None
        buffered_frame = heapq.heappop(self._heap)
        frame = buffered_frame.frame
        gap_sample_count = max(0, frame.offset - epoch.next_offset)
        overlap_sample_count = max(0, epoch.next_offset - frame.offset)
        try:
            audio = epoch.decoder.decode_frame(frame, is_duplicate=overlap_sample_count > 0)
        except InvalidEventError as error:
            buffered_frame.handle.reject(str(error))
            audio = EMPTY_AUDIO
        audio = audio[overlap_sample_count:]

        max_gap_sample_count = MAX_FILLED_GAP_MS * epoch.sample_rate // 1000
        if epoch.resampler is None or gap_sample_count > max_gap_sample_count:
            epoch_position = (epoch.epoch_ms + epoch.shift_ms) * SAMPLES_PER_MS
            self.end_position = epoch_position + frame.offset * SAMPLE_RATE // epoch.sample_rate
            epoch.next_offset = frame.offset
            epoch.resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        elif gap_sample_count > 0:
            audio = np.pad(audio, (gap_sample_count, 0))
        epoch.next_offset += len(audio)

        audio = _resample_audio(audio, epoch.sample_rate, epoch.resampler)
        position = self.end_position
        self.end_position += len(audio)
        return DecodedFrame(position, audio, epoch.shift_ms, frame, buffered_frame.handle)


def _resample_audio(
    audio: FloatArray, source_rate: int, resampler: av.AudioResampler
) -> FloatArray:
    """Convert `audio` to 16 kHz. `resampler` carries the filter state between frames."""
    if source_rate == SAMPLE_RATE or len(audio) == 0:
        return audio
    input_frame = av.AudioFrame.from_ndarray(audio[np.newaxis], "flt", "mono")
    input_frame.sample_rate = source_rate
    blocks = [output_frame.to_ndarray()[0] for output_frame in resampler.resample(input_frame)]
    return np.concatenate([EMPTY_AUDIO, *blocks])

"""Writes a track's PCM to the audio topic, with clock marks in place of silence."""

import asyncio
from collections import deque
from typing import Literal

from msgspec.structs import replace

from surtitle.audio.noise_gate import NoiseGate
from surtitle.audio.pcm import decode_to_mono, get_bytes_per_sample
from surtitle.schemas.events import Audio
from surtitle.schemas.topics import AUDIO
from surtitle.streams.transport import Transport

BLOCK_MS = 40
# The audio before the noise gate opens is sent too, because speech starts quietly.
PRE_ROLL_MS = 480
PRE_ROLL_BLOCK_COUNT = PRE_ROLL_MS // BLOCK_MS
CLOCK_MARK_INTERVAL_MS = 10_000
# Enough silence to close the noise gate. Longer silence only advances the offset.
MAX_WRITTEN_SILENCE_MS = 2000
# 40 s of speech at one block per record. Beyond that, `write` waits for the broker.
MAX_PENDING_DELIVERIES = 1000

type FlushMode = Literal["flush", "end"]


class TrackWriter:
    """Splits PCM into blocks, applies a noise gate and batches the blocks into records."""

    def __init__(self, transport: Transport, template: Audio) -> None:
        """`template` provides the IDs, the epoch, the format and the first offset."""
        self.template = template
        self.blocks_per_record = 1
        self._transport = transport
        self._noise_gate = NoiseGate()
        self._is_gate_open = False
        self._bytes_per_sample = get_bytes_per_sample(template.codec, template.channels)
        self._bytes_per_block = self._convert_to_samples(BLOCK_MS) * self._bytes_per_sample
        self._partial_block = b""
        self._buffered_blocks: deque[bytes] = deque()
        self._buffer_offset = template.offset
        """The sample offset of the first buffered block."""
        self._sent_offset = template.offset
        """The sample offset at which the latest record ends."""
        self._pending_deliveries: deque[asyncio.Future[None]] = deque()

    @property
    def duration_ms(self) -> int:
        """The track's duration so far, including buffered audio and skipped silence."""
        buffered_byte_count = sum(map(len, self._buffered_blocks)) + len(self._partial_block)
        sample_count = self._buffer_offset + buffered_byte_count // self._bytes_per_sample
        return sample_count * 1000 // self.template.rate

    async def write(self, pcm: bytes) -> None:
        """Append `pcm`, in the template's format. An incomplete block stays buffered."""
        data = self._partial_block + pcm
        aligned_length = len(data) - len(data) % self._bytes_per_block
        self._partial_block = data[aligned_length:]
        for start in range(0, aligned_length, self._bytes_per_block):
            self._add_block(data[start : start + self._bytes_per_block])
            await self._wait_for_deliveries(MAX_PENDING_DELIVERIES)

    async def skip(self, duration_ms: int) -> None:
        """Advance the track's clock by `duration_ms` of silence."""
        sample_count = self._convert_to_samples(max(0, duration_ms))
        written_count = min(sample_count, self._convert_to_samples(MAX_WRITTEN_SILENCE_MS))
        await self.write(bytes(written_count * self._bytes_per_sample))
        # If any samples remain, the gate has closed and the buffer holds only silence.
        self._buffer_offset += sample_count - written_count

    async def flush(self, then: FlushMode = "flush") -> None:
        """Send all buffered audio and ask the ASR stage to finalize it. `end` closes the track."""
        partial_block = self._partial_block
        aligned_length = len(partial_block) - len(partial_block) % self._bytes_per_sample
        self._buffered_blocks.append(partial_block[:aligned_length])
        self._partial_block = partial_block[aligned_length:]
        self._send_buffered_blocks(then)
        await self._wait_for_deliveries(max_pending_count=0)

    def _convert_to_samples(self, duration_ms: int) -> int:
        return duration_ms * self.template.rate // 1000

    def _add_block(self, block: bytes) -> None:
        """Buffer `block`. Send the buffer while the gate is open; else keep only the pre-roll."""
        template = self.template
        was_gate_open = self._is_gate_open
        samples = decode_to_mono(block, template.codec, template.channels)
        self._is_gate_open = self._noise_gate.process_block(samples, template.rate)
        if was_gate_open and not self._is_gate_open and self._buffered_blocks:
            self._send_buffered_blocks()
        self._buffered_blocks.append(block)
        if self._is_gate_open:
            if not was_gate_open or len(self._buffered_blocks) >= self.blocks_per_record:
                self._send_buffered_blocks()
        elif len(self._buffered_blocks) > PRE_ROLL_BLOCK_COUNT:
            self._drop_silent_block()

    def _drop_silent_block(self) -> None:
        """Discard the oldest block, and send a clock mark every `CLOCK_MARK_INTERVAL_MS`."""
        dropped_block = self._buffered_blocks.popleft()
        self._buffer_offset += len(dropped_block) // self._bytes_per_sample
        dropped_sample_count = self._buffer_offset - self._sent_offset
        if dropped_sample_count >= self._convert_to_samples(CLOCK_MARK_INTERVAL_MS):
            self._send_clock_mark()

    def _send_buffered_blocks(self, then: FlushMode | None = None) -> None:
        if self._sent_offset < self._buffer_offset:
            self._send_clock_mark()
        self._send_frame(b"".join(self._buffered_blocks), then)
        self._buffered_blocks.clear()

    def _send_clock_mark(self) -> None:
        """Send an empty frame, which declares silence up to its offset."""
        self._send_frame(b"", then=None)

    def _send_frame(self, data: bytes, then: FlushMode | None) -> None:
        frame = replace(self.template, offset=self._buffer_offset, data=data, then=then)
        self._pending_deliveries.append(self._transport.send(AUDIO, frame))
        self._buffer_offset += len(data) // self._bytes_per_sample
        self._sent_offset = self._buffer_offset

    async def _wait_for_deliveries(self, max_pending_count: int) -> None:
        """Wait until at most `max_pending_count` remain, and raise the error of any that failed."""
        deliveries = self._pending_deliveries
        while deliveries and (len(deliveries) > max_pending_count or deliveries[0].done()):
            await deliveries.popleft()

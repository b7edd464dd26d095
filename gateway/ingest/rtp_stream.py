"""Converts one RTP stream to a track's audio. Plain RTP, WHIP and Jitsi share it."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from surtitle.audio.pcm import BYTES_PER_MS
from surtitle.gateway.ingest.jitter_buffer import (
    TIMESTAMP_BITS,
    AudioPacket,
    JitterBuffer,
    compute_serial_difference,
)
from surtitle.gateway.ingest.payload_decoder import PayloadDecoder
from surtitle.gateway.ingest.session import IngestSession

# A loss is concealed up to this duration. The remainder becomes silence.
MAX_CONCEALMENT_MS = 100
# If an RTP timestamp is further than this from the wall clock, the stream resynchronizes.
MAX_CLOCK_DRIFT_MS = 2000
MAX_QUEUED_PACKETS = 1000


class RtpStream:
    """Reorders and decodes packets, conceals losses, and fills DTX gaps with silence."""

    def __init__(self, codec: str) -> None:
        self._decoder = PayloadDecoder(codec)
        self._jitter_buffer = JitterBuffer()
        self._ready_packets: deque[AudioPacket] = deque(maxlen=MAX_QUEUED_PACKETS)
        self._wakeup = asyncio.Event()
        self._is_closed = False
        # Whether a packet has been lost or corrupt since the last audio that was written.
        self._has_pending_loss = False
        # The RTP timestamp of the sample after the last one that was written.
        self._expected_timestamp: int | None = None

    def push_packet(self, packet: AudioPacket) -> None:
        """Queue `packet` without blocking. A full queue drops its oldest packet."""
        self._ready_packets.extend(self._jitter_buffer.push(packet, _get_monotonic_ms()))
        self._wakeup.set()

    def close(self) -> None:
        """Make `write_to_session` return once it has written the queued packets."""
        self._is_closed = True
        self._wakeup.set()

    async def write_to_session(
        self, session: IngestSession, idle_timeout_s: float | None = None
    ) -> None:
        """Write the audio until the stream is closed, or gets no packet for `idle_timeout_s`."""
        while True:
            self._wakeup.clear()
            self._ready_packets.extend(self._release_buffered_packets())
            if self._ready_packets:
                await self._write_packet(session, self._ready_packets.popleft())
            elif self._is_closed:
                return
            else:
                await self._wait_for_packet(idle_timeout_s)

    def _release_buffered_packets(self) -> list[AudioPacket]:
        if self._is_closed:
            return self._jitter_buffer.flush()
        return self._jitter_buffer.release_ready_packets(_get_monotonic_ms())

    async def _wait_for_packet(self, idle_timeout_s: float | None) -> None:
        """Wait for a packet or the jitter buffer's deadline. Close the stream if it is idle."""
        deadline_ms = self._jitter_buffer.deadline_ms
        if deadline_ms is None:
            timeout_s = idle_timeout_s
        else:
            timeout_s = (deadline_ms - _get_monotonic_ms()) / 1000
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._wakeup.wait()
        if deadline_ms is None and not self._wakeup.is_set():
            self._is_closed = True

    async def _write_packet(self, session: IngestSession, packet: AudioPacket) -> None:
        """Write the audio of `packet`, preceded by concealment and silence for any gap."""
        if packet.is_after_loss:
            self._has_pending_loss = True
        if not packet.payload:
            return
        gap_ms = self._compute_timestamp_gap_ms(packet, session.lag_ms)
        if gap_ms is None:
            # Synchronize to the wall clock.
            gap_ms = session.lag_ms
            self._has_pending_loss = False
        # Concealment continues from the decoder's state, so it must precede the next payload.
        concealment_pcm = self._conceal_gap(gap_ms) if self._has_pending_loss else b""
        pcm = self._decoder.decode(packet.payload)
        if pcm is None:
            # A corrupt payload counts as a loss, once there is earlier audio to continue from.
            self._has_pending_loss = self._expected_timestamp is not None
            return
        concealed_ms = len(concealment_pcm) // BYTES_PER_MS
        silence_ms = max(0, gap_ms - concealed_ms)
        await session.write_audio(concealment_pcm)
        await session.writer.skip(silence_ms)
        await session.write_audio(pcm)
        self._expected_timestamp = packet.timestamp + self._decoder.last_sample_count
        self._has_pending_loss = False

    def _compute_timestamp_gap_ms(self, packet: AudioPacket, lag_ms: int) -> int | None:
        """Return the time between the written audio and `packet`, by their RTP timestamps.

        Return None for the first packet, and if the gap is inconsistent with the wall clock.
        """
        if self._expected_timestamp is None:
            return None
        missing_sample_count = compute_serial_difference(
            packet.timestamp, self._expected_timestamp, TIMESTAMP_BITS
        )
        gap_ms = missing_sample_count * 1000 // self._decoder.clock_rate
        max_gap_ms = max(0, lag_ms) + MAX_CLOCK_DRIFT_MS
        if -MAX_CLOCK_DRIFT_MS < gap_ms < max_gap_ms:
            return gap_ms
        return None

    def _conceal_gap(self, gap_ms: int) -> bytes:
        """Synthesize audio for the start of a gap, and never more than `gap_ms`."""
        min_byte_count = min(gap_ms, MAX_CONCEALMENT_MS) * BYTES_PER_MS
        max_byte_count = max(0, gap_ms) * BYTES_PER_MS
        pcm = b""
        while len(pcm) < min_byte_count:
            # If the decoder returns nothing, 1 ms of silence keeps the loop finite.
            pcm += self._decoder.conceal_lost_packet() or bytes(BYTES_PER_MS)
        return pcm[:max_byte_count]


def _get_monotonic_ms() -> float:
    return time.monotonic() * 1000

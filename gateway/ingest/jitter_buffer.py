"""Reorders RTP packets. A packet that arrives in order is released without delay."""

import math
from typing import NamedTuple

SEQUENCE_NUMBER_BITS = 16
TIMESTAMP_BITS = 32
# The time after which a missing packet counts as lost. It exceeds the jitter of a poor link.
REORDER_TIMEOUT_MS = 120
MAX_BUFFERED_PACKETS = 64
# A larger jump in either direction is a stray packet or a restart of the sender.
MAX_SEQUENCE_JUMP = 1000


class AudioPacket(NamedTuple):
    """The fields of an RTP packet that ingestion uses.

    `payload` is empty if the packet carries no audio, as for a DTMF event.
    """

    sequence_number: int
    timestamp: int
    payload: bytes
    is_after_loss: bool = False


class _BufferedPacket(NamedTuple):
    """A packet that waits for its predecessors."""

    packet: AudioPacket
    arrived_at_ms: float


def compute_serial_difference(value: int, reference: int, bit_count: int) -> int:
    """Return `value - reference` for counters that wrap around at `bit_count` bits (RFC 1982)."""
    modulus = 1 << bit_count
    half_range = modulus // 2
    return (value - reference + half_range) % modulus - half_range


class JitterBuffer:
    """Releases packets once each, in sequence order, and marks the packet after each loss."""

    def __init__(self) -> None:
        # This and the keys of `_packets` are extended sequence numbers, which do not wrap around.
        self._next_sequence_number: int | None = None
        self._packets: dict[int, _BufferedPacket] = {}
        self._stray_packet: AudioPacket | None = None

    @property
    def deadline_ms(self) -> float | None:
        """The time at which the wait for a missing packet ends, or None if none is missing."""
        if not self._packets:
            return None
        oldest_arrival_ms = min(buffered.arrived_at_ms for buffered in self._packets.values())
        return oldest_arrival_ms + REORDER_TIMEOUT_MS

    def push(self, packet: AudioPacket, now_ms: float) -> list[AudioPacket]:
        """Add `packet`, and return the packets that are now ready. A late packet is dropped."""
        if self._next_sequence_number is None:
            self._next_sequence_number = packet.sequence_number
        sequence_offset = compute_serial_difference(
            packet.sequence_number, self._next_sequence_number, SEQUENCE_NUMBER_BITS
        )
        if abs(sequence_offset) > MAX_SEQUENCE_JUMP:
            return self._handle_sequence_jump(packet)
        self._stray_packet = None
        if sequence_offset >= 0:
            sequence_number = self._next_sequence_number + sequence_offset
            self._packets.setdefault(sequence_number, _BufferedPacket(packet, now_ms))
        return self.release_ready_packets(now_ms)

    def release_ready_packets(self, now_ms: float) -> list[AudioPacket]:
        """Remove and return the packets up to the first gap that may still be filled."""
        ready_packets = []
        for sequence_number in sorted(self._packets):
            is_after_gap = sequence_number != self._next_sequence_number
            if is_after_gap and self._can_wait_for_missing_packet(now_ms):
                break
            packet = self._packets.pop(sequence_number).packet
            ready_packets.append(packet._replace(is_after_loss=is_after_gap))
            self._next_sequence_number = sequence_number + 1
        return ready_packets

    def flush(self) -> list[AudioPacket]:
        """Remove and return all packets, treating every missing packet as lost."""
        return self.release_ready_packets(math.inf)

    def _can_wait_for_missing_packet(self, now_ms: float) -> bool:
        deadline_ms = self.deadline_ms
        if deadline_ms is None or now_ms >= deadline_ms:
            return False
        return len(self._packets) <= MAX_BUFFERED_PACKETS

    def _handle_sequence_jump(self, packet: AudioPacket) -> list[AudioPacket]:
        """Drop one outlier, but resynchronize to two consecutive ones (RFC 3550, appendix A.1)."""
        stray_packet = self._stray_packet
        if stray_packet is None or not _is_successor(packet, stray_packet):
            self._stray_packet = packet
            return []
        self._stray_packet = None
        earlier_packets = self.flush()
        self._next_sequence_number = packet.sequence_number + 1
        return [*earlier_packets, stray_packet, packet]


def _is_successor(packet: AudioPacket, previous_packet: AudioPacket) -> bool:
    difference = compute_serial_difference(
        packet.sequence_number, previous_packet.sequence_number, SEQUENCE_NUMBER_BITS
    )
    return difference == 1

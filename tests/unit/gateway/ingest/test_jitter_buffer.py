"""Reordering, deduplication and loss detection in the jitter buffer."""

from itertools import pairwise
from typing import NamedTuple

from hypothesis import given, strategies

from surtitle.gateway.ingest.jitter_buffer import REORDER_TIMEOUT_MS, AudioPacket, JitterBuffer

PACKET_COUNT = 200
PACKET_INTERVAL_MS = 20
LOSS_RATE = 0.1
MAX_JITTER_MS = 100
DUPLICATE_INTERVAL = 7
SEQUENCE_NUMBER_MODULUS = 2**16


class Arrival(NamedTuple):
    """A packet, and the time at which it reaches the buffer."""

    time_ms: float
    packet: AudioPacket


@strategies.composite
def generate_arrivals(draw):
    """Generate a stream with loss, jitter and duplicates. A packet's timestamp is its index."""
    rng = draw(strategies.randoms())
    first_sequence_number = draw(strategies.integers(0, SEQUENCE_NUMBER_MODULUS - 1))
    # The first packet is neither lost nor delayed, because it defines the start of the stream.
    packets = [AudioPacket(first_sequence_number, 0, b"x")]
    for index in range(1, PACKET_COUNT):
        if rng.random() > LOSS_RATE:
            sequence_number = (first_sequence_number + index) % SEQUENCE_NUMBER_MODULUS
            packets.append(AudioPacket(sequence_number, index, b"x"))
    arrivals = []
    for packet in packets + packets[::DUPLICATE_INTERVAL]:
        jitter_ms = rng.uniform(0, MAX_JITTER_MS) if packet.timestamp > 0 else 0
        send_time_ms = packet.timestamp * PACKET_INTERVAL_MS
        arrivals.append(Arrival(send_time_ms + jitter_ms, packet))
    return sorted(arrivals)


def run_jitter_buffer(arrivals):
    """Return the packets that a buffer has released one timeout after the last arrival."""
    buffer = JitterBuffer()
    released_packets = []
    for arrival in arrivals:
        released_packets.extend(buffer.push(arrival.packet, arrival.time_ms))
    end_ms = arrivals[-1].time_ms + REORDER_TIMEOUT_MS
    released_packets.extend(buffer.release_ready_packets(end_ms))
    return released_packets


def push_sequence_numbers(sequence_numbers):
    """Push packets at time 0, and return the sequence numbers of those that are released."""
    buffer = JitterBuffer()
    released_packets = []
    for sequence_number in sequence_numbers:
        released_packets.extend(buffer.push(AudioPacket(sequence_number, 0, b""), now_ms=0))
    return [packet.sequence_number for packet in released_packets]


@given(generate_arrivals())
def test_buffer_releases_each_packet_once_and_in_order(arrivals):
    expected_timestamps = sorted({arrival.packet.timestamp for arrival in arrivals})
    assert [packet.timestamp for packet in run_jitter_buffer(arrivals)] == expected_timestamps


@given(generate_arrivals())
def test_buffer_marks_exactly_the_packets_after_a_loss(arrivals):
    for previous_packet, packet in pairwise(run_jitter_buffer(arrivals)):
        has_gap = packet.timestamp > previous_packet.timestamp + 1
        assert packet.is_after_loss == has_gap


@given(generate_arrivals())
def test_push_leaves_no_packet_past_its_deadline(arrivals):
    buffer = JitterBuffer()
    for arrival in arrivals:
        buffer.push(arrival.packet, arrival.time_ms)
        assert buffer.deadline_ms is None or buffer.deadline_ms > arrival.time_ms


def test_push_drops_single_outlier():
    assert push_sequence_numbers([5, 30_000, 6]) == [5, 6]


def test_push_resynchronizes_after_two_consecutive_outliers():
    sequence_numbers = [5, 30_000, 6, 40_000, 40_001, 40_002]
    assert push_sequence_numbers(sequence_numbers) == [5, 6, 40_000, 40_001, 40_002]

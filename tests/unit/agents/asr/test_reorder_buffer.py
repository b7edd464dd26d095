"""The reorder buffer under network jitter, loss and duplication."""

from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from surtitle.agents.asr.reorder_buffer import ReorderBuffer
from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS, get_bytes_per_sample
from surtitle.schemas.events import Audio
from surtitle.streams.stage import RecordHandle
from tests.support.events import EPOCH_MS, make_audio_frames

# Each sample has a distinct value, so a misplaced sample is detected.
RAMP_SIGNAL = (np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE).astype(np.float32)
MAX_JITTER_MS = 100
# A frame is lost, delivered once or duplicated, with these relative frequencies.
DELIVERY_COUNTS = (0, 1, 1, 1, 2)


class Arrival(NamedTuple):
    """A frame and its delivery time, relative to the start of the track."""

    elapsed_ms: float
    frame: Audio


def simulate_network(frames, frame_ms, rng):
    """Return the arrivals of `frames` in time order, with random jitter, loss and duplication."""
    arrivals = []
    for index, frame in enumerate(frames):
        elapsed_ms = index * frame_ms + rng.uniform(0, MAX_JITTER_MS)
        arrivals += [Arrival(elapsed_ms, frame)] * rng.choice(DELIVERY_COUNTS)
    return sorted(arrivals, key=lambda arrival: arrival.elapsed_ms)


def reorder_frames(arrivals):
    buffer = ReorderBuffer(recovered_shifts_ms={}, finalized_until_ms=0)
    decoded_frames = []
    for arrival in arrivals:
        now_ms = EPOCH_MS + int(arrival.elapsed_ms)
        decoded_frames += buffer.push_frame(arrival.frame, RecordHandle(), now_ms)
    decoded_frames += buffer.pop_all_frames()
    return decoded_frames


@st.composite
def generate_arrivals(draw):
    frame_ms = draw(st.sampled_from([10, 20, 33, 100]))
    frames = make_audio_frames(RAMP_SIGNAL, frame_ms, ends_track=False)
    return simulate_network(frames, frame_ms, draw(st.randoms()))


@given(generate_arrivals())
def test_reorder_buffer_outputs_one_frame_per_arrival(arrivals):
    assert len(reorder_frames(arrivals)) == len(arrivals)


@given(generate_arrivals())
def test_reorder_buffer_outputs_each_sample_once_at_its_position(arrivals):
    expected_audio = np.zeros_like(RAMP_SIGNAL)
    for arrival in arrivals:
        frame = arrival.frame
        sample_count = len(frame.data) // get_bytes_per_sample(frame.codec, frame.channels)
        sample_range = slice(frame.offset, frame.offset + sample_count)
        expected_audio[sample_range] = RAMP_SIGNAL[sample_range]

    actual_audio = np.zeros_like(RAMP_SIGNAL)
    for decoded_frame in reorder_frames(arrivals):
        start_index = decoded_frame.position - EPOCH_MS * SAMPLES_PER_MS
        actual_audio[start_index : start_index + len(decoded_frame.audio)] += decoded_frame.audio

    assert np.allclose(actual_audio, expected_audio, atol=1e-4)

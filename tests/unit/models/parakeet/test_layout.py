"""Properties of the index arrays of a batched encoder pass."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surtitle.models.errors import ModelError
from surtitle.models.parakeet.features import MEL_FRAMES_PER_FRAME
from surtitle.models.parakeet.layout import (
    CACHE_FRAMES,
    LEFT_CONTEXT_FRAMES,
    MAX_CHUNK_FRAMES,
    MAX_DISTANCE,
    BatchShape,
    EncoderCache,
    EncoderChunk,
    build_layout,
)

REACH = 4

frame_counts = st.integers(1, 30) | st.integers(1, MAX_CHUNK_FRAMES)
start_frames = st.integers(0, REACH) | st.integers(0, 3 * CACHE_FRAMES)
frame_ranges = st.lists(st.tuples(start_frames, frame_counts), min_size=1, max_size=4)
paddings = st.tuples(*[st.integers(0, 3)] * 3)


def make_chunk(start_frame, frame_count, cache=None):
    mel_frame_count = (frame_count + min(start_frame, 1)) * MEL_FRAMES_PER_FRAME
    features = np.zeros((mel_frame_count, 1), np.float32)
    return EncoderChunk(features, start_frame, frame_count, cache or EncoderCache(storage=None))


def build_padded_layout(ranges, padding):
    """Return the layout of chunks with the given start frames and lengths, and its shape."""
    lengths = [frame_count for _, frame_count in ranges]
    query_count = min(max(lengths) + padding[1], MAX_CHUNK_FRAMES)
    shape = BatchShape(len(ranges) + padding[0], query_count, sum(lengths) + padding[2])
    return build_layout([make_chunk(*frame_range) for frame_range in ranges], REACH, shape), shape


@given(frame_ranges, paddings)
def test_padding_and_packing_restore_each_row(ranges, padding):
    layout, shape = build_padded_layout(ranges, padding)

    restored_rows = layout.layer.padded_rows.ravel()[layout.layer.packed_rows]

    row_count = sum(frame_count for _, frame_count in ranges)
    assert len(restored_rows) == shape.row_count
    assert restored_rows[:row_count].tolist() == list(range(row_count))


@given(frame_ranges, paddings)
def test_distance_row_is_that_of_query_frame_minus_key_frame(ranges, padding):
    layout, shape = build_padded_layout(ranges, padding)

    distances = MAX_DISTANCE - layout.layer.distance_rows[layout.layer.distance_indices]

    key_frames = np.arange(-LEFT_CONTEXT_FRAMES, shape.query_count)
    assert np.array_equal(distances, np.arange(shape.query_count)[:, None] - key_frames)
    assert layout.layer.distance_rows.min() >= 0


@given(frame_ranges, paddings)
def test_convolution_taps_read_own_stream_or_zero_row(ranges, padding):
    layout, shape = build_padded_layout(ranges, padding)
    cached_sources = [None] * (shape.stream_count * REACH)
    new_sources = []
    expected_taps = []
    for stream, (start_frame, frame_count) in enumerate(ranges):
        end_frame = start_frame + frame_count
        cached_frames = range(start_frame - REACH, start_frame)
        cached_sources[stream * REACH : (stream + 1) * REACH] = [(stream, f) for f in cached_frames]
        for frame in range(start_frame, end_frame):
            new_sources.append((stream, frame))
            tap_frames = range(frame - REACH, frame + REACH + 1)
            expected_taps.append([(stream, f) if 0 <= f < end_frame else 0 for f in tap_frames])
    sources = [*cached_sources, *new_sources, *[None] * padding[2], 0]

    rows = layout.layer.convolution_rows[: len(expected_taps)].tolist()

    assert [[sources[row] for row in tap_rows] for tap_rows in rows] == expected_taps


@given(st.lists(st.tuples(st.integers(0, MAX_CHUNK_FRAMES), frame_counts), max_size=8))
def test_past_key_is_unmasked_only_if_ring_buffer_holds_its_frame(passes):
    cache = EncoderCache(storage=None)
    frames_by_slot = {}
    start_frame = 0
    end_frame = 0
    for overlap_count, frame_count in passes:
        start_frame = max(start_frame, end_frame - overlap_count)
        end_frame = max(end_frame, start_frame + frame_count)

        layout = build_layout([make_chunk(start_frame, end_frame - start_frame, cache)], REACH)

        past_frames = range(start_frame - LEFT_CONTEXT_FRAMES, start_frame)
        expected_mask = [
            frames_by_slot.get(slot) == frame
            for slot, frame in zip(layout.past_slots[0].tolist(), past_frames, strict=True)
        ]
        is_unmasked = layout.layer.attention_bias[0, 0, 0, :LEFT_CONTEXT_FRAMES] == 0
        assert is_unmasked.tolist() == expected_mask
        new_frames = range(start_frame, end_frame)
        frames_by_slot.update(zip(layout.write_slots.tolist(), new_frames, strict=True))


def test_chunk_longer_than_position_table_is_rejected():
    with pytest.raises(ModelError, match=f"at most {MAX_CHUNK_FRAMES} frames"):
        build_layout([make_chunk(0, MAX_CHUNK_FRAMES + 1)], REACH)

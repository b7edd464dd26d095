"""The index arrays that describe one batched encoder pass, on any device.

The new frames of all streams are *packed* into one matrix, so that the linear layers process no
padding. Each stream's earlier frames are in a ring buffer, at the slot `frame % CACHE_FRAMES`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.errors import ModelError
from surtitle.models.parakeet.features import MEL_FRAMES_PER_FRAME
from surtitle.models.runtime.base import MASK_VALUE

# The cached frames that a pass attends to.
LEFT_CONTEXT_FRAMES = 128
# The cache also holds the frames that the next pass encodes again.
CACHE_FRAMES = 176
# A layer caches each frame's key, value and convolution input.
CACHE_PART_COUNT = 3
# The most new frames of one stream in one pass.
MAX_CHUNK_FRAMES = 400
# The largest distance from a query back to a key.
MAX_DISTANCE = LEFT_CONTEXT_FRAMES + MAX_CHUNK_FRAMES - 1


@dataclass
class EncoderCache:
    """The keys, values and convolution inputs of one stream's most recent frames."""

    storage: Any
    """The runtime's ring buffer."""
    first_frame: int = 0
    """The oldest frame that has not been overwritten."""


class EncoderChunk(NamedTuple):
    """The frames of one stream to encode. They replace any cached frames from `start_frame` on."""

    features: FloatArray
    """`[mel frames, mel bins]`, with one leading frame of context unless `start_frame` is 0."""
    start_frame: int
    frame_count: int
    cache: EncoderCache

    @property
    def context_frame_count(self) -> int:
        return len(self.features) // MEL_FRAMES_PER_FRAME - self.frame_count


class LayerLayout(NamedTuple):
    """The arguments of `ConformerLayer.forward` that all layers share.

    Cached keys are right-aligned and new frames are left-aligned, so that the distance between a
    query and a key is the same in every stream.
    """

    padded_rows: IntArray
    """`[stream, query]`: the packed row of each query."""
    packed_rows: IntArray
    """`[packed row]`: each row's index in the flattened `[stream, query]`."""
    attention_bias: FloatArray
    """`[stream, 1, 1, key]`: masks the padding."""
    distance_rows: IntArray
    """`[distance]`: the rows of the table of relative positions that this pass uses."""
    distance_indices: IntArray
    """`[query, key]`: the index into `distance_rows`."""
    convolution_rows: IntArray
    """`[packed row, tap]`: the index into the cached rows, the packed rows and one zero row."""


class BatchLayout(NamedTuple):
    """Where the encoder reads and writes each stream's frames."""

    subsampled_rows: IntArray
    """`[packed row]`: the index in the flattened `[stream, query + 1]` subsampled frames."""
    row_offsets: IntArray
    """`[stream + 1]`: the first packed row of each stream, and the total."""
    past_slots: IntArray
    """`[stream, LEFT_CONTEXT_FRAMES]`: the cache slots before each chunk."""
    write_slots: IntArray
    """`[packed row]`: the cache slot of each row. Only a stream's last `CACHE_FRAMES` are kept."""
    layer: LayerLayout


class BatchShape(NamedTuple):
    """The sizes of a pass, including any padding."""

    stream_count: int
    query_count: int
    row_count: int


def get_row_offsets(frame_counts: IntArray) -> IntArray:
    """Return the first packed row of each stream, and the total."""
    return np.cumulative_sum(frame_counts, include_initial=True)


def get_padded_rows(row_offsets: IntArray, length: int) -> IntArray:
    """Return the `[stream, length]` packed rows of each stream.

    Padding repeats the stream's own last row, so that a NaN cannot spread to other streams.
    """
    return np.minimum(row_offsets[:-1, None] + np.arange(length), row_offsets[1:, None] - 1)


def build_layout(
    chunks: Sequence[EncoderChunk], convolution_reach: int, shape: BatchShape | None = None
) -> BatchLayout:
    """Return the layout for `chunks`, and mark the cached frames that they overwrite.

    A `shape` pads the layout with empty streams, and with copies of the last packed row.
    """
    lengths = [chunk.frame_count for chunk in chunks]
    if max(lengths) > MAX_CHUNK_FRAMES:
        raise ModelError(f"a pass encodes at most {MAX_CHUNK_FRAMES} frames, not {max(lengths)}")
    if shape is None:
        shape = BatchShape(len(chunks), max(lengths), sum(lengths))
    stream_count, query_count, row_count = shape
    stream_fields = np.zeros((4, stream_count), np.int64)
    frame_counts, start_frames, first_frames, context_counts = stream_fields
    for index, chunk in enumerate(chunks):
        frame_counts[index] = chunk.frame_count
        start_frames[index] = chunk.start_frame
        first_frames[index] = chunk.cache.first_frame
        context_counts[index] = chunk.context_frame_count
        end_frame = chunk.start_frame + chunk.frame_count
        first_valid_frame = min(chunk.cache.first_frame, chunk.start_frame)
        chunk.cache.first_frame = max(first_valid_frame, end_frame - CACHE_FRAMES)

    row_offsets = get_row_offsets(frame_counts)
    is_new_frame = np.arange(query_count) < frame_counts[:, None]
    last_row = row_offsets[-1] - 1
    packed_rows = np.flatnonzero(is_new_frame)[np.minimum(np.arange(row_count), last_row)]
    row_streams, row_queries = np.divmod(packed_rows, query_count)
    padded_rows = get_padded_rows(row_offsets, query_count)
    past_frames = start_frames[:, None] + np.arange(-LEFT_CONTEXT_FRAMES, 0)
    is_key = np.concatenate([past_frames >= first_frames[:, None], is_new_frame], axis=1)

    # The table's rows are in descending order of distance, as the keys are.
    key_count = LEFT_CONTEXT_FRAMES + query_count
    first_distance_row = MAX_DISTANCE - (key_count - 1)
    distance_indices = np.arange(key_count) + np.arange(query_count)[::-1, None]
    source_rows = _build_convolution_sources(is_key, padded_rows, row_count, convolution_reach)
    tap_columns = row_queries[:, None] + np.arange(2 * convolution_reach + 1)
    layer_layout = LayerLayout(
        padded_rows=padded_rows,
        packed_rows=packed_rows,
        attention_bias=np.where(is_key, 0, MASK_VALUE).astype(np.float32)[:, None, None],
        distance_rows=first_distance_row + np.arange(key_count + query_count - 1),
        distance_indices=distance_indices,
        convolution_rows=source_rows[row_streams[:, None], tap_columns],
    )
    return BatchLayout(
        subsampled_rows=row_streams * (query_count + 1) + context_counts[row_streams] + row_queries,
        row_offsets=row_offsets,
        past_slots=past_frames % CACHE_FRAMES,
        write_slots=(start_frames[row_streams] + row_queries) % CACHE_FRAMES,
        layer=layer_layout,
    )


def _build_convolution_sources(
    is_key: NDArray[np.bool], padded_rows: IntArray, row_count: int, reach: int
) -> IntArray:
    """Return the source row of each query's frame, and of `reach` more frames on both sides.

    `is_key` is the `[stream, key]` mask of real frames.
    """
    cached_row_count = len(is_key) * reach
    zero_row = cached_row_count + row_count
    cached_rows = np.arange(cached_row_count).reshape(-1, reach)
    source_rows = np.concatenate([cached_rows, cached_row_count + padded_rows], axis=1)
    source_rows = np.where(is_key[:, LEFT_CONTEXT_FRAMES - reach :], source_rows, zero_row)
    return np.pad(source_rows, ((0, 0), (0, reach)), constant_values=zero_row)

"""Runs the exported int8 Parakeet on the CPU, with ONNX Runtime."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.layout import (
    CACHE_FRAMES,
    CACHE_PART_COUNT,
    BatchLayout,
    EncoderCache,
    EncoderChunk,
    build_layout,
)
from surtitle.models.parakeet.runtime import StepOutput
from surtitle.models.runtime.onnx import OnnxSession, count_running_sessions

SUBSAMPLING_FILENAME = "subsampling.onnx"
LAYER_FILENAME_FORMAT = "layer{}.onnx"
TRANSDUCER_FILENAME = "transducer.onnx"
PARALLEL_THREAD_COUNT = 2


class OnnxEncodedFrames:
    """`EncodedFrames` in main memory."""

    def __init__(self, transducer: OnnxSession, frames: FloatArray, row_offsets: IntArray) -> None:
        self._transducer = transducer
        self.frames = frames
        self.row_offsets = row_offsets

    def run_step(
        self, rows: IntArray, token_ids: IntArray, states: FloatArray, probe_token_ids: IntArray
    ) -> StepOutput:
        outputs: list[Any] = self._transducer.run(
            self.frames[rows], token_ids, states, probe_token_ids
        )
        return StepOutput(*outputs)


class OnnxParakeetRuntime:
    """The CPU `ParakeetRuntime`. Threads can share it."""

    # The int8 products gain little from more rows, and a longer job delays its first stream.
    max_batch_size = 3

    def __init__(
        self, model_directory: Path, config: ParakeetConfig, thread_count: int = 1
    ) -> None:
        """`thread_count` is the number of cores that the process may use for inference."""
        self._config = config
        self._thread_count = thread_count
        self._subsampling = OnnxSession.load_int8(model_directory, SUBSAMPLING_FILENAME)
        self._transducer = OnnxSession.load_int8(model_directory, TRANSDUCER_FILENAME)
        self._layers = _load_layers(model_directory, config, thread_count=1)
        self._parallel_layers = self._layers
        if thread_count >= PARALLEL_THREAD_COUNT:
            # Both sets map the same files, so the weights are in memory once.
            self._parallel_layers = _load_layers(model_directory, config, PARALLEL_THREAD_COUNT)

    def create_cache(self) -> EncoderCache:
        config = self._config
        frame_shape = (config.head_count, CACHE_FRAMES, config.head_width)
        shape = (config.layer_count, CACHE_PART_COUNT, *frame_shape)
        return EncoderCache(np.zeros(shape, np.float32))

    def run_encoder(self, chunks: Sequence[EncoderChunk]) -> OnnxEncodedFrames:
        layout = build_layout(chunks, self._config.convolution_reach)
        hidden_states = np.concatenate([self._subsample_chunk(chunk) for chunk in chunks])
        convolution_slots = layout.past_slots[:, -self._config.convolution_reach :]
        for layer_index in range(self._config.layer_count):
            layer = self._select_layer(layer_index, len(chunks))
            layer_caches = [chunk.cache.storage[layer_index] for chunk in chunks]
            keys, values, convolution_inputs = zip(*layer_caches, strict=True)
            hidden_states, cache_entries = layer.run(
                hidden_states,
                _gather_frames(keys, layout.past_slots),
                _gather_frames(values, layout.past_slots),
                _gather_frames(convolution_inputs, convolution_slots),
                *layout.layer,
            )
            _write_frames(layer_caches, cache_entries, layout)
        return OnnxEncodedFrames(self._transducer, hidden_states, layout.row_offsets)

    def _select_layer(self, layer_index: int, stream_count: int) -> OnnxSession:
        """Use idle cores to shorten a lone stream's pass. On busy cores, that would be slower."""
        required_thread_count = (count_running_sessions() + 1) * PARALLEL_THREAD_COUNT
        has_idle_cores = required_thread_count <= self._thread_count
        layers = self._parallel_layers if stream_count == 1 and has_idle_cores else self._layers
        return layers[layer_index]

    def _subsample_chunk(self, chunk: EncoderChunk) -> FloatArray:
        """Chunks are not concatenated, as a stream's first frame must read only zero padding."""
        rows = chunk.context_frame_count + np.arange(chunk.frame_count)
        (hidden_states,) = self._subsampling.run(chunk.features, rows)
        return hidden_states


def _load_layers(
    model_directory: Path, config: ParakeetConfig, thread_count: int
) -> list[OnnxSession]:
    return [
        OnnxSession.load_int8(model_directory, LAYER_FILENAME_FORMAT.format(index), thread_count)
        for index in range(config.layer_count)
    ]


def _gather_frames(ring_buffers: Sequence[FloatArray], slots: IntArray) -> FloatArray:
    """Return the `slots` of each stream's buffer, as `[stream, head, frame, head width]`."""
    head_count, _, head_width = ring_buffers[0].shape
    frames = np.empty((len(slots), head_count, slots.shape[1], head_width), np.float32)
    for ring_buffer, stream_slots, output in zip(ring_buffers, slots, frames, strict=True):
        # With the default mode, NumPy would copy through a temporary buffer.
        ring_buffer.take(stream_slots, axis=1, out=output, mode="clip")
    return frames


def _write_frames(
    layer_caches: Sequence[FloatArray], cache_entries: FloatArray, layout: BatchLayout
) -> None:
    """Store the packed `cache_entries` of one layer in each stream's cache."""
    _, head_count, _, head_width = layer_caches[0].shape
    entries = cache_entries.reshape(-1, CACHE_PART_COUNT, head_count, head_width)
    row_ranges = pairwise(layout.row_offsets.tolist())
    for layer_cache, (start_row, end_row) in zip(layer_caches, row_ranges, strict=True):
        rows = slice(max(start_row, end_row - CACHE_FRAMES), end_row)
        layer_cache[:, :, layout.write_slots[rows]] = entries[rows].transpose(1, 2, 0, 3)

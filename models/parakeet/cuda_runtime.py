"""Runs Parakeet on a GPU, with the encoder in bf16 and the caches on the device.

An encoder pass has over a thousand kernels, and each launch from Python contends for the GIL, so
the encoder and the transducer step are replayed as CUDA graphs. A graph has fixed shapes, so sizes
are rounded up. Its inputs are one fp32 tensor, which is exact for indices below 2**24.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.parakeet.cache_pool import DISCARD_ROW, ZERO_ROW, CachePool
from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.features import MEL_FRAMES_PER_FRAME
from surtitle.models.parakeet.layout import (
    CACHE_FRAMES,
    CACHE_PART_COUNT,
    LEFT_CONTEXT_FRAMES,
    MAX_CHUNK_FRAMES,
    BatchLayout,
    BatchShape,
    EncoderCache,
    EncoderChunk,
    build_layout,
    get_padded_rows,
    get_row_offsets,
)
from surtitle.models.parakeet.network import TransducerStep
from surtitle.models.parakeet.runtime import StepOutput
from surtitle.models.parakeet.weights import CheckpointReader
from surtitle.models.runtime.base import TOP_K
from surtitle.models.runtime.cuda import CudaGraphCache, GraphFunction, round_up_to_power_of_two

MAX_BATCH_SIZE = 256
# Chunks up to this length share a pass. A longer one shares it only with those of similar length.
MAX_SHORT_CHUNK_FRAMES = 64
# Limits the streams times the padded length of a pass, and thus the memory of its activations.
MAX_PADDED_ROW_COUNT = MAX_BATCH_SIZE * MAX_SHORT_CHUNK_FRAMES
# Smaller sizes would need more graphs, and save almost no time.
MIN_QUERY_COUNT = 32
MIN_ROW_COUNT = 256
MIN_STEP_ROW_COUNT = 8
# A transducer step with more rows is not bound by kernel launches.
MAX_GRAPH_STEP_ROW_COUNT = 1024


def group_by_length(frame_counts: Sequence[int]) -> list[Sequence[int]]:
    """Return the indices of the chunks in each pass, so that long chunks do not pad short ones."""
    indices_by_length = defaultdict(list)
    for index, frame_count in enumerate(frame_counts):
        padded_length = round_up_to_power_of_two(frame_count, MAX_SHORT_CHUNK_FRAMES)
        indices_by_length[padded_length].append(index)
    groups: list[Sequence[int]] = []
    for padded_length, indices in indices_by_length.items():
        groups += batched(indices, MAX_PADDED_ROW_COUNT // padded_length, strict=False)
    return groups


def _select_shape(frame_counts: Sequence[int]) -> BatchShape:
    """Return the sizes of the graph that encodes chunks of `frame_counts`."""
    stream_count = round_up_to_power_of_two(len(frame_counts))
    query_count = round_up_to_power_of_two(max(frame_counts), MIN_QUERY_COUNT)
    query_count = min(query_count, MAX_CHUNK_FRAMES)
    # Most of the time is proportional to the rows, so they have two sizes for each power of two.
    row_count = round_up_to_power_of_two(sum(frame_counts))
    if sum(frame_counts) <= row_count * 3 // 4:
        row_count = row_count * 3 // 4
    row_count = min(max(row_count, MIN_ROW_COUNT), stream_count * query_count)
    return BatchShape(stream_count, query_count, row_count)


def _get_cache_rows(
    chunks: Sequence[EncoderChunk], layout: BatchLayout, shape: BatchShape
) -> tuple[IntArray, IntArray]:
    """Return the pool's rows to read, as `[stream, key]`, and to write, as `[packed row]`."""
    first_rows = np.zeros(shape.stream_count, np.int64)
    first_rows[: len(chunks)] = [chunk.cache.storage.first_row for chunk in chunks]
    # A masked frame still enters the products, so it must not be a NaN left by another stream.
    is_past_key = layout.layer.attention_bias[:, 0, 0, :LEFT_CONTEXT_FRAMES] == 0
    read_rows = np.where(is_past_key, first_rows[:, None] + layout.past_slots, ZERO_ROW)

    row_streams = layout.layer.packed_rows // shape.query_count
    remaining_counts = layout.row_offsets[row_streams + 1] - np.arange(shape.row_count)
    is_cached = (remaining_counts > 0) & (remaining_counts <= CACHE_FRAMES)
    write_rows = np.where(is_cached, first_rows[row_streams] + layout.write_slots, DISCARD_ROW)
    return read_rows, write_rows


class CudaEncodedFrames:
    """`EncodedFrames` on the GPU. They remain valid after later passes."""

    def __init__(self, transducer: CudaTransducer, frames: Tensor, row_offsets: IntArray) -> None:
        self._transducer = transducer
        self.frames = frames
        self.row_offsets = row_offsets

    def run_step(
        self, rows: IntArray, token_ids: IntArray, states: FloatArray, probe_token_ids: IntArray
    ) -> StepOutput:
        return self._transducer.run_step(self.frames, rows, token_ids, states, probe_token_ids)


class CudaTransducer:
    """Runs `TransducerStep` with one transfer in each direction. It is small, so it is in fp32."""

    def __init__(
        self, config: ParakeetConfig, network: TransducerStep, device: torch.device
    ) -> None:
        self._config = config
        self._network = network.to(device)
        self._device = device
        self._graph_cache = _create_graph_cache(device)

    @torch.inference_mode()
    def run_step(
        self,
        frames: Tensor,
        rows: IntArray,
        token_ids: IntArray,
        states: FloatArray,
        probe_token_ids: IntArray,
    ) -> StepOutput:
        """Run the step of `EncodedFrames.run_step` on the `rows` of `frames`."""
        row_count, probe_count = probe_token_ids.shape
        padded_row_count = round_up_to_power_of_two(row_count, MIN_STEP_ROW_COUNT)
        padded_probe_count = round_up_to_power_of_two(probe_count)
        columns: list[NDArray[Any]] = [rows[:, None], token_ids[:, None], states, probe_token_ids]
        column_count = sum(column.shape[1] for column in columns)
        input_shape = (padded_row_count, column_count - probe_count + padded_probe_count)
        host_inputs = _create_host_tensor(input_shape, self._device)
        host_array = host_inputs.numpy()
        np.concatenate(columns, axis=1, out=host_array[:row_count, :column_count])
        host_array[row_count:] = 0
        host_array[:row_count, column_count:] = 0

        inputs = host_inputs.to(self._device, non_blocking=True)
        inputs = torch.cat([frames[inputs[:, 0].long()], inputs[:, 1:]], dim=1)
        graph_cache = self._graph_cache if row_count <= MAX_GRAPH_STEP_ROW_COUNT else None
        outputs = _run_as_graph(graph_cache, input_shape, self._run_network, inputs)[:row_count]
        output_array = _create_host_tensor(outputs.shape, self._device).copy_(outputs).numpy()

        widths = [TOP_K, TOP_K, padded_probe_count, len(self._config.durations)]
        top_ids, top_logprobs, probe_logprobs, duration_logprobs, next_states = np.split(
            output_array, np.cumsum(widths), axis=1
        )
        return StepOutput(
            top_ids.astype(np.int64),
            top_logprobs,
            probe_logprobs[:, :probe_count],
            duration_logprobs,
            next_states,
        )

    def _run_network(self, inputs: Tensor) -> list[Tensor]:
        """Map each row's frame, token, state and probes to the columns of `StepOutput`."""
        widths = [self._config.width, 1, self._config.predictor_state_width]
        probe_count = inputs.shape[1] - sum(widths)
        frames, token_ids, states, probe_token_ids = inputs.split([*widths, probe_count], dim=1)
        outputs = self._network(frames, token_ids[:, 0].long(), states, probe_token_ids.long())
        return [torch.cat(outputs, dim=1)]


class CudaParakeetRuntime:
    """The GPU `ParakeetRuntime`, for one thread at a time.

    With `device="cpu"`, which the tests use, it runs in fp32 and without graphs.
    """

    max_batch_size = MAX_BATCH_SIZE

    def __init__(self, config: ParakeetConfig, device: str = "cuda") -> None:
        self._config = config
        self._device = torch.device(device)
        # When speech follows a long silence, the subsampling's output reaches the limit of fp16.
        self._dtype = torch.bfloat16 if device == "cuda" else torch.float32
        reader = CheckpointReader(config)
        self._subsampling = reader.build_subsampling().to(self._device, self._dtype)
        self._layers = [
            reader.build_layer(layer_index).to(self._device, self._dtype)
            for layer_index in range(config.layer_count)
        ]
        self._transducer = CudaTransducer(config, reader.build_transducer_step(), self._device)
        self._graph_cache = _create_graph_cache(self._device)
        self.cache_pool = CachePool(config, self._device, self._dtype)

    def create_cache(self) -> EncoderCache:
        """Return an empty cache, or raise `ModelError` if the GPU has no memory for one."""
        if self.cache_pool.is_full:
            table_address = self.cache_pool.tables[0].data_ptr()
            try:
                self.cache_pool.add_slots()
            finally:
                # The graphs contain the addresses of the tables.
                if self.cache_pool.tables[0].data_ptr() != table_address:
                    self._graph_cache = _create_graph_cache(self._device)
                    # torch cannot release the old tables' memory while it captures a graph.
                    torch.cuda.empty_cache()
        return EncoderCache(self.cache_pool.allocate_slot())

    @torch.inference_mode()
    def run_encoder(self, chunks: Sequence[EncoderChunk]) -> CudaEncodedFrames:
        """Start encoding `chunks`. It does not wait for the GPU."""
        frame_counts = np.array([chunk.frame_count for chunk in chunks])
        row_offsets = get_row_offsets(frame_counts)
        row_streams = np.repeat(np.arange(len(chunks)), frame_counts)
        frames = torch.empty(len(row_streams), self._config.width, device=self._device)
        for indices in group_by_length(frame_counts.tolist()):
            rows = torch.from_numpy(np.flatnonzero(np.isin(row_streams, indices)))
            rows = rows.to(self._device, non_blocking=True)
            outputs = self._encode_group([chunks[index] for index in indices])
            frames[rows] = outputs[: len(rows)].float()
        return CudaEncodedFrames(self._transducer, frames, row_offsets)

    def _encode_group(self, chunks: Sequence[EncoderChunk]) -> Tensor:
        """Return the packed frames of `chunks`, and padding. The next pass overwrites them."""
        shape = _select_shape([chunk.frame_count for chunk in chunks])
        layout = build_layout(chunks, self._config.convolution_reach, shape)
        input_counts = np.zeros(shape.stream_count, np.int64)
        input_counts[: len(chunks)] = [len(chunk.features) for chunk in chunks]
        input_offsets = get_row_offsets(input_counts // MEL_FRAMES_PER_FRAME)
        feature_rows = get_padded_rows(input_offsets, shape.query_count + 1)
        cache_rows = _get_cache_rows(chunks, layout, shape)
        arrays: list[NDArray[Any]] = [feature_rows, layout.subsampled_rows, *cache_rows]
        arrays += layout.layer
        frame_size = MEL_FRAMES_PER_FRAME * chunks[0].features.shape[1]
        feature_shape = (shape.row_count + shape.stream_count, frame_size)
        input_shapes = [*(array.shape for array in arrays), feature_shape]

        # The features come last, as the unused rows after them are left uninitialized.
        arrays += [chunk.features for chunk in chunks]
        host_inputs = _create_host_tensor([sum(map(math.prod, input_shapes))], self._device)
        used_size = sum(array.size for array in arrays)
        np.concatenate(arrays, axis=None, out=host_inputs.numpy()[:used_size])
        inputs = host_inputs.to(self._device, non_blocking=True)
        run_network = partial(self._run_network, input_shapes)
        return _run_as_graph(self._graph_cache, shape, run_network, inputs)

    def _run_network(self, input_shapes: Sequence[Sequence[int]], inputs: Tensor) -> list[Tensor]:
        """Run the encoder on the inputs of `_encode_group`, and update the caches."""
        config = self._config
        parts = inputs.split([math.prod(shape) for shape in input_shapes])
        *arrays, packed_features = map(Tensor.view, parts, input_shapes, strict=True)
        indices = [array.long() for array in arrays]
        feature_rows, subsampled_rows, read_rows, write_rows, *layer_inputs = indices
        padded_rows, packed_rows, attention_bias, *position_inputs = layer_inputs
        layer_inputs = [padded_rows, packed_rows, attention_bias.to(self._dtype), *position_inputs]
        features = functional.embedding(feature_rows, packed_features).to(self._dtype)
        features = features.view(len(features), -1, len(config.mel_filters[0]))

        # With a table viewed as rows of one head, a lookup gives `[stream, head, frame, width]`.
        heads = torch.arange(CACHE_PART_COUNT * config.head_count, device=self._device)
        head_rows = read_rows[:, None] * len(heads) + heads[:, None]
        key_rows, value_rows, convolution_rows = head_rows.chunk(CACHE_PART_COUNT, dim=1)
        convolution_rows = convolution_rows[..., -config.convolution_reach :]
        past_rows = [rows.contiguous() for rows in (key_rows, value_rows, convolution_rows)]

        hidden_states = self._subsampling(features, subsampled_rows)
        for layer, table in zip(self._layers, self.cache_pool.tables, strict=True):
            head_table = table.view(-1, config.head_width)
            past_inputs = [functional.embedding(rows, head_table) for rows in past_rows]
            hidden_states, cache_entries = layer(hidden_states, *past_inputs, *layer_inputs)
            table.index_copy_(0, write_rows, cache_entries)
        return [hidden_states]


def _create_graph_cache(device: torch.device) -> CudaGraphCache | None:
    return CudaGraphCache() if device.type == "cuda" else None


def _create_host_tensor(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return an uninitialized fp32 tensor for transfers to and from `device`."""
    return torch.empty(shape, pin_memory=device.type == "cuda")


def _run_as_graph(
    graph_cache: CudaGraphCache | None,
    shape: tuple[int, ...],
    function: GraphFunction,
    inputs: Tensor,
) -> Tensor:
    """Return the output of `function`, from the graph of `shape` if there is a `graph_cache`."""
    if graph_cache is not None:
        # With zeros as its inputs, the warm-up run writes only to `DISCARD_ROW`.
        example_inputs = inputs.new_zeros(()).expand_as(inputs)
        function = graph_cache.get_or_capture(shape, function, example_inputs)
    (outputs,) = function(inputs)
    return outputs

"""Runs the transformer on a GPU, in half precision and in batches.

Short decoder steps are bound by kernel launches, so they are replayed as CUDA graphs. A graph has
fixed shapes and addresses, so sizes are rounded up and the KV caches are in static buffers.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.config import Architecture, ModelConfig
from surtitle.models.runtime.base import (
    MASK_VALUE,
    DecoderOutput,
    DecoderRequest,
    EncoderInput,
    count_cached_tokens,
)
from surtitle.models.speculative_decoding import SPECULATION_LENGTH
from surtitle.models.weight_loader import build_transformer, load_checkpoint
from surtitle.models.whisper.feature_extractor import MAX_FRAMES

# The longest step that runs as a graph. It covers a speculative step with its uncached tokens.
MAX_GRAPH_TOKEN_COUNT = SPECULATION_LENGTH + 2
# Sequence lengths are rounded up to a power of two that is at least this.
MIN_LENGTH_BUCKET = 128
# The token IDs, the positions and the cached lengths.
PACKED_INPUT_COUNT = 3

type GraphFunction = Callable[[Tensor], list[Tensor]]
# Takes the packed inputs of `CudaBatch._pack_inputs`. Returns the fields of `DecoderOutput`.
type DecoderStep = GraphFunction


class GraphShape(NamedTuple):
    """The tensor sizes that identify a CUDA graph."""

    batch_size: int
    encoder_length: int
    past_length: int
    new_length: int


def get_used_memory_fraction() -> float:
    """Return the fraction of GPU memory in use. Memory that torch has cached counts as free."""
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    reusable_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return 1 - (free_bytes + reusable_bytes) / total_bytes


def round_up_to_power_of_two(size: int, minimum: int = 1) -> int:
    """Return the smallest power of two that is at least `size`, or `minimum` if it is larger."""
    return max(minimum, 1 << (size - 1).bit_length())


def _select_dtype(config: ModelConfig, device: str) -> torch.dtype:
    if device != "cuda":
        return torch.float32
    # T5's activations overflow fp16.
    return torch.bfloat16 if config.architecture is Architecture.T5 else torch.float16


class CudaGraphCache:
    """Captures one CUDA graph for each shape of a step. The graphs share a memory pool."""

    def __init__(self) -> None:
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._capture_stream = torch.cuda.Stream()
        self._steps_by_shape: dict[Hashable, GraphFunction] = {}

    def get_or_capture(self, shape: Hashable, step: GraphFunction, inputs: Tensor) -> GraphFunction:
        """Return a function that replays `step`, which must be idempotent for its warm-up run."""
        if shape not in self._steps_by_shape:
            self._steps_by_shape[shape] = self._capture_graph(step, inputs)
        return self._steps_by_shape[shape]

    def _capture_graph(self, step: GraphFunction, example_inputs: Tensor) -> GraphFunction:
        """Warm up and capture `step`. Each replay overwrites the outputs of the previous one."""
        graph = torch.cuda.CUDAGraph()
        static_inputs = example_inputs.clone()
        self._capture_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._capture_stream):
            step(static_inputs)
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
            static_outputs = step(static_inputs)
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._capture_stream)

        def replay_graph(inputs: Tensor) -> list[Tensor]:
            static_inputs.copy_(inputs)
            graph.replay()
            return static_outputs

        return replay_graph


class CudaRuntime:
    """The GPU `Runtime`, for one thread and one batch at a time.

    With `device="cpu"`, which the tests use, it runs in fp32 and without graphs.
    """

    max_batch_size = 32
    supports_prefix_caching = False

    def __init__(
        self, config: ModelConfig, probe_token_ids: Sequence[int], device: str = "cuda"
    ) -> None:
        self.config = config
        self.device = torch.device(device)
        self.dtype = _select_dtype(config, device)
        checkpoint_directory = Path(config.checkpoint_directory)
        encoder, decoder = build_transformer(
            load_checkpoint(checkpoint_directory, self.dtype), config
        )
        self.encoder = encoder.to(self.device, self.dtype)
        self.decoder = decoder.to(self.device, self.dtype)
        self.probe_token_ids = torch.tensor(probe_token_ids, device=self.device)

        is_whisper = config.architecture is Architecture.WHISPER
        max_input_length = MAX_FRAMES if is_whisper else config.max_positions
        encoder_slot_count = self.max_batch_size * round_up_to_power_of_two(max_input_length)
        # The extra position receives the keys and values of padding tokens.
        decoder_slot_count = self.max_batch_size * (config.max_positions + 1)
        # A slot holds one position's key and value for every decoder layer.
        slot_size = 2 * config.decoder_layer_count * config.kv_width
        self.self_attn_buffer = self.create_zeros(decoder_slot_count * slot_size)
        self.cross_attn_buffer = self.create_zeros(encoder_slot_count * slot_size)
        self.attention_bias_buffer = self.create_zeros(encoder_slot_count)

        self.graph_cache: CudaGraphCache | None = None
        if device == "cuda":
            self.graph_cache = CudaGraphCache()
            # cuDNN builds an attention plan for each new length, and the lengths rarely repeat.
            torch.backends.cuda.enable_cudnn_sdp(False)

    def create_zeros(self, *shape: int) -> Tensor:
        """Return a tensor of zeros with the model's dtype, on its device."""
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def copy_to_device(self, array: FloatArray | IntArray) -> Tensor:
        """Return `array` on the model's device. Floats are converted to the model's dtype."""
        tensor = torch.from_numpy(array).to(self.device)
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def run_encoder(self, encoder_inputs: Sequence[EncoderInput]) -> CudaBatch:
        """Run the encoder. This overwrites the KV caches of the previous batch."""
        return CudaBatch(self, encoder_inputs)


def _pad_and_stack(
    arrays: Sequence[FloatArray | IntArray], pad_value: float | None
) -> NDArray[Any]:
    """Return a time-major batch. If `pad_value` is None, each array's last item is repeated."""
    max_length = max(len(array) for array in arrays)
    batch = np.empty((max_length, len(arrays), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in enumerate(arrays):
        batch[: len(array), row] = array
        batch[len(array) :, row] = array[-1] if pad_value is None else pad_value
    return batch


def _view_buffer(buffer: Tensor, *shape: int) -> Tensor:
    """Return the start of the flat `buffer` as a tensor of `shape`."""
    return buffer[: math.prod(shape)].view(shape)


class CudaBatch:
    """An `EncodedBatch` in the runtime's static buffers. The constructor runs the encoder."""

    @torch.inference_mode()
    def __init__(self, runtime: CudaRuntime, encoder_inputs: Sequence[EncoderInput]) -> None:
        config = runtime.config
        row_count = len(encoder_inputs)
        inputs = [encoder_input.inputs for encoder_input in encoder_inputs]
        positions = [encoder_input.positions for encoder_input in encoder_inputs]
        biases = [encoder_input.attention_bias for encoder_input in encoder_inputs]
        self._runtime = runtime
        self._input_lengths = [len(bias) for bias in biases]
        self._cached_token_ids: list[list[int]] = [[] for _ in encoder_inputs]

        attention_bias = runtime.copy_to_device(_pad_and_stack(biases, MASK_VALUE)).T.contiguous()
        empty_tensor = runtime.create_zeros(0, row_count, config.kv_width)
        empty_past_kv = [empty_tensor] * (2 * config.encoder_layer_count)
        encoder_outputs = runtime.encoder(
            runtime.copy_to_device(_pad_and_stack(inputs, pad_value=None)),
            runtime.copy_to_device(_pad_and_stack(positions, pad_value=0)),
            attention_bias,
            empty_past_kv,
        )
        encoder_kv = encoder_outputs[len(empty_past_kv) :]

        input_length = attention_bias.shape[1]
        batch_size = round_up_to_power_of_two(row_count)
        padded_length = round_up_to_power_of_two(input_length, MIN_LENGTH_BUCKET)
        array_count = len(encoder_kv)
        width = config.kv_width
        self._self_attn_kv = _view_buffer(
            runtime.self_attn_buffer, array_count, config.max_positions + 1, batch_size, width
        )
        self._cross_attn_kv = _view_buffer(
            runtime.cross_attn_buffer, array_count, padded_length, batch_size, width
        )
        self._attention_bias = _view_buffer(
            runtime.attention_bias_buffer, batch_size, padded_length
        )
        self._attention_bias.fill_(MASK_VALUE)
        self._attention_bias[:row_count, :input_length] = attention_bias
        self._cross_attn_kv[:, :input_length, :row_count] = torch.stack(encoder_kv)

    @torch.inference_mode()
    def run_decoder(self, requests: dict[int, DecoderRequest]) -> dict[int, list[DecoderOutput]]:
        """Run one decoder forward pass for `requests`, as a CUDA graph if it is short."""
        runtime = self._runtime
        cached_counts = {
            row: count_cached_tokens(self._cached_token_ids[row], request)
            for row, request in requests.items()
        }
        new_length = max(
            len(request.token_ids) - cached_counts[row] for row, request in requests.items()
        )
        scored_count = max(request.scored_count for request in requests.values())
        if 1 < new_length <= MAX_GRAPH_TOKEN_COUNT:
            # All short steps of more than one token share one graph.
            new_length = MAX_GRAPH_TOKEN_COUNT
            scored_count = MAX_GRAPH_TOKEN_COUNT
        past_bucket = round_up_to_power_of_two(max(cached_counts.values()), MIN_LENGTH_BUCKET)
        past_length = min(past_bucket, runtime.config.max_positions)

        inputs = runtime.copy_to_device(self._pack_inputs(requests, cached_counts, new_length))
        for row, request in requests.items():
            self._cached_token_ids[row] = request.token_ids
        step = self._create_step(scored_count, past_length)
        if runtime.graph_cache is not None and new_length <= MAX_GRAPH_TOKEN_COUNT:
            batch_size, encoder_length = self._attention_bias.shape
            shape = GraphShape(batch_size, encoder_length, past_length, new_length)
            step = runtime.graph_cache.get_or_capture(shape, step, inputs)
        predictions = [tensor.cpu().numpy() for tensor in step(inputs)]
        return {
            row: self._unpack_outputs(predictions, row, request.scored_count)
            for row, request in requests.items()
        }

    def _pack_inputs(
        self, requests: dict[int, DecoderRequest], cached_counts: dict[int, int], new_length: int
    ) -> IntArray:
        """Return the token IDs, positions and cached lengths as one array, for one transfer.

        Rows are left-padded. A padding token has the position `max_positions`, so the causal mask
        hides it from every real token.
        """
        batch_size = len(self._attention_bias)
        packed = np.zeros((PACKED_INPUT_COUNT, new_length, batch_size), np.int64)
        token_ids, positions, cached_lengths = packed
        positions.fill(self._runtime.config.max_positions)
        for row, request in requests.items():
            cached_count = cached_counts[row]
            new_token_ids = request.token_ids[cached_count:]
            token_ids[-len(new_token_ids) :, row] = new_token_ids
            positions[-len(new_token_ids) :, row] = range(cached_count, len(request.token_ids))
            cached_lengths[0, row] = cached_count
        return packed

    def _create_step(self, scored_count: int, past_length: int) -> DecoderStep:
        """Return a function that runs the decoder and appends to the self-attention KV cache."""
        runtime = self._runtime
        max_positions = runtime.config.max_positions
        device = runtime.device

        def run_step(packed_inputs: Tensor) -> list[Tensor]:
            token_ids, positions, cached_lengths = packed_inputs
            slots = torch.arange(past_length, device=device)[:, None]
            # Slots beyond a row's cached length are masked in the same way as padding tokens.
            past_positions = torch.where(slots < cached_lengths[0], slots, max_positions)
            *predictions, new_kv = runtime.decoder(
                token_ids,
                torch.arange(len(token_ids) - scored_count, len(token_ids), device=device),
                runtime.probe_token_ids,
                positions.clamp(max=max_positions - 1),
                past_positions,
                self._attention_bias,
                list(self._self_attn_kv[:, :past_length]),
                list(self._cross_attn_kv),
            )
            rows = torch.arange(len(self._attention_bias), device=device)
            self._self_attn_kv[:, positions, rows] = new_kv
            return [tensor[-scored_count:] for tensor in predictions]

        return run_step

    def _unpack_outputs(
        self, predictions: list[NDArray[Any]], row: int, scored_count: int
    ) -> list[DecoderOutput]:
        """Return the outputs of `row` at its last `scored_count` positions."""
        row_predictions = [array[-scored_count:, row] for array in predictions]
        top_ids, top_logprobs, probe_logprobs, next_logprobs, cross_attention = row_predictions
        outputs = map(
            DecoderOutput,
            top_ids.tolist(),
            top_logprobs.tolist(),
            probe_logprobs,
            cross_attention[:, : self._input_lengths[row]],
            next_logprobs.tolist(),
            strict=True,
        )
        return list(outputs)

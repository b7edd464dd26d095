"""Runs the exported int8 transformer on one CPU core, with ONNX Runtime."""

import mmap
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import onnxruntime

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.config import ModelConfig
from surtitle.models.runtime.base import (
    MASK_VALUE,
    DecoderOutput,
    DecoderRequest,
    EncoderInput,
    count_cached_tokens,
)

onnxruntime.disable_telemetry_events()

ENCODER_FILENAME = "encoder.onnx"
DECODER_FILENAME = "decoder.onnx"
# A graph that multiplies the largest uint8 activations by the largest pairs of int8 weights.
OVERFLOW_TEST_FILENAME = "overflow.onnx"
OVERFLOW_TEST_WIDTH = 64
INT8_MAX = 127
UINT8_MAX = 255

# The rows of the decoder graph; a change requires a new `conversion.cache.FORMAT_VERSION`. All rows
# of a batch complete together, so a larger batch adds more latency than it saves CPU time.
MAX_BATCH_SIZE = 4
MAX_CACHED_POSITIONS = 2048
LOG_SEVERITY_ERROR = 3
# The file descriptor that selects an anonymous memory mapping.
ANONYMOUS_FILE_DESCRIPTOR = -1


_running_thread_ids: set[int] = set()


def count_running_sessions() -> int:
    """Return the number of this process's threads that are in `OnnxSession.run`."""
    return len(_running_thread_ids)


class OnnxSession:
    """An ONNX graph that takes positional inputs. By default it runs on the calling thread only."""

    def __init__(
        self, path: Path, *, use_unsigned_weights: bool = False, thread_count: int = 1
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.inter_op_num_threads = 1
        # ONNX Runtime would keep one memory pattern for every input shape, without a bound.
        options.enable_mem_pattern = False
        options.log_severity_level = LOG_SEVERITY_ERROR
        precision_flag = "1" if use_unsigned_weights else "0"
        options.add_session_config_entry("session.x64quantprecision", precision_flag)
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._required_input_names = [node.name for node in self._session.get_inputs()]
        self._optional_input_names = [
            node.name for node in self._session.get_overridable_initializers()
        ]
        self._output_names = [node.name for node in self._session.get_outputs()]

    @classmethod
    def load_int8(cls, directory: Path, file_name: str, thread_count: int = 1) -> Self:
        """Load a quantized graph, with unsigned weights only if this CPU requires them.

        Signed weights are faster. `Int8Linear` limits them so that no known kernel overflows.
        """
        overflow_test = cls(directory / OVERFLOW_TEST_FILENAME)
        (sums,) = overflow_test.run(np.ones((1, OVERFLOW_TEST_WIDTH), np.float32))
        expected_sum = OVERFLOW_TEST_WIDTH // 2 * UINT8_MAX * INT8_MAX
        has_overflow = bool((sums != expected_sum).any())
        return cls(
            directory / file_name, use_unsigned_weights=has_overflow, thread_count=thread_count
        )

    def run(self, *inputs: FloatArray | IntArray) -> list[FloatArray]:
        """Return the graph's outputs for `inputs`, which are in the order of its declaration.

        Trailing inputs that have a default value may be omitted.
        """
        optional_count = max(0, len(inputs) - len(self._required_input_names))
        input_names = self._required_input_names + self._optional_input_names[:optional_count]
        input_feed = dict(zip(input_names, inputs, strict=True))
        thread_id = threading.get_ident()
        _running_thread_ids.add(thread_id)
        try:
            outputs: list[FloatArray] = self._session.run(self._output_names, input_feed)
        finally:
            _running_thread_ids.remove(thread_id)
        return outputs


class OnnxRuntime:
    """The CPU `Runtime`: a batched decoder, with prefix caching. Threads can share it."""

    max_batch_size = MAX_BATCH_SIZE
    supports_prefix_caching = True

    def __init__(
        self, model_directory: Path, config: ModelConfig, probe_token_ids: Sequence[int]
    ) -> None:
        self.config = config
        self.probe_token_ids = np.array(probe_token_ids, np.int64)
        self.encoder = OnnxSession.load_int8(model_directory, ENCODER_FILENAME)
        self.decoder = OnnxSession.load_int8(model_directory, DECODER_FILENAME)

    def run_encoder(self, encoder_inputs: Sequence[EncoderInput]) -> OnnxBatch:
        """Run the encoder on each input in turn: one input already makes it compute-bound."""
        return OnnxBatch(self, [OnnxRow(self, encoder_input) for encoder_input in encoder_inputs])


class KVBuffer:
    """The keys and values of every layer, in an anonymous memory mapping.

    Pages are allocated on first write, and all return to the operating system when it is freed.
    """

    def __init__(self, layer_count: int, width: int) -> None:
        array_count = 2 * layer_count
        byte_count = array_count * MAX_CACHED_POSITIONS * width * np.dtype(np.float32).itemsize
        mapping = mmap.mmap(ANONYMOUS_FILE_DESCRIPTOR, byte_count, flags=mmap.MAP_PRIVATE)
        shape = (array_count, MAX_CACHED_POSITIONS, 1, width)
        self._arrays = np.frombuffer(mapping, np.float32).reshape(shape)

    def read_positions(self, start_position: int, end_position: int) -> list[FloatArray]:
        """Return views from `start_position` up to `end_position`, as `[k0, v0, k1, v1, ...]`."""
        return list(self._arrays[:, start_position:end_position])

    def write_positions(self, start_position: int, arrays: Iterable[FloatArray]) -> None:
        """Copy `arrays`, ordered as `[k0, v0, k1, v1, ...]`, to `start_position` onwards."""
        for destination, array in zip(self._arrays, arrays, strict=True):
            destination[start_position : start_position + len(array)] = array


class KVBuffers(NamedTuple):
    """The storage of one `KVCacheState`."""

    encoder_self_attn: KVBuffer
    cross_attn: KVBuffer
    decoder_self_attn: KVBuffer


class OnnxRow:
    """One row of an `OnnxBatch`. The constructor runs the encoder on the uncached frames."""

    def __init__(self, runtime: OnnxRuntime, encoder_input: EncoderInput) -> None:
        config = runtime.config
        cache_state = encoder_input.cache_state
        if cache_state.buffers is None:
            cache_state.buffers = KVBuffers(
                encoder_self_attn=KVBuffer(config.encoder_layer_count, config.kv_width),
                cross_attn=KVBuffer(config.decoder_layer_count, config.kv_width),
                decoder_self_attn=KVBuffer(config.decoder_layer_count, config.kv_width),
            )
        buffers: KVBuffers = cache_state.buffers
        self._cache_state = cache_state
        self._self_attn_buffer = buffers.decoder_self_attn
        self._frame_count = len(encoder_input.attention_bias)
        # Leading masked frames receive no attention, so they are neither encoded nor read.
        self._first_frame = int(np.argmax(encoder_input.attention_bias > MASK_VALUE))
        self._attention_bias = encoder_input.attention_bias[None, self._first_frame :]

        first_new_frame = max(cache_state.frame_count, self._first_frame)
        past_kv = buffers.encoder_self_attn.read_positions(self._first_frame, first_new_frame)
        new_kv = runtime.encoder.run(
            encoder_input.inputs[:, None],
            encoder_input.positions[first_new_frame - cache_state.frame_count :, None],
            self._attention_bias,
            *past_kv,
        )
        buffers.encoder_self_attn.write_positions(first_new_frame, new_kv[: len(past_kv)])
        buffers.cross_attn.write_positions(first_new_frame, new_kv[len(past_kv) :])
        self._cross_attn_kv = buffers.cross_attn.read_positions(
            self._first_frame, self._frame_count
        )

    def count_new_tokens(self, request: DecoderRequest) -> int:
        """Return how many trailing tokens of `request` the decoder must compute."""
        return len(request.token_ids) - count_cached_tokens(self._cache_state.token_ids, request)

    def build_decoder_inputs(
        self, request: DecoderRequest, new_count: int
    ) -> list[FloatArray | IntArray]:
        """Return the per-row arguments of `Decoder.forward` for the last `new_count` tokens."""
        cached_count = len(request.token_ids) - new_count
        positions = np.arange(len(request.token_ids), dtype=np.int64)[:, None]
        return [
            positions[cached_count:],
            positions[:cached_count],
            self._attention_bias,
            *self._self_attn_buffer.read_positions(0, cached_count),
            *self._cross_attn_kv,
        ]

    def cache_tokens(self, token_ids: list[int], new_kv: FloatArray) -> None:
        """Store `new_kv`, the stacked keys and values of the end of `token_ids`."""
        self._self_attn_buffer.write_positions(len(token_ids) - new_kv.shape[1], new_kv)
        self._cache_state.token_ids = token_ids

    def pad_cross_attention(self, cross_attention: FloatArray) -> FloatArray:
        """Return `[token, frame]` weights with a zero column for each skipped frame."""
        padded = np.zeros((len(cross_attention), self._frame_count), np.float32)
        padded[:, self._first_frame :] = cross_attention
        return padded


class OnnxBatch:
    """An `EncodedBatch` whose decoder runs on the packed tokens of all requests, with no padding.

    See `conversion.row_packing` for the order of the decoder graph's inputs and outputs.
    """

    def __init__(self, runtime: OnnxRuntime, rows: Sequence[OnnxRow]) -> None:
        self._runtime = runtime
        self._rows = rows

    def run_decoder(self, requests: dict[int, DecoderRequest]) -> dict[int, list[DecoderOutput]]:
        """Run one decoder forward pass for `requests`."""
        token_ids: list[int] = []
        scored_indices: list[int] = []
        row_lengths = np.zeros(MAX_BATCH_SIZE, np.int64)
        row_inputs = []
        for graph_row, (row, request) in enumerate(requests.items()):
            new_count = self._rows[row].count_new_tokens(request)
            token_ids += request.token_ids[-new_count:]
            scored_indices += range(len(token_ids) - request.scored_count, len(token_ids))
            row_lengths[graph_row] = new_count
            row_inputs += self._rows[row].build_decoder_inputs(request, new_count)

        top_ids, top_logprobs, probe_logprobs, next_logprobs, new_kv, *cross_attentions = (
            self._runtime.decoder.run(
                np.array(token_ids, np.int64)[:, None],
                np.array(scored_indices, np.int64),
                self._runtime.probe_token_ids,
                row_lengths,
                *row_inputs,
            )
        )

        outputs_by_row = {}
        new_slice = slice(0, 0)
        scored_slice = slice(0, 0)
        for graph_row, (row, request) in enumerate(requests.items()):
            new_slice = slice(new_slice.stop, new_slice.stop + int(row_lengths[graph_row]))
            scored_slice = slice(scored_slice.stop, scored_slice.stop + request.scored_count)
            self._rows[row].cache_tokens(request.token_ids, new_kv[:, new_slice])
            cross_attention = cross_attentions[graph_row][-request.scored_count :, 0]
            outputs = map(
                DecoderOutput,
                top_ids[scored_slice, 0].tolist(),
                top_logprobs[scored_slice, 0].tolist(),
                probe_logprobs[scored_slice, 0],
                self._rows[row].pad_cross_attention(cross_attention),
                next_logprobs[scored_slice, 0].tolist(),
                strict=True,
            )
            outputs_by_row[row] = list(outputs)
        return outputs_by_row

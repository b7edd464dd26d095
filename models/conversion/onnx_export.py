"""Exports torch networks to ONNX, with weights quantized to int8."""

import gc
import shutil
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from surtitle.models.config import ModelConfig
from surtitle.models.conversion.row_packing import expand_rows
from surtitle.models.fillers.classifier import ONNX_FILENAME, TOKENIZER_FILENAME
from surtitle.models.fillers.features import FEATURE_COUNT
from surtitle.models.runtime.onnx import (
    DECODER_FILENAME,
    ENCODER_FILENAME,
    INT8_MAX,
    MAX_BATCH_SIZE,
    OVERFLOW_TEST_FILENAME,
    OVERFLOW_TEST_WIDTH,
)
from surtitle.models.transformer import ConvolutionalFrontend, Decoder, Encoder, TokenEmbedding

OPSET_VERSION = 20
OVERFLOW_TEST_COLUMNS = 16
OVERFLOW_TEST_SEED = 0
# Both prevent a division by zero for an all-zero row.
MIN_WEIGHT_MAGNITUDE = 1e-12
ACTIVATION_EPSILON = 1e-6

# The lengths of the example inputs. They are arbitrary, but greater than 1 and distinct, so that
# the exporter neither specializes a dimension nor assumes that two are equal.
EXAMPLE_MEL_FRAMES = 13
EXAMPLE_INPUT_LENGTH = 7
EXAMPLE_PAST_LENGTH = 3
EXAMPLE_KEY_COUNT = EXAMPLE_PAST_LENGTH + EXAMPLE_INPUT_LENGTH
EXAMPLE_DECODER_LENGTH = 4
EXAMPLE_PACKED_LENGTH = 6
EXAMPLE_SCORED_COUNT = 2
EXAMPLE_PROBE_COUNT = 5
EXAMPLE_WORD_COUNT = 5

# The parameters of `Decoder.forward` that serve all rows of a batch.
SHARED_DECODER_INPUTS = ("token_ids", "scored_indices", "probe_token_ids")

type ExampleInput = Tensor | list[Tensor]


class _QuantizedMatrix(NamedTuple):
    """A matrix of int8 `values`, with the scale that dequantizes each row."""

    values: Tensor
    row_scales: Tensor


def _quantize_rows(weight: Tensor, *, limit_pair_sums: bool) -> _QuantizedMatrix:
    """Return `weight` with symmetric per-row int8 quantization, and each row's scale.

    Without VNNI, x86 adds the products of columns `2i` and `2i + 1` in a saturating int16.
    `limit_pair_sums` limits each pair's sum to 128 after rounding, so that 255 times the sum fits.
    """
    weight = weight.detach()
    row_magnitudes = weight.abs().amax(1)
    if limit_pair_sums and weight.shape[1] > 1:
        pair_sums = weight[:, :-1:2] + weight[:, 1::2]
        row_magnitudes = row_magnitudes.maximum(pair_sums.abs().amax(1))
    row_scales = row_magnitudes.clamp(min=MIN_WEIGHT_MAGNITUDE) / INT8_MAX
    scaled_weight = weight / row_scales[:, None]
    return _QuantizedMatrix(scaled_weight.round().to(torch.int8), row_scales)


class Int8Linear(nn.Module):
    """A linear layer that exports to ONNX Runtime's dynamically quantized matrix product."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, scale = _quantize_rows(linear.weight, limit_pair_sums=True)
        self.weight = nn.Buffer(weight.T.contiguous())
        self.scale = nn.Buffer(scale)
        self.bias = linear.bias

    @override
    def forward(self, hidden_states: Tensor) -> Tensor:
        """Map `[..., input width]` hidden states to `[..., output width]`."""
        # The operator uses one activation scale for all rows, so one outlier would reduce the
        # precision of every row. Normalizing the rows gives each its own scale.
        row_scale = hidden_states.abs().amax(-1, keepdim=True) + ACTIVATION_EPSILON
        product = torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            [hidden_states / row_scale, self.weight, self.scale],
            dtype=hidden_states.dtype,
            shape=[*hidden_states.shape[:-1], self.weight.shape[1]],
            version=1,
        )
        output = product * row_scale
        return output if self.bias is None else output + self.bias


class Int8Embedding(nn.Module):
    """An embedding table that stores int8 rows and dequantizes them on lookup."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        weight, scale = _quantize_rows(embedding.weight, limit_pair_sums=False)
        self.weight = nn.Buffer(weight)
        self.scale = nn.Buffer(scale[:, None])

    @override
    def forward(self, token_ids: Tensor) -> Tensor:
        """Return the `[..., width]` fp32 embeddings of `token_ids`."""
        quantized = nn.functional.embedding(token_ids, self.weight).float()
        return quantized * nn.functional.embedding(token_ids, self.scale)


def quantize_network(network: nn.Module) -> None:
    """Replace the linear layers and embeddings of `network` with int8 ones, in place.

    Whisper's first convolution stays in fp32.
    """
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(parent, ConvolutionalFrontend) and child is parent.conv1:
                continue
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child))
            elif isinstance(child, nn.Embedding):
                setattr(parent, name, Int8Embedding(child))


def export_transformer(
    encoder: Encoder, decoder: Decoder, config: ModelConfig, output_directory: Path
) -> None:
    """Write the encoder and decoder graphs that `OnnxRuntime` loads."""
    if isinstance(encoder.stack.frontend, TokenEmbedding):
        inputs = _create_indices(EXAMPLE_INPUT_LENGTH, 1)
    else:
        mel_bin_count = len(config.mel_filters[0])
        inputs = torch.zeros(EXAMPLE_MEL_FRAMES, 1, mel_bin_count)
    _export_network(
        encoder,
        output_directory / ENCODER_FILENAME,
        inputs=inputs,
        positions=_create_indices(EXAMPLE_INPUT_LENGTH, 1),
        attention_bias=torch.zeros(1, EXAMPLE_KEY_COUNT),
        past_kv=_create_kv_cache(config.encoder_layer_count, EXAMPLE_PAST_LENGTH, config.kv_width),
    )
    decoder_path = output_directory / DECODER_FILENAME
    _export_network(
        decoder,
        decoder_path,
        token_ids=_create_indices(EXAMPLE_PACKED_LENGTH, 1),
        scored_indices=_create_indices(EXAMPLE_SCORED_COUNT),
        probe_token_ids=_create_indices(EXAMPLE_PROBE_COUNT),
        positions=_create_indices(EXAMPLE_DECODER_LENGTH, 1),
        past_positions=_create_indices(EXAMPLE_PAST_LENGTH, 1),
        cross_attention_bias=torch.zeros(1, EXAMPLE_KEY_COUNT),
        past_kv=_create_kv_cache(config.decoder_layer_count, EXAMPLE_PAST_LENGTH, config.kv_width),
        encoder_kv=_create_kv_cache(config.decoder_layer_count, EXAMPLE_KEY_COUNT, config.kv_width),
    )
    decoder_model = onnx.load(decoder_path, load_external_data=False)
    expand_rows(decoder_model.graph, SHARED_DECODER_INPUTS, MAX_BATCH_SIZE)
    onnx.save(decoder_model, decoder_path)


def export_filler_classifier(weights_directory: Path, output_directory: Path) -> None:
    """Write the filler classifier's graph, with its LoRA weights merged, and its tokenizer."""
    # Imported lazily: other conversions do not need peft.
    from surtitle.models.fillers.network import FillerNetwork, download_tokenizer

    network = FillerNetwork(weights_directory)
    network.encoder = network.encoder.merge_and_unload()
    _export_network(
        network,
        output_directory / ONNX_FILENAME,
        token_ids=_create_indices(1, EXAMPLE_INPUT_LENGTH),
        first_token_indices=_create_indices(1, EXAMPLE_WORD_COUNT),
        features=torch.zeros(1, EXAMPLE_WORD_COUNT, FEATURE_COUNT),
    )
    shutil.copyfile(download_tokenizer(), output_directory / TOKENIZER_FILENAME)


def _create_indices(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64)


def _create_kv_cache(layer_count: int, length: int, width: int) -> list[Tensor]:
    """Return a `[length, 1, width]` zero tensor for the key and the value of each layer."""
    return [torch.zeros(length, 1, width) for _ in range(2 * layer_count)]


def _export_network(network: nn.Module, path: Path, **example_inputs: ExampleInput) -> None:
    """Quantize `network` and write it to `path`, with the overflow test in the same directory.

    `example_inputs` must be in the order of the parameters of `network.forward`.
    """
    examples = tuple(example_inputs.values())
    quantize_network(network)
    write_overflow_test(path.parent)
    # Tracing triggers many garbage collections, which need not scan the existing objects.
    gc.freeze()
    try:
        torch.onnx.export(
            network.eval(),
            examples,
            path,
            dynamic_shapes=[_get_dynamic_shape(example) for example in examples],
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    finally:
        gc.unfreeze()


def _get_dynamic_shape(example: ExampleInput) -> Any:
    """Mark the time axis as dynamic. It is the first axis, unless that is the batch axis."""
    if isinstance(example, list):
        return [_get_dynamic_shape(tensor) for tensor in example]
    time_axis = 1 if example.shape[0] == 1 else 0
    return {time_axis: Dim.DYNAMIC}


def write_overflow_test(output_directory: Path) -> None:
    """Write the graph with which `OnnxSession.load_int8` detects overflow in int8 products.

    Each pair of `_quantize_rows` has one maximal weight and one 0, in random order. A kernel that
    adds any other pairs in int16 overflows.
    """
    pair_count = OVERFLOW_TEST_WIDTH // 2
    pairs = np.tile([[INT8_MAX], [0]], (pair_count, 1, OVERFLOW_TEST_COLUMNS))
    shuffled_pairs = np.random.default_rng(OVERFLOW_TEST_SEED).permuted(pairs, axis=1)
    weights = ", ".join(map(str, shuffled_pairs.flat))
    graph_text = f"""
        <ir_version: 9, opset_import: ["" : {OPSET_VERSION}]>
        overflow (float[1, {OVERFLOW_TEST_WIDTH}] ones) => (int32[1, {OVERFLOW_TEST_COLUMNS}] sums)
        <int8[{OVERFLOW_TEST_WIDTH}, {OVERFLOW_TEST_COLUMNS}] weights = {{{weights}}}> {{
            activations, scale, zero_point = DynamicQuantizeLinear(ones)
            sums = MatMulInteger(activations, weights)
        }}
    """
    onnx.save(onnx.parser.parse_model(graph_text), output_directory / OVERFLOW_TEST_FILENAME)

"""Converts a Parakeet TDT checkpoint: its config, and for the CPU its ONNX graphs."""

import math
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.export import Dim
from transformers.audio_utils import mel_filter_bank

from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.models.config import TOKENIZER_JSON_FILENAME
from surtitle.models.conversion.onnx_export import (
    OPSET_VERSION,
    quantize_network,
    write_overflow_test,
)
from surtitle.models.errors import ModelError
from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.features import FFT_SIZE, MEL_FRAMES_PER_FRAME
from surtitle.models.parakeet.layout import EncoderCache, EncoderChunk, build_layout
from surtitle.models.parakeet.onnx_runtime import (
    LAYER_FILENAME_FORMAT,
    SUBSAMPLING_FILENAME,
    TRANSDUCER_FILENAME,
)
from surtitle.models.parakeet.weights import CheckpointReader

WORD_START_MARK = "▁"
# The lengths of the example inputs. They are arbitrary, but greater than 1 and distinct, so that
# the exporter neither specializes a dimension nor assumes that two are equal.
EXAMPLE_FRAME_COUNTS = (5, 6, 7)
EXAMPLE_PROBE_COUNT = 2

# Each input's example, and its axes whose length varies.
type ExampleInputs = list[tuple[Tensor, tuple[int, ...]]]


def convert_parakeet(checkpoint_directory: Path, output_directory: Path, device: str) -> None:
    """Write the config and the tokenizer, and for the CPU also the ONNX graphs."""
    tokenizer = Tokenizer.from_file(str(checkpoint_directory / TOKENIZER_JSON_FILENAME))
    tokenizer.save(str(output_directory / TOKENIZER_JSON_FILENAME))
    config = _build_config(checkpoint_directory, tokenizer)
    if device == "cpu":
        _export_graphs(config, output_directory)
    config.write(output_directory)


def _build_config(checkpoint_directory: Path, tokenizer: Tokenizer) -> ParakeetConfig:
    hf_config: Any = transformers.AutoConfig.from_pretrained(checkpoint_directory)
    encoder = hf_config.encoder_config
    if encoder.subsampling_factor != MEL_FRAMES_PER_FRAME:
        raise ModelError(f"its subsampling factor is not {MEL_FRAMES_PER_FRAME}")
    mel_filters = mel_filter_bank(
        num_frequency_bins=FFT_SIZE // 2 + 1,
        num_mel_filters=encoder.num_mel_bins,
        min_frequency=0,
        max_frequency=SAMPLE_RATE / 2,
        sampling_rate=SAMPLE_RATE,
        norm="slaney",
        mel_scale="slaney",
    )
    tokens = [tokenizer.id_to_token(token_id) for token_id in range(hf_config.vocab_size)]
    return ParakeetConfig(
        checkpoint_directory=str(checkpoint_directory),
        layer_count=encoder.num_hidden_layers,
        width=encoder.hidden_size,
        head_count=encoder.num_attention_heads,
        convolution_size=encoder.conv_kernel_size,
        input_scale=math.sqrt(encoder.hidden_size) if encoder.scale_input else 1.0,
        predictor_layer_count=hf_config.num_decoder_layers,
        predictor_width=hf_config.decoder_hidden_size,
        blank_token_id=hf_config.blank_token_id,
        durations=list(hf_config.durations),
        token_texts=[_get_token_text(token) for token in tokens],
        mel_filters=mel_filters.tolist(),
    )


def _get_token_text(token: str | None) -> str:
    """Return the text that `token` writes. A special token, such as `<unk>`, writes none."""
    if token is None or (token.startswith("<") and token.endswith(">")):
        return ""
    return unicodedata.normalize("NFC", token.replace(WORD_START_MARK, " "))


def _export_graphs(config: ParakeetConfig, output_directory: Path) -> None:
    reader = CheckpointReader(config)
    mel_bin_count = len(config.mel_filters[0])
    chunks = []
    for frame_count in EXAMPLE_FRAME_COUNTS:
        features = np.zeros(((frame_count + 1) * MEL_FRAMES_PER_FRAME, mel_bin_count), np.float32)
        chunks.append(EncoderChunk(features, 1, frame_count, EncoderCache(storage=None)))
    layout = build_layout(chunks, config.convolution_reach)
    row_count = len(layout.subsampled_rows)
    frames = torch.zeros(row_count, config.width)
    write_overflow_test(output_directory)

    subsampling_inputs: ExampleInputs = [
        (torch.from_numpy(chunks[0].features), (0,)),
        (torch.arange(chunks[0].frame_count), (0,)),
    ]
    subsampling = _export_module(reader.build_subsampling(), subsampling_inputs)
    subsampling.save(output_directory / SUBSAMPLING_FILENAME)

    transducer_inputs: ExampleInputs = [
        (frames, (0,)),
        (torch.zeros(row_count, dtype=torch.int64), (0,)),
        (torch.zeros(row_count, config.predictor_state_width), (0,)),
        (torch.zeros(row_count, EXAMPLE_PROBE_COUNT, dtype=torch.int64), (0, 1)),
    ]
    transducer = _export_module(reader.build_transducer_step(), transducer_inputs)
    transducer.save(output_directory / TRANSDUCER_FILENAME)

    layer_inputs: ExampleInputs = [(frames, (0,))]
    past_count = layout.past_slots.shape[1]
    for frame_count in (past_count, past_count, config.convolution_reach):
        past_frames = torch.zeros(len(chunks), config.head_count, frame_count, config.head_width)
        layer_inputs.append((past_frames, (0,)))
    for array in layout.layer:
        dynamic_axes = tuple(axis for axis, length in enumerate(array.shape) if length > 1)
        if array is layout.layer.convolution_rows:
            dynamic_axes = (0,)
        layer_inputs.append((torch.from_numpy(array), dynamic_axes))
    _export_layers(reader, config.layer_count, layer_inputs, output_directory)


def _export_layers(
    reader: CheckpointReader, layer_count: int, inputs: ExampleInputs, output_directory: Path
) -> None:
    """Trace one layer, and save its graph with the weights of each. Tracing all takes minutes."""
    template = reader.build_layer(0)
    # The exporter merges equal weights, and removes an addition of zeros.
    for tensor in template.state_dict().values():
        tensor.normal_()
    program = _export_module(template, inputs)
    for layer_index in range(layer_count):
        layer = reader.build_layer(layer_index)
        quantize_network(layer)
        weights = layer.state_dict()
        missing_names = weights.keys() - program.model.graph.initializers.keys()
        if missing_names:
            raise ModelError(f"the exported layer has no weights named {sorted(missing_names)}")
        program.apply_weights(weights)
        _save_prepacked(program, output_directory / LAYER_FILENAME_FORMAT.format(layer_index))


def _save_prepacked(program: Any, path: Path) -> None:
    """Save the graph with its weights also in this CPU's kernel layout, for memory mapping.

    Sessions and processes then share the weights. Another type of CPU packs its own copy.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The higher levels would make the graph itself specific to this CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{path.name}.data"
    )
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    serialized_model = program.model_proto.SerializeToString()
    onnxruntime.InferenceSession(serialized_model, options, ["CPUExecutionProvider"])


def _export_module(module: nn.Module, inputs: ExampleInputs) -> Any:
    """Quantize `module` in place, and return its `ONNXProgram`."""
    quantize_network(module)
    return torch.onnx.export(
        module.eval(),
        tuple(example for example, _ in inputs),
        dynamic_shapes=[dict.fromkeys(axes, Dim.DYNAMIC) for _, axes in inputs],
        opset_version=OPSET_VERSION,
        verbose=False,
    )

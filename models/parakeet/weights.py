"""Builds the modules of `network.py` from a checkpoint in transformers format.

Constant factors, biases and relative positions are folded into the weights. Each module is read
separately, so that a conversion never holds the whole model in memory.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.layout import MAX_CHUNK_FRAMES, MAX_DISTANCE
from surtitle.models.parakeet.network import (
    ConformerLayer,
    ConvolutionModule,
    RelativeAttention,
    Subsampling,
    TransducerStep,
)

WEIGHTS_FILENAME = "model.safetensors"
FEED_FORWARD_RESIDUAL_WEIGHT = 0.5
BATCH_NORM_EPSILON = 1e-5
POSITION_WAVELENGTH_BASE = 10_000
SUBSAMPLING_STRIDE = 2
# The checkpoint's indices of the depthwise convolutions. A pointwise convolution follows each.
DEPTHWISE_LAYER_INDICES = (2, 5)


def _create_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """Return a linear layer. `weight` can also be that of a pointwise convolution."""
    weight = weight.flatten(1)
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear


def _compute_position_embeddings(width: int) -> Tensor:
    """Return the interleaved sinusoids of each distance, in descending order of distance."""
    distances = torch.arange(MAX_DISTANCE, -MAX_CHUNK_FRAMES, -1)
    frequencies = POSITION_WAVELENGTH_BASE ** (-torch.arange(0, width, 2) / width)
    angles = distances[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class CheckpointReader:
    """Returns fp32 modules on the CPU."""

    def __init__(self, config: ParakeetConfig) -> None:
        self._config = config
        self._file: Any = safe_open(Path(config.checkpoint_directory) / WEIGHTS_FILENAME, "pt")
        self._tensor_names = set(self._file.keys())  # type: ignore[no-untyped-call]
        self._position_embeddings = _compute_position_embeddings(config.width)

    def build_subsampling(self) -> Subsampling:
        prefix = "encoder.subsampling"
        modules = [
            self._build_conv2d(f"{prefix}.layers.0", SUBSAMPLING_STRIDE),
            nn.ReLU(inplace=True),
        ]
        for index in DEPTHWISE_LAYER_INDICES:
            modules.append(
                self._build_conv2d(
                    f"{prefix}.layers.{index}", SUBSAMPLING_STRIDE, is_depthwise=True
                )
            )
            modules += [
                self._build_conv2d(f"{prefix}.layers.{index + 1}", stride=1),
                nn.ReLU(inplace=True),
            ]
        projection = self._build_linear(f"{prefix}.linear", self._config.input_scale)
        return Subsampling(nn.Sequential(*modules), projection)

    def build_layer(self, layer_index: int) -> ConformerLayer:
        prefix = f"encoder.layers.{layer_index}"
        return ConformerLayer(
            self._build_feed_forward(prefix, "feed_forward1"),
            self._build_attention(prefix),
            self._build_convolution(prefix),
            self._build_feed_forward(prefix, "feed_forward2"),
            self._build_layer_norm(f"{prefix}.norm_out"),
        )

    def build_transducer_step(self) -> TransducerStep:
        layer_indices = range(self._config.predictor_layer_count)
        return TransducerStep(
            embedding=nn.Embedding.from_pretrained(self._read("decoder.embedding.weight")),
            input_projections=[self._build_lstm_linear(f"ih_l{index}") for index in layer_indices],
            state_projections=[self._build_lstm_linear(f"hh_l{index}") for index in layer_indices],
            predictor_proj=self._build_linear("decoder.decoder_projector"),
            encoder_proj=self._build_linear("encoder_projector"),
            head=self._build_linear("joint.head"),
            vocabulary_size=len(self._config.token_texts),
        )

    def _read(self, name: str) -> Tensor:
        tensor: Tensor = self._file.get_tensor(name)
        return tensor.float()

    def _read_bias(self, prefix: str) -> Tensor:
        """Return the bias of the layer `prefix`, or zeros if it has none."""
        if f"{prefix}.bias" in self._tensor_names:
            return self._read(f"{prefix}.bias")
        return torch.zeros(self._file.get_slice(f"{prefix}.weight").get_shape()[0])

    def _build_linear(self, prefix: str, scale: float = 1.0) -> nn.Linear:
        has_bias = f"{prefix}.bias" in self._tensor_names
        bias = self._read(f"{prefix}.bias") * scale if has_bias else None
        return _create_linear(self._read(f"{prefix}.weight") * scale, bias)

    def _build_lstm_linear(self, suffix: str) -> nn.Linear:
        weight = self._read(f"decoder.lstm.weight_{suffix}")
        return _create_linear(weight, self._read(f"decoder.lstm.bias_{suffix}"))

    def _build_layer_norm(self, prefix: str) -> nn.LayerNorm:
        norm = nn.LayerNorm(self._config.width)
        norm.load_state_dict({name: self._read(f"{prefix}.{name}") for name in ("weight", "bias")})
        return norm

    def _build_conv2d(self, prefix: str, stride: int, *, is_depthwise: bool = False) -> nn.Conv2d:
        weight = self._read(f"{prefix}.weight")
        channel_count, group_width, kernel_size, _ = weight.shape
        group_count = channel_count if is_depthwise else 1
        convolution = nn.Conv2d(
            group_count * group_width,
            channel_count,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            groups=group_count,
        )
        convolution.load_state_dict({"weight": weight, "bias": self._read_bias(prefix)})
        return convolution

    def _build_feed_forward(self, prefix: str, name: str) -> nn.Sequential:
        return nn.Sequential(
            self._build_layer_norm(f"{prefix}.norm_{name}"),
            self._build_linear(f"{prefix}.{name}.linear1"),
            nn.SiLU(),
            self._build_linear(f"{prefix}.{name}.linear2", FEED_FORWARD_RESIDUAL_WEIGHT),
        )

    def _build_attention(self, layer_prefix: str) -> RelativeAttention:
        config = self._config
        prefix = f"{layer_prefix}.self_attn"
        scale = config.head_width**-0.5
        content_bias = self._read(f"{prefix}.bias_u")
        weights = [self._read(f"{prefix}.{name}_proj.weight") for name in "qkv"]
        biases = [self._read_bias(f"{prefix}.{name}_proj") for name in "qkv"]
        weights[0] = weights[0] * scale
        biases[0] = (biases[0] + content_bias.flatten()) * scale
        position_bias = (self._read(f"{prefix}.bias_v") - content_bias) * scale
        relative_keys = self._position_embeddings @ self._read(f"{prefix}.relative_k_proj.weight").T
        relative_keys = relative_keys.unflatten(1, (config.head_count, config.head_width))
        return RelativeAttention(
            norm=self._build_layer_norm(f"{layer_prefix}.norm_self_att"),
            qkv_proj=_create_linear(torch.cat(weights), torch.cat(biases)),
            out_proj=self._build_linear(f"{prefix}.o_proj"),
            position_bias=position_bias[:, None],
            relative_keys=relative_keys.transpose(0, 1).contiguous(),
        )

    def _build_convolution(self, layer_prefix: str) -> ConvolutionModule:
        prefix = f"{layer_prefix}.conv"
        deviation = (self._read(f"{prefix}.norm.running_var") + BATCH_NORM_EPSILON).sqrt()
        gain = self._read(f"{prefix}.norm.weight") / deviation
        mean = self._read(f"{prefix}.norm.running_mean")
        centered_bias = self._read_bias(f"{prefix}.depthwise_conv") - mean
        kernel = self._read(f"{prefix}.depthwise_conv.weight")[:, 0].T * gain
        return ConvolutionModule(
            norm=self._build_layer_norm(f"{layer_prefix}.norm_conv"),
            in_proj=self._build_linear(f"{prefix}.pointwise_conv1"),
            kernel=kernel.contiguous(),
            bias=centered_bias * gain + self._read(f"{prefix}.norm.bias"),
            out_proj=self._build_linear(f"{prefix}.pointwise_conv2"),
        )

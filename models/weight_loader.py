"""Builds an `Encoder` and a `Decoder` from the weights of a transformers model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn

from surtitle.models.config import Architecture, ModelConfig
from surtitle.models.runtime.base import MASK_VALUE
from surtitle.models.transformer import (
    ConvolutionalFrontend,
    Decoder,
    Encoder,
    RelativePositionBias,
    Sublayer,
    TokenEmbedding,
    TransformerLayer,
    TransformerStack,
)


class EncoderDecoder(NamedTuple):
    """The two networks of one model."""

    encoder: Encoder
    decoder: Decoder


class TransformerComponents(NamedTuple):
    """The modules whose construction depends on the architecture."""

    encoder_stack: TransformerStack
    decoder_stack: TransformerStack
    cross_kv_projections: list[nn.Linear]
    lm_head: nn.Linear


def load_checkpoint(directory: Path, dtype: torch.dtype) -> Any:
    """Return the transformers encoder-decoder model in `directory`."""
    model_class: Any
    if transformers.AutoConfig.from_pretrained(directory).model_type == Architecture.WHISPER:
        model_class = transformers.AutoModelForSpeechSeq2Seq
    else:
        model_class = transformers.AutoModelForSeq2SeqLM
    return model_class.from_pretrained(directory, dtype=dtype)


@torch.no_grad()
def build_transformer(hf_model: Any, config: ModelConfig) -> EncoderDecoder:
    """Return an encoder and a decoder with the weights of `hf_model`, in evaluation mode."""
    if config.architecture is Architecture.T5:
        components = _build_t5_components(hf_model)
    else:
        components = _build_bart_components(hf_model, config.architecture)
    components.lm_head.bias[config.suppressed_token_ids] = MASK_VALUE
    heads_by_layer = []
    for layer_index in range(config.decoder_layer_count):
        heads = [head for layer, head in config.alignment_heads if layer == layer_index]
        heads_by_layer.append(heads)
    encoder = Encoder(components.encoder_stack, components.cross_kv_projections)
    decoder = Decoder(components.decoder_stack, components.lm_head, heads_by_layer)
    return EncoderDecoder(encoder.eval(), decoder.eval())


def _create_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """Return a layer that shares `weight`, with a copy of `bias` or a zero bias."""
    output_size, input_size = weight.shape
    linear = nn.Linear(input_size, output_size, device="meta")
    linear.weight = nn.Parameter(weight)
    linear.bias = nn.Parameter(weight.new_zeros(output_size) if bias is None else bias.clone())
    return linear


def _fuse_projections(projections: Sequence[nn.Linear], query_scale: float = 1.0) -> nn.Linear:
    """Fuse several projections of one input into a single matrix product.

    The output of the first projection is multiplied by `query_scale`.
    """
    layers_with_bias = [
        _create_linear(projection.weight, projection.bias) for projection in projections
    ]
    fused_layer = _create_linear(
        torch.cat([layer.weight for layer in layers_with_bias]),
        torch.cat([layer.bias for layer in layers_with_bias]),
    )
    query_size = projections[0].out_features
    fused_layer.weight[:query_size] *= query_scale
    fused_layer.bias[:query_size] *= query_scale
    return fused_layer


def _build_bart_components(hf_model: Any, architecture: Architecture) -> TransformerComponents:
    """Convert Whisper, Marian or M2M-100, which differ in their inputs and in norm placement."""
    cross_kv_projections = []
    for hf_layer in hf_model.model.decoder.layers:
        cross_kv_projections += [hf_layer.encoder_attn.k_proj, hf_layer.encoder_attn.v_proj]
    logits_bias = hf_model.final_logits_bias[0] if architecture is Architecture.MARIAN else None
    return TransformerComponents(
        encoder_stack=_build_bart_stack(hf_model.model.encoder, hf_model.config, architecture),
        decoder_stack=_build_bart_stack(hf_model.model.decoder, hf_model.config, architecture),
        cross_kv_projections=cross_kv_projections,
        lm_head=_create_linear(hf_model.get_output_embeddings().weight, logits_bias),
    )


def _build_bart_stack(
    hf_stack: Any, hf_config: Any, architecture: Architecture
) -> TransformerStack:
    """Convert the encoder or the decoder of Whisper, Marian or M2M-100."""
    frontend: nn.Module
    if hasattr(hf_stack, "conv1"):
        frontend = ConvolutionalFrontend(
            _convert_conv_to_linear(hf_stack.conv1), _convert_conv_to_linear(hf_stack.conv2)
        )
    else:
        is_scaled = architecture is not Architecture.WHISPER and hf_config.scale_embedding
        scale = hf_config.d_model**0.5 if is_scaled else 1.0
        frontend = TokenEmbedding(nn.Embedding.from_pretrained(hf_stack.embed_tokens.weight), scale)

    hf_positions = hf_stack.embed_positions
    if architecture is Architecture.M2M_100:
        # M2M-100's first position is the padding token's ID plus one.
        position_embeddings = hf_positions.weights[hf_positions.padding_idx + 1 :]
    else:
        position_embeddings = hf_positions.weight

    norm_first = architecture is not Architecture.MARIAN
    layers = [_build_bart_layer(hf_layer, norm_first=norm_first) for hf_layer in hf_stack.layers]
    final_norm = hf_stack.layer_norm if norm_first else nn.Identity()
    return TransformerStack(frontend, position_embeddings.detach(), layers, final_norm)


def _convert_conv_to_linear(convolution: nn.Conv1d) -> nn.Linear:
    """Return the equivalent linear layer over the concatenated frames of one kernel window."""
    return _create_linear(convolution.weight.mT.flatten(1), convolution.bias)


def _build_bart_layer(hf_layer: Any, *, norm_first: bool) -> TransformerLayer:
    hf_self_attn = hf_layer.self_attn
    query_scale = hf_self_attn.head_dim**-0.5
    qkv_projections = [hf_self_attn.q_proj, hf_self_attn.k_proj, hf_self_attn.v_proj]
    self_attn = Sublayer(
        hf_layer.self_attn_layer_norm,
        _fuse_projections(qkv_projections, query_scale),
        hf_self_attn.out_proj,
        norm_first=norm_first,
    )
    cross_attn = None
    if hasattr(hf_layer, "encoder_attn"):
        hf_cross_attn = hf_layer.encoder_attn
        cross_query_scale = hf_cross_attn.head_dim**-0.5
        cross_attn = Sublayer(
            hf_layer.encoder_attn_layer_norm,
            _fuse_projections([hf_cross_attn.q_proj], cross_query_scale),
            hf_cross_attn.out_proj,
            norm_first=norm_first,
        )
    mlp = Sublayer(hf_layer.final_layer_norm, hf_layer.fc1, hf_layer.fc2, norm_first=norm_first)
    head_count = hf_self_attn.num_heads
    return TransformerLayer(head_count, self_attn, cross_attn, mlp, hf_layer.activation_fn)


def _build_t5_components(hf_model: Any) -> TransformerComponents:
    hf_config = hf_model.config
    cross_kv_projections = []
    for hf_block in hf_model.decoder.block:
        hf_cross_attn = hf_block.layer[1].EncDecAttention
        cross_kv_projections += [hf_cross_attn.k, hf_cross_attn.v]
    output_scale = hf_config.d_model**-0.5 if hf_config.scale_decoder_outputs else 1.0
    return TransformerComponents(
        encoder_stack=_build_t5_stack(hf_model.encoder, hf_config),
        decoder_stack=_build_t5_stack(hf_model.decoder, hf_config),
        cross_kv_projections=cross_kv_projections,
        lm_head=_create_linear(hf_model.lm_head.weight * output_scale, None),
    )


def _build_t5_stack(hf_stack: Any, hf_config: Any) -> TransformerStack:
    # All layers share the first layer's position bias. Its values for one query in the middle of
    # the keys cover every distance.
    max_distance = hf_config.relative_attention_max_distance
    first_attention = hf_stack.block[0].layer[0].SelfAttention
    key_count = 2 * max_distance + 1
    bias = first_attention.compute_bias(1, key_count, past_seen_tokens=max_distance)
    # [batch, head, query, key] to [distance, head]
    bias_table = bias[0, :, 0].T.contiguous()
    return TransformerStack(
        TokenEmbedding(hf_stack.embed_tokens, scale=1.0),
        RelativePositionBias(bias_table),
        [_build_t5_layer(hf_block, hf_config) for hf_block in hf_stack.block],
        hf_stack.final_layer_norm,
    )


def _build_t5_layer(hf_block: Any, hf_config: Any) -> TransformerLayer:
    self_attn_layer = hf_block.layer[0]
    hf_self_attn = self_attn_layer.SelfAttention
    qkv_projection = _fuse_projections([hf_self_attn.q, hf_self_attn.k, hf_self_attn.v])
    self_attn = Sublayer(
        self_attn_layer.layer_norm, qkv_projection, hf_self_attn.o, norm_first=True
    )

    cross_attn = None
    if hf_block.is_decoder:
        cross_attn_layer = hf_block.layer[1]
        hf_cross_attn = cross_attn_layer.EncDecAttention
        cross_attn = Sublayer(
            cross_attn_layer.layer_norm, hf_cross_attn.q, hf_cross_attn.o, norm_first=True
        )

    mlp_layer = hf_block.layer[-1]
    hf_mlp = mlp_layer.DenseReluDense
    if hf_config.is_gated_act:
        up_projection = _fuse_projections([hf_mlp.wi_0, hf_mlp.wi_1])
        activation = _create_gated_activation(hf_mlp.act)
    else:
        up_projection = hf_mlp.wi
        activation = hf_mlp.act
    mlp = Sublayer(mlp_layer.layer_norm, up_projection, hf_mlp.wo, norm_first=True)
    return TransformerLayer(hf_config.num_heads, self_attn, cross_attn, mlp, activation)


def _create_gated_activation(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Return a gated linear unit over the concatenated gate and value projections."""

    def apply_gate(hidden_states: Tensor) -> Tensor:
        gate, value = hidden_states.chunk(2, -1)
        return activation(gate) * value

    return apply_gate

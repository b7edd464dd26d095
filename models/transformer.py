"""The encoder-decoder forward pass shared by Whisper, Marian, M2M-100 and T5.

It runs directly on CUDA, and is exported to ONNX for the CPU. Tensors are time-major,
`[time, batch, width]`, so that a prefix of a KV cache is one contiguous block.
A KV cache is a flat list of keys and values by layer: `[k0, v0, k1, v1, ...]`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from surtitle.models.row_layout import PackedRowLayout, RowLayout
from surtitle.models.runtime.base import MASK_VALUE, TOP_K


class AttentionOutput(NamedTuple):
    """Hidden states after attention, with the attention weights."""

    hidden_states: Tensor
    weights: Tensor | None
    """`[batch, head, query, key]`. May be None unless `need_weights` was set."""


class SelfAttentionOutput(NamedTuple):
    """Hidden states after self-attention, with the key and value of the new positions."""

    hidden_states: Tensor
    new_kv: list[Tensor]


class DecoderPredictions(NamedTuple):
    """The fields of `DecoderOutput` as `[scored, batch, ...]` tensors."""

    top_token_ids: Tensor
    top_logprobs: Tensor
    probe_logprobs: Tensor
    next_token_logprobs: Tensor
    cross_attention: Tensor
    """Includes the positions that are not scored."""


def compute_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_bias: Tensor,
    head_count: int,
    *,
    need_weights: bool = False,
) -> AttentionOutput:
    """Return the multi-head attention output, and its weights if `need_weights` is set.

    `query` must already be scaled.
    """
    query = query.unflatten(2, (head_count, -1))
    key = key.unflatten(2, (head_count, -1))
    value = value.unflatten(2, (head_count, -1))
    # [time, batch, head, width] to [batch, head, time, width]
    query = query.permute(1, 2, 0, 3)
    value = value.permute(1, 2, 0, 3)
    weights = None
    if need_weights or torch.compiler.is_exporting():
        scores = query @ key.permute(1, 2, 3, 0) + attention_bias
        weights = scores.softmax(-1)
        output = weights @ value
    else:
        key = key.permute(1, 2, 0, 3)
        output = functional.scaled_dot_product_attention(
            query, key, value, attention_bias, scale=1.0
        )
    return AttentionOutput(output.permute(2, 0, 1, 3).flatten(2), weights)


def _get_layer_kv(kv_cache: Sequence[Tensor], layer_index: int) -> Sequence[Tensor]:
    """Return the key and the value of one layer."""
    return kv_cache[2 * layer_index : 2 * layer_index + 2]


class Sublayer(nn.Module):
    """The projections, normalization and residual connection around attention or an activation.

    `norm_first` selects pre-norm or post-norm.
    """

    def __init__(
        self, norm: nn.Module, in_proj: nn.Module, out_proj: nn.Module, *, norm_first: bool
    ) -> None:
        super().__init__()
        self.pre_norm: nn.Module = norm if norm_first else nn.Identity()
        self.post_norm: nn.Module = nn.Identity() if norm_first else norm
        self.in_proj = in_proj
        self.out_proj = out_proj

    def project_input(self, hidden_states: Tensor) -> Tensor:
        """Return the input of the residual branch."""
        projected: Tensor = self.in_proj(self.pre_norm(hidden_states))
        return projected

    def add_residual(self, hidden_states: Tensor, branch_output: Tensor) -> Tensor:
        """Return `hidden_states` plus the projection of `branch_output`."""
        output: Tensor = self.post_norm(hidden_states + self.out_proj(branch_output))
        return output


class TransformerLayer(nn.Module):
    """One layer of an encoder or a decoder. `cross_attn` is None in an encoder."""

    def __init__(
        self,
        head_count: int,
        self_attn: Sublayer,
        cross_attn: Sublayer | None,
        mlp: Sublayer,
        activation: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.self_attn = self_attn
        self.cross_attn = cross_attn
        self.mlp = mlp
        self.activation = activation

    def apply_self_attention(
        self,
        hidden_states: Tensor,
        past_kv: Sequence[Tensor],
        attention_bias: Tensor,
        layout: RowLayout,
    ) -> SelfAttentionOutput:
        """Return the new hidden states, and the key and value of the new positions."""
        past_key, past_value = past_kv
        projections = self.self_attn.project_input(hidden_states)
        query, key, value = layout.unpack(projections).chunk(3, -1)
        all_keys = torch.cat([past_key, key])
        all_values = torch.cat([past_value, value])
        attention = compute_attention(query, all_keys, all_values, attention_bias, self.head_count)
        branch_output = layout.pack(attention.hidden_states)
        hidden_states = self.self_attn.add_residual(hidden_states, branch_output)
        _, *new_kv = projections.chunk(3, -1)
        return SelfAttentionOutput(hidden_states, new_kv)

    def apply_cross_attention(
        self,
        hidden_states: Tensor,
        encoder_kv: Sequence[Tensor],
        attention_bias: Tensor,
        layout: RowLayout,
        *,
        need_weights: bool,
    ) -> AttentionOutput:
        """Return the new hidden states, and the attention weights if `need_weights` is set."""
        assert self.cross_attn is not None
        key, value = encoder_kv
        query = layout.unpack(self.cross_attn.project_input(hidden_states))
        attention = compute_attention(
            query, key, value, attention_bias, self.head_count, need_weights=need_weights
        )
        branch_output = layout.pack(attention.hidden_states)
        hidden_states = self.cross_attn.add_residual(hidden_states, branch_output)
        return AttentionOutput(hidden_states, attention.weights)

    def apply_mlp(self, hidden_states: Tensor) -> Tensor:
        """Return the hidden states after the feed-forward sublayer."""
        output = self.activation(self.mlp.project_input(hidden_states))
        return self.mlp.add_residual(hidden_states, output)


class RelativePositionBias(nn.Module):
    """T5's attention bias, from a `[distance, head]` table that is centered on distance 0."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Buffer(table)

    @override
    def forward(self, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        """Return the `[batch, head, query, key]` bias for `[time, batch]` positions."""
        max_distance = self.table.shape[0] // 2
        distances = key_positions.T[:, None, :] - query_positions.T[:, :, None]
        table_indices = distances.clamp(-max_distance, max_distance) + max_distance
        return self.table[table_indices].permute(0, 3, 1, 2)


class TokenEmbedding(nn.Module):
    """An embedding table whose output is multiplied by `scale`."""

    def __init__(self, table: nn.Module, scale: float) -> None:
        super().__init__()
        self.table = table
        self.scale = scale

    @override
    def forward(self, token_ids: Tensor) -> Tensor:
        """Return `[time, batch, width]` embeddings for `[time, batch]` token ids."""
        embeddings: Tensor = self.table(token_ids) * self.scale
        return embeddings


class ConvolutionalFrontend(nn.Module):
    """Whisper's two convolutions of width 3, as linear layers over concatenated frames.

    There is no padding: output frame `i` is computed from mel frames `2i` to `2i + 4`.
    """

    def __init__(self, conv1: nn.Module, conv2: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1
        self.conv2 = conv2

    @override
    def forward(self, mel: Tensor) -> Tensor:
        """Map `[time, batch, mel bin]` features to `[frame, batch, width]`, with stride 2."""
        conv1_input = torch.cat([mel[:-2], mel[1:-1], mel[2:]], -1)
        hidden_states = functional.gelu(self.conv1(conv1_input))
        # The second convolution has stride 2. Repeating the last frame makes the length even.
        pairs = torch.cat([hidden_states, hidden_states[-1:]]).unflatten(0, (-1, 2))
        conv2_input = torch.cat([pairs[:-1, 0], pairs[:-1, 1], pairs[1:, 0]], -1)
        return functional.gelu(self.conv2(conv2_input))


class TransformerStack(nn.Module):
    """The modules that an encoder and a decoder have in common.

    `position_encoding` is a table of absolute position embeddings, or T5's relative bias.
    """

    def __init__(
        self,
        frontend: nn.Module,
        position_encoding: Tensor | RelativePositionBias,
        layers: Sequence[TransformerLayer],
        final_norm: nn.Module,
    ) -> None:
        super().__init__()
        self.frontend = frontend
        self.final_norm = final_norm
        self.relative_position_bias: RelativePositionBias | None
        self.position_embeddings: Tensor | None
        if isinstance(position_encoding, RelativePositionBias):
            self.relative_position_bias = position_encoding
            self.position_embeddings = None
        else:
            self.relative_position_bias = None
            self.position_embeddings = nn.Buffer(position_encoding)
        # `ModuleList` registers the layers' parameters; the plain list keeps their static type.
        self.layer_modules = nn.ModuleList(layers)
        self.layers = list(layers)

    def add_position_embeddings(self, hidden_states: Tensor, positions: Tensor) -> Tensor:
        """Return `hidden_states` plus the absolute position embeddings, if the model has them."""
        if self.position_embeddings is None:
            return hidden_states
        return hidden_states + functional.embedding(positions, self.position_embeddings)

    def add_position_bias(
        self, attention_bias: Tensor, query_positions: Tensor, key_positions: Tensor
    ) -> Tensor:
        """Return `attention_bias` plus the relative position bias, if the model has one."""
        if self.relative_position_bias is None:
            return attention_bias
        position_bias: Tensor = self.relative_position_bias(query_positions, key_positions)
        return attention_bias + position_bias


class Encoder(nn.Module):
    """An encoder that also computes the decoder's cross-attention keys and values."""

    def __init__(self, stack: TransformerStack, cross_kv_projections: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stack = stack
        self.cross_kv_projections = nn.ModuleList(cross_kv_projections)

    @override
    def forward(
        self, inputs: Tensor, positions: Tensor, attention_bias: Tensor, past_kv: list[Tensor]
    ) -> list[Tensor]:
        """Encode the frames at `positions`, which also attend to the cached frames in `past_kv`.

        `inputs` starts at the lowest position, and its last frame serves all later positions.
        `attention_bias` is added to the score of each key; its shape is `[batch, past + new]`.
        Returns the new frames' self-attention KV cache, followed by their cross-attention KV cache.
        """
        frames = self.stack.frontend(inputs)
        frame_indices = (positions - positions.amin(0)).clamp(max=frames.shape[0] - 1)
        batch_indices = torch.arange(frame_indices.shape[1], device=frame_indices.device)
        hidden_states = frames[frame_indices, batch_indices]
        hidden_states = self.stack.add_position_embeddings(hidden_states, positions)
        # Only T5 uses the key positions, and its keys are always consecutive.
        key_positions = torch.arange(attention_bias.shape[1], device=attention_bias.device)[:, None]
        attention_bias = self.stack.add_position_bias(
            attention_bias[:, None, None], positions, key_positions
        )
        new_kv = []
        for layer_index, layer in enumerate(self.stack.layers):
            hidden_states, layer_kv = layer.apply_self_attention(
                hidden_states, _get_layer_kv(past_kv, layer_index), attention_bias, RowLayout()
            )
            hidden_states = layer.apply_mlp(hidden_states)
            new_kv += layer_kv
        hidden_states = self.stack.final_norm(hidden_states)
        return new_kv + [projection(hidden_states) for projection in self.cross_kv_projections]


class Decoder(nn.Module):
    """A decoder that reduces its logits and attention to the fields of `DecoderOutput`."""

    def __init__(
        self,
        stack: TransformerStack,
        lm_head: nn.Module,
        alignment_heads_by_layer: Sequence[Sequence[int]],
    ) -> None:
        super().__init__()
        self.stack = stack
        self.lm_head = lm_head
        self.alignment_heads_by_layer = [list(heads) for heads in alignment_heads_by_layer]

    @override
    def forward(
        self,
        token_ids: Tensor,
        scored_indices: Tensor,
        probe_token_ids: Tensor,
        positions: Tensor,
        past_positions: Tensor,
        cross_attention_bias: Tensor,
        past_kv: list[Tensor],
        encoder_kv: list[Tensor],
    ) -> list[Tensor]:
        """Process `token_ids`, and predict the next token at each of `scored_indices`.

        A token attends to the keys whose position is not greater than its own.
        In ONNX, `token_ids` is packed, and the arguments from `positions` on are per-row.
        Returns the fields of `DecoderPredictions`, followed by the new tokens' stacked KV cache.
        """
        layout = RowLayout()
        if torch.compiler.is_exporting():
            layout = PackedRowLayout(token_ids.shape[0], row_length=positions.shape[0])
        hidden_states = self.stack.frontend(token_ids)
        hidden_states = self.stack.add_position_embeddings(hidden_states, layout.pack(positions))
        key_positions = torch.cat([past_positions, positions])
        is_future_key = key_positions.T[:, None, None, :] > positions.T[:, None, :, None]
        causal_bias = torch.where(is_future_key, MASK_VALUE, 0.0).to(hidden_states.dtype)
        attention_bias = self.stack.add_position_bias(causal_bias, positions, key_positions)
        cross_attention_bias = cross_attention_bias[:, None, None]

        new_kv = []
        alignment_weights = []
        for layer_index, layer in enumerate(self.stack.layers):
            hidden_states, layer_kv = layer.apply_self_attention(
                hidden_states, _get_layer_kv(past_kv, layer_index), attention_bias, layout
            )
            new_kv += layer_kv
            alignment_heads = self.alignment_heads_by_layer[layer_index]
            hidden_states, weights = layer.apply_cross_attention(
                hidden_states,
                _get_layer_kv(encoder_kv, layer_index),
                cross_attention_bias,
                layout,
                need_weights=bool(alignment_heads),
            )
            if weights is not None:
                alignment_weights += [weights[:, head] for head in alignment_heads]
            hidden_states = layer.apply_mlp(hidden_states)

        hidden_states = self.stack.final_norm(hidden_states.index_select(0, scored_indices))
        logits = self.lm_head(hidden_states).float()
        logprobs = logits.log_softmax(-1)
        top_logprobs, top_token_ids = logprobs.topk(TOP_K)
        attention_by_head = torch.stack(alignment_weights).float()
        # [head, batch, time, frame] to [time, batch, frame]
        cross_attention = attention_by_head.mean(0).transpose(0, 1)
        # The last position has no next token; the rotation gives it an arbitrary one.
        next_token_ids = torch.cat([token_ids[1:], token_ids[:1]]).index_select(0, scored_indices)
        predictions = DecoderPredictions(
            top_token_ids=top_token_ids,
            top_logprobs=top_logprobs,
            probe_logprobs=logprobs.index_select(2, probe_token_ids),
            next_token_logprobs=logprobs.gather(2, next_token_ids[:, :, None])[:, :, 0],
            cross_attention=cross_attention,
        )
        return [*predictions, torch.stack(new_kv)]

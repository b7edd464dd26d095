"""The forward pass of Parakeet TDT: a FastConformer encoder and a token-and-duration transducer.

It runs directly on CUDA, and is exported to ONNX for the CPU. `layout.py` describes the packed
rows. A layer's cache is `[3, head, frame, head width]`: keys, values and convolution inputs.
"""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from surtitle.models.runtime.base import TOP_K


class Subsampling(nn.Module):
    """Strided convolutions that reduce eight mel frames to one encoder frame."""

    def __init__(self, convolutions: nn.Sequential, projection: nn.Module) -> None:
        super().__init__()
        self.convolutions = convolutions
        self.projection = projection

    @override
    def forward(self, features: Tensor, subsampled_rows: Tensor) -> Tensor:
        """Map `[stream, mel frame, mel bin]` features to `[packed row, width]`.

        The stream axis is optional. No frame reads the mel frames after its own.
        """
        images = self.convolutions(features.reshape(-1, 1, *features.shape[-2:]))
        # [stream, channel, frame, frequency] to [stream * frame, channel * frequency]
        frames = images.transpose(1, 2).flatten(2).flatten(0, 1)
        hidden_states: Tensor = self.projection(frames.index_select(0, subsampled_rows))
        return hidden_states


class RelativeAttention(nn.Module):
    """Self-attention with relative positions (Transformer-XL), over cached and new frames."""

    def __init__(
        self,
        norm: nn.Module,
        qkv_proj: nn.Module,
        out_proj: nn.Module,
        position_bias: Tensor,
        relative_keys: Tensor,
    ) -> None:
        """`qkv_proj` returns scaled queries that include the content bias.

        `position_bias` is `[head, 1, head width]`, and replaces that bias in the position term.
        `relative_keys` is `[head, distance, head width]`, in descending order of distance.
        """
        super().__init__()
        self.norm = norm
        self.qkv_proj = qkv_proj
        self.out_proj = out_proj
        self.position_bias = nn.Buffer(position_bias)
        self.relative_keys = nn.Buffer(relative_keys)

    @override
    def forward(
        self,
        hidden_states: Tensor,
        past_keys: Tensor,
        past_values: Tensor,
        padded_rows: Tensor,
        packed_rows: Tensor,
        attention_bias: Tensor,
        distance_rows: Tensor,
        distance_indices: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the packed output, and the new keys and values as `[packed row, 2 * width]`."""
        _, head_count, past_count, head_width = past_keys.shape
        projected = self.qkv_proj(self.norm(hidden_states))
        padded = functional.embedding(padded_rows, projected)
        # [stream, query, 3 * width] to 3 x [stream, head, query, head width]
        heads = padded.unflatten(2, (3 * head_count, head_width)).transpose(1, 2)
        queries, keys, values = heads.split(head_count, dim=1)

        # Concatenating the scores, and not the keys, avoids a copy of the cache.
        scores = torch.cat([queries @ past_keys.mT, queries @ keys.mT], dim=-1)
        relative_keys = self.relative_keys.index_select(1, distance_rows)
        position_scores = (queries + self.position_bias) @ relative_keys.mT
        scores = scores + position_scores.gather(3, distance_indices.expand_as(scores))
        weights = (scores + attention_bias).softmax(-1)
        output = weights[..., :past_count] @ past_values + weights[..., past_count:] @ values

        output = output.transpose(1, 2).reshape(-1, head_count * head_width)
        output = self.out_proj(output.index_select(0, packed_rows))
        return output, projected[:, head_count * head_width :]


class ConvolutionModule(nn.Module):
    """The Conformer's gated depthwise convolution, with its batch normalization folded in."""

    def __init__(
        self, norm: nn.Module, in_proj: nn.Module, kernel: Tensor, bias: Tensor, out_proj: nn.Module
    ) -> None:
        """`kernel` is `[tap, width]`."""
        super().__init__()
        self.norm = norm
        self.in_proj = in_proj
        self.kernel = nn.Buffer(kernel)
        self.bias = nn.Buffer(bias)
        self.out_proj = out_proj

    @override
    def forward(
        self, hidden_states: Tensor, past_inputs: Tensor, convolution_rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the packed output, and the depthwise convolution's new inputs."""
        new_inputs = functional.glu(self.in_proj(self.norm(hidden_states)))
        past_rows = past_inputs.transpose(1, 2).reshape(-1, new_inputs.shape[1])
        rows = torch.cat([past_rows, new_inputs, torch.zeros_like(new_inputs[:1])])
        taps = functional.embedding(convolution_rows, rows)
        output = (taps * self.kernel).sum(1) + self.bias
        return self.out_proj(functional.silu(output)), new_inputs


class ConformerLayer(nn.Module):
    """One encoder layer. The feed-forward modules include their residual weight of one half."""

    def __init__(
        self,
        feed_forward1: nn.Module,
        attention: RelativeAttention,
        convolution: ConvolutionModule,
        feed_forward2: nn.Module,
        norm: nn.Module,
    ) -> None:
        super().__init__()
        self.feed_forward1 = feed_forward1
        self.attention = attention
        self.convolution = convolution
        self.feed_forward2 = feed_forward2
        self.norm = norm

    @override
    def forward(
        self,
        hidden_states: Tensor,
        past_keys: Tensor,
        past_values: Tensor,
        past_convolution_inputs: Tensor,
        padded_rows: Tensor,
        packed_rows: Tensor,
        attention_bias: Tensor,
        distance_rows: Tensor,
        distance_indices: Tensor,
        convolution_rows: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the new hidden states, and each row's `[3 * width]` entry for the cache.

        The `past_` tensors are `[stream, head, frame, head width]`. The arguments after them are
        the fields of `LayerLayout`.
        """
        hidden_states = hidden_states + self.feed_forward1(hidden_states)
        attention_output, new_kv = self.attention(
            hidden_states,
            past_keys,
            past_values,
            padded_rows,
            packed_rows,
            attention_bias,
            distance_rows,
            distance_indices,
        )
        hidden_states = hidden_states + attention_output
        convolution_output, convolution_inputs = self.convolution(
            hidden_states, past_convolution_inputs, convolution_rows
        )
        hidden_states = hidden_states + convolution_output
        hidden_states = hidden_states + self.feed_forward2(hidden_states)
        return self.norm(hidden_states), torch.cat([new_kv, convolution_inputs], dim=1)


class TransducerStep(nn.Module):
    """One step of the predictor, an LSTM over the tokens, and of the joint network."""

    def __init__(
        self,
        embedding: nn.Module,
        input_projections: Sequence[nn.Module],
        state_projections: Sequence[nn.Module],
        predictor_proj: nn.Module,
        encoder_proj: nn.Module,
        head: nn.Module,
        vocabulary_size: int,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.input_projections = nn.ModuleList(input_projections)
        self.state_projections = nn.ModuleList(state_projections)
        self.predictor_proj = predictor_proj
        self.encoder_proj = encoder_proj
        self.head = head
        self.vocabulary_size = vocabulary_size

    @override
    def forward(
        self, frames: Tensor, token_ids: Tensor, states: Tensor, probe_token_ids: Tensor
    ) -> tuple[Tensor, ...]:
        """Predict, for each row, what follows `token_ids` at the encoder's output `frames`.

        `states` are the LSTM's states before `token_ids`. Returns the fields of `StepOutput`.
        """
        hidden_states = self.embedding(token_ids)
        state_parts = states.chunk(2 * len(self.input_projections), dim=1)
        next_state_parts = []
        for index, input_projection in enumerate(self.input_projections):
            previous_hidden, cell = state_parts[2 * index : 2 * index + 2]
            gates = input_projection(hidden_states) + self.state_projections[index](previous_hidden)
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            hidden_states = output_gate.sigmoid() * cell.tanh()
            next_state_parts += [hidden_states, cell]

        joint_input = self.encoder_proj(frames) + self.predictor_proj(hidden_states)
        logits = self.head(joint_input.relu()).float()
        logprobs = logits[:, : self.vocabulary_size].log_softmax(-1)
        top_logprobs, top_token_ids = logprobs.topk(TOP_K)
        return (
            top_token_ids,
            top_logprobs,
            logprobs.gather(1, probe_token_ids),
            logits[:, self.vocabulary_size :].log_softmax(-1),
            torch.cat(next_state_parts, dim=1),
        )

"""The interface between decoding algorithms and the backend that runs the transformer.

A decoding algorithm is a generator: it yields a `DecoderRequest` and is sent the decoder's
outputs. `run_decoding_tasks` advances several generators in lockstep, so that the algorithms are
batched without containing any batching logic.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.sequences import count_common_prefix

# The additive mask for attention scores and logits: zero after a softmax, and finite in fp16.
MASK_VALUE = -1e4
# The number of candidate tokens that the decoder returns for each scored position.
TOP_K = 8


@dataclass
class KVCacheState:
    """The KV cache that a runtime keeps between passes over a growing input."""

    frame_count: int = 0
    """The number of leading encoder frames that the next pass reads from the cache."""
    token_ids: list[int] = field(default_factory=list)
    """The leading decoder tokens that the next pass can read from the cache."""
    buffers: Any = None
    """The runtime's storage for the keys and values."""


@dataclass(frozen=True)
class EncoderInput:
    """The arguments of `Encoder.forward` for one batch row.

    `inputs` and `positions` exclude the frames in `cache_state`; `attention_bias` includes them.
    A runtime may skip the leading frames whose bias is `MASK_VALUE`. They must stay masked while
    they are cached, and none of them may have the lowest of `positions`.
    """

    inputs: FloatArray | IntArray
    positions: IntArray
    attention_bias: FloatArray
    cache_state: KVCacheState


class DecoderRequest(NamedTuple):
    """A request for the next-token distribution at the last `scored_count` of `token_ids`."""

    token_ids: list[int]
    scored_count: int


class DecoderOutput(NamedTuple):
    """The decoder's prediction for the token after one position."""

    top_token_ids: list[int]
    """The `TOP_K` most probable tokens, in descending order."""
    top_logprobs: list[float]
    probe_logprobs: FloatArray
    """The log probabilities of the runtime's probe tokens, whatever their rank."""
    cross_attention: FloatArray
    """The mean attention of the alignment heads over the encoder's frames."""
    next_token_logprob: float = 0.0
    """The log probability of the request's next token. Undefined at the last position."""


class EncodedBatch(Protocol):
    """The encoder's output for a batch of inputs, with the decoder's KV cache for each row."""

    def run_decoder(self, requests: dict[int, DecoderRequest]) -> dict[int, list[DecoderOutput]]:
        """Run one decoder forward pass for `requests`, which are keyed by batch row.

        The prefix that a request shares with its row's previous request is read from the cache.
        """


class Runtime(Protocol):
    """A backend that runs one encoder-decoder model."""

    max_batch_size: int
    supports_prefix_caching: bool
    """Whether the runtime reuses `EncoderInput.cache_state` across passes."""

    def run_encoder(self, encoder_inputs: Sequence[EncoderInput]) -> EncodedBatch:
        """Run the encoder on at most `max_batch_size` inputs."""


type DecodingGenerator[Result] = Generator[DecoderRequest, list[DecoderOutput], Result]


class DecodingTask[Result](NamedTuple):
    """An input, and the algorithm that decodes it. `generator` must yield at least once."""

    encoder_input: EncoderInput
    generator: DecodingGenerator[Result]


def run_decoding_tasks[Result](
    runtime: Runtime, tasks: Sequence[DecodingTask[Result]]
) -> list[Result]:
    """Run `tasks` in batches of `runtime.max_batch_size`, and return their results in order."""
    results: list[Result] = []
    for start_index in range(0, len(tasks), runtime.max_batch_size):
        end_index = start_index + runtime.max_batch_size
        results += _run_batch(runtime, tasks[start_index:end_index])
    return results


def _run_batch[Result](runtime: Runtime, tasks: Sequence[DecodingTask[Result]]) -> list[Result]:
    """Advance the generators together, with one forward pass for each round of requests."""
    batch = runtime.run_encoder([task.encoder_input for task in tasks])
    requests = {row: next(task.generator) for row, task in enumerate(tasks)}
    results: dict[int, Result] = {}
    while requests:
        for row, outputs in batch.run_decoder(requests).items():
            try:
                requests[row] = tasks[row].generator.send(outputs)
            except StopIteration as stop:
                results[row] = stop.value
                del requests[row]
    return [results[row] for row in range(len(tasks))]


def count_cached_tokens(cached_token_ids: Sequence[int], request: DecoderRequest) -> int:
    """Return how many leading tokens of `request` can be read from the decoder's KV cache.

    The scored positions are always computed, because the cache holds no logits.
    """
    shared_count = count_common_prefix(cached_token_ids, request.token_ids)
    return min(shared_count, len(request.token_ids) - request.scored_count)

"""The interface between Parakeet's decoding and the backend that runs its network."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.parakeet.layout import EncoderCache, EncoderChunk


class StepOutput(NamedTuple):
    """The transducer's predictions, with one row for each input row."""

    top_token_ids: IntArray
    """The `TOP_K` most probable tokens, in descending order."""
    top_logprobs: FloatArray
    probe_logprobs: FloatArray
    duration_logprobs: FloatArray
    next_states: FloatArray
    """The predictor's states after the input tokens."""


class EncodedFrames(Protocol):
    """The encoder's packed output for a batch of chunks. It stays on the device."""

    row_offsets: IntArray
    """The first packed row of each chunk, and the total."""

    def run_step(
        self, rows: IntArray, token_ids: IntArray, states: FloatArray, probe_token_ids: IntArray
    ) -> StepOutput:
        """Run `TransducerStep` on the packed `rows`. `probe_token_ids` is `[row, probe]`."""


class ParakeetRuntime(Protocol):
    """A backend that runs one Parakeet model."""

    max_batch_size: int

    def create_cache(self) -> EncoderCache:
        """Return an empty cache for one stream."""

    def run_encoder(self, chunks: Sequence[EncoderChunk]) -> EncodedFrames:
        """Encode at most `max_batch_size` chunks of different streams, and update their caches."""

"""Greedy speculative decoding: a draft is verified in one forward pass, not regenerated."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from surtitle.models.runtime.base import DecoderOutput, DecoderRequest, DecodingGenerator

# The draft tokens verified in each pass after the first. Up to this length a forward pass is
# memory-bound, so it costs about as much as a pass for one token.
SPECULATION_LENGTH = 6


class DecodingStep(NamedTuple):
    """A selected token, and the decoder output that it was selected from."""

    token_id: int
    output: DecoderOutput

    @property
    def logprob(self) -> float:
        """The log probability of the selected token."""
        rank = self.output.top_token_ids.index(self.token_id)
        return self.output.top_logprobs[rank]


class GenerationResult(NamedTuple):
    """The tokens that `generate_tokens` appended to the prefix."""

    steps: list[DecodingStep]
    final_output: DecoderOutput
    """The output at which generation stopped."""
    accepted_count: int
    """The number of draft tokens that were accepted."""


# Takes the steps so far and the next output. Returns one of its top tokens, or None to stop.
type SelectToken = Callable[[list[DecodingStep], DecoderOutput], int | None]


def generate_tokens(
    prefix: Sequence[int],
    draft: Sequence[int],
    select_token: SelectToken,
    max_positions: int,
    first_output: DecoderOutput | None = None,
) -> DecodingGenerator[GenerationResult]:
    """Extend `prefix` until `select_token` returns None or the length reaches `max_positions`.

    `draft` changes the number of forward passes, and never the result. If `first_output` is given,
    the first token is selected from it instead of from the decoder's output after `prefix`.
    """
    steps: list[DecodingStep] = []
    token_ids = list(prefix)
    remaining_draft = list(draft)
    speculation_length = len(draft)
    accepted_count = 0
    while True:
        free_position_count = max_positions - len(token_ids)
        proposal = remaining_draft[: min(speculation_length, free_position_count)]
        outputs = yield DecoderRequest(token_ids + proposal, scored_count=len(proposal) + 1)
        if first_output is not None and not steps:
            outputs = [first_output, *outputs[1:]]
        for output, proposed_token_id in zip(outputs, [*proposal, None], strict=True):
            token_id = select_token(steps, output) if len(token_ids) < max_positions else None
            if token_id is None:
                return GenerationResult(steps, output, accepted_count)
            steps.append(DecodingStep(token_id, output))
            token_ids.append(token_id)
            remaining_draft = _advance_draft(remaining_draft, token_id)
            if token_id != proposed_token_id:
                break
            accepted_count += 1
        speculation_length = SPECULATION_LENGTH


def _advance_draft(draft: list[int], token_id: int) -> list[int]:
    """Return the part of `draft` after `token_id`, which resynchronizes it after a mismatch.

    If `token_id` is not near the start of `draft`, it counts as a substitution of the first token.
    """
    lookahead = draft[:SPECULATION_LENGTH]
    if token_id in lookahead:
        return draft[lookahead.index(token_id) + 1 :]
    return draft[1:]

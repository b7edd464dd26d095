"""Approximates beam search by decoding alternatives only where the greedy margin was small.

A branch starts with an alternative token and continues greedily until it rejoins the hypothesis.
It replaces the tokens that it spans if its total log probability is higher.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from surtitle.models.config import ModelConfig
from surtitle.models.runtime.base import DecoderOutput, DecodingGenerator
from surtitle.models.speculative_decoding import DecodingStep, generate_tokens
from surtitle.text.words import is_punctuation

# An alternative's log probability must be within this margin of the selected token's.
MAX_LOGPROB_MARGIN = 1.5
MAX_ALTERNATIVES = 2
# A branch has rejoined the hypothesis once this many consecutive tokens match it.
REJOIN_TOKEN_COUNT = 2
MAX_BRANCH_LENGTH = 9
# The number of hypothesis tokens that serve as a branch's draft.
BRANCH_DRAFT_LENGTH = 3


class Branch(NamedTuple):
    """An alternative to the first `replaced_count` steps from the branching point."""

    steps: list[DecodingStep]
    replaced_count: int


def rescore_alternatives(
    config: ModelConfig,
    prefix: Sequence[int],
    steps: list[DecodingStep],
    has_enough_context: Callable[[DecodingStep], bool],
) -> DecodingGenerator[None]:
    """Replace parts of `steps`, in place, with more probable branches.

    Rescoring stops at the first step for which `has_enough_context` returns False.
    """
    index = 0
    while index < len(steps) and has_enough_context(steps[index]):
        for alternative in _find_alternatives(config, steps[index]):
            context_ids = [*prefix, *(step.token_id for step in steps[:index])]
            original_steps = steps[index : index + MAX_BRANCH_LENGTH]
            branch = yield from _decode_branch(config, context_ids, alternative, original_steps)
            if branch is None:
                continue
            replaced_steps = original_steps[: branch.replaced_count]
            if _sum_logprobs(branch.steps) > _sum_logprobs(replaced_steps):
                steps[index : index + branch.replaced_count] = branch.steps
        index += 1


def _sum_logprobs(steps: Sequence[DecodingStep]) -> float:
    return sum(step.logprob for step in steps)


def _find_alternatives(config: ModelConfig, step: DecodingStep) -> list[DecodingStep]:
    """Return the most probable tokens that would change the word at `step`."""
    selected_piece = config.token_bytes[step.token_id]
    if is_punctuation(selected_piece):
        return []
    min_logprob = step.logprob - MAX_LOGPROB_MARGIN
    output = step.output
    alternatives = []
    for token_id, logprob in zip(output.top_token_ids, output.top_logprobs, strict=True):
        piece = config.token_bytes[token_id]
        if logprob > min_logprob and _is_lexical_alternative(piece, selected_piece):
            alternatives.append(DecodingStep(token_id, output))
    return alternatives[:MAX_ALTERNATIVES]


def _is_lexical_alternative(piece: bytes, selected_piece: bytes) -> bool:
    """Return whether `piece` is different text, not a change of case, spacing or punctuation."""
    if not piece or piece.lower() == selected_piece.lower():
        return False
    has_same_spacing = piece[:1].isspace() == selected_piece[:1].isspace()
    return has_same_spacing and not is_punctuation(piece)


def _decode_branch(
    config: ModelConfig,
    context_ids: list[int],
    first_step: DecodingStep,
    original_steps: Sequence[DecodingStep],
) -> DecodingGenerator[Branch | None]:
    """Decode greedily from `first_step` until the tokens rejoin `original_steps`.

    Returns None if the branch ends, reaches its maximum length, or becomes less probable than all
    of `original_steps` before it rejoins.
    """
    if len(original_steps) <= 1 or len(context_ids) + MAX_BRANCH_LENGTH >= config.max_positions:
        return None
    original_ids = [step.token_id for step in original_steps]
    min_logprob = _sum_logprobs(original_steps)
    branch_steps = [first_step]
    replaced_count: int | None = None

    def select_token(_steps: list[DecodingStep], output: DecoderOutput) -> int | None:
        nonlocal replaced_count
        token_id = output.top_token_ids[0]
        branch_steps.append(DecodingStep(token_id, output))
        continuation_ids = [step.token_id for step in branch_steps[1:]]
        replaced_count = _find_rejoin_index(original_ids, continuation_ids[-REJOIN_TOKEN_COUNT:])
        if replaced_count is not None:
            return None
        if _sum_logprobs(branch_steps) < min_logprob or len(branch_steps) >= MAX_BRANCH_LENGTH:
            return None
        is_special_token = not config.token_bytes[token_id]
        return None if is_special_token else token_id

    draft = original_ids[1 : 1 + BRANCH_DRAFT_LENGTH]
    branch_prefix = [*context_ids, first_step.token_id]
    yield from generate_tokens(branch_prefix, draft, select_token, config.max_positions)
    if replaced_count is None:
        return None
    return Branch(branch_steps, replaced_count)


def _find_rejoin_index(original_ids: list[int], suffix_ids: list[int]) -> int | None:
    """Return the end index of the first match of `suffix_ids` in `original_ids[1:]`, if any.

    A suffix shorter than `REJOIN_TOKEN_COUNT` matches only at the end of `original_ids`.
    """
    is_full_suffix = len(suffix_ids) == REJOIN_TOKEN_COUNT
    for end_index in range(len(suffix_ids) + 1, len(original_ids) + 1):
        if not is_full_suffix and end_index != len(original_ids):
            continue
        if original_ids[end_index - len(suffix_ids) : end_index] == suffix_ids:
            return end_index
    return None

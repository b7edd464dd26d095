"""The forward algorithm over the lattice of a token-and-duration transducer (TDT).

A node is a frame and a count of emitted tokens. The predictor's state depends only on the tokens,
so one step of the network evaluates all frames for one token, for a batch of sequences in lockstep.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.decoding import DecoderState, DecodingInput
from surtitle.models.parakeet.runtime import EncodedFrames, StepOutput

# Leading frames are pruned if their log probability is this far below the best frame's.
BEAM_WIDTH = 12.0


class ScoringInput(NamedTuple):
    """A token sequence, and the frames that it must account for."""

    decoding_input: DecodingInput
    token_ids: Sequence[int]
    min_logprob: float = -math.inf
    """Scoring stops as soon as the result must be lower."""


class _Lattice:
    """The forward variables of one `ScoringInput`, for the current count of emitted tokens."""

    def __init__(self, config: ParakeetConfig, scoring_input: ScoringInput) -> None:
        decoding_input = scoring_input.decoding_input
        self.state = decoding_input.state
        """Its `frame` is the first frame that has not been pruned."""
        self.is_finished = False
        self.logprob = -math.inf
        self._input = scoring_input
        self._durations = np.array(config.durations)
        self._blank_token_id = config.blank_token_id
        self._token_count = 0
        # One entry for each frame from `state.frame` on, and for those that a duration can reach.
        frame_count = decoding_input.end_frame - self.state.frame
        self._forward_logprobs = np.full(frame_count + self._durations.max(), -np.inf)
        self._forward_logprobs[0] = 0

    @property
    def rows(self) -> range:
        """The packed rows that the next step evaluates."""
        decoding_input = self._input.decoding_input
        row_offset = decoding_input.row_offset
        return range(row_offset + self.state.frame, row_offset + decoding_input.end_frame)

    @property
    def probe_token_ids(self) -> tuple[int, int]:
        """The next token, or the blank after the last token, and the blank."""
        remaining_ids = self._input.token_ids[self._token_count :]
        return remaining_ids[0] if remaining_ids else self._blank_token_id, self._blank_token_id

    def apply_step(self, output: StepOutput) -> None:
        """Emit blanks, and then the next token if there is one. `output` is for `rows`."""
        frame_count = len(self.rows)
        token_logprobs, blank_logprobs = output.probe_logprobs.T
        logprobs = self._forward_logprobs
        # As in greedy decoding, a blank advances by at least one frame.
        blank_durations = np.maximum(self._durations, 1)
        for index in range(frame_count):
            arc_logprobs = logprobs[index] + blank_logprobs[index] + output.duration_logprobs[index]
            np.logaddexp.at(logprobs, index + blank_durations, arc_logprobs)
        if self._token_count == len(self._input.token_ids):
            self.logprob = float(np.logaddexp.reduce(logprobs[frame_count:]))
            self.is_finished = True
            return

        emission_logprobs = logprobs[:frame_count] + token_logprobs
        next_logprobs = np.full_like(logprobs, -np.inf)
        next_indices = np.arange(frame_count)[:, None] + self._durations
        np.logaddexp.at(
            next_logprobs, next_indices, emission_logprobs[:, None] + output.duration_logprobs
        )
        if np.logaddexp.reduce(next_logprobs) < self._input.min_logprob:
            self.is_finished = True
            return
        is_in_beam = next_logprobs >= next_logprobs.max() - BEAM_WIDTH
        pruned_count = min(int(is_in_beam.argmax()), frame_count - 1)
        self._forward_logprobs = next_logprobs[pruned_count:]
        token_id = self._input.token_ids[self._token_count]
        self.state = DecoderState(self.state.frame + pruned_count, token_id, output.next_states[0])
        self._token_count += 1


def score_token_sequences(
    config: ParakeetConfig, encoded: EncodedFrames, inputs: Sequence[ScoringInput]
) -> list[float]:
    """Return the log probability of each input's tokens, summed over their alignments.

    Each input needs at least one frame. A result below its `min_logprob` may be minus infinity.
    """
    lattices = [_Lattice(config, scoring_input) for scoring_input in inputs]
    while active_lattices := [lattice for lattice in lattices if not lattice.is_finished]:
        row_counts = [len(lattice.rows) for lattice in active_lattices]
        token_ids = [lattice.state.last_token_id for lattice in active_lattices]
        states = [lattice.state.predictor_state for lattice in active_lattices]
        probe_token_ids = [lattice.probe_token_ids for lattice in active_lattices]
        output = encoded.run_step(
            np.concatenate([lattice.rows for lattice in active_lattices]),
            np.repeat(token_ids, row_counts),
            np.repeat(states, row_counts, axis=0),
            np.repeat(probe_token_ids, row_counts, axis=0),
        )
        row_ranges = pairwise(accumulate(row_counts, initial=0))
        for lattice, (start_row, end_row) in zip(active_lattices, row_ranges, strict=True):
            lattice.apply_step(StepOutput._make(field[start_row:end_row] for field in output))
    return [lattice.logprob for lattice in lattices]

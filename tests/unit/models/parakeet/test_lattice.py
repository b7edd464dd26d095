"""The forward algorithm over the TDT lattice, compared with an enumeration of all alignments."""

import math

import numpy as np
import pytest

from surtitle.models.parakeet.decoding import DecodingInput, create_initial_state
from surtitle.models.parakeet.lattice import ScoringInput, score_token_sequences
from surtitle.models.parakeet.runtime import StepOutput
from tests.support.scripted_parakeet import make_config

CONFIG = make_config(["a", "b"])
FRAME_COUNT = 5
# More than the number of tokens in any scored sequence.
STATE_COUNT = 5


class RandomFrames:
    """Random predictions for each frame, last token and state. The state counts the tokens."""

    def __init__(self):
        generator = np.random.default_rng(0)
        token_count = len(CONFIG.token_texts)
        shape = (FRAME_COUNT, token_count, STATE_COUNT)
        self.token_probabilities = generator.dirichlet([2] * token_count, shape)
        self.duration_probabilities = generator.dirichlet([2] * len(CONFIG.durations), shape)
        self.step_count = 0

    def run_step(self, rows, token_ids, states, probe_token_ids):
        self.step_count += 1
        nodes = (rows, token_ids, states[:, 0].astype(int))
        logprobs = np.log(self.token_probabilities[nodes])
        return StepOutput(
            top_token_ids=logprobs.argmax(axis=1, keepdims=True),
            top_logprobs=logprobs.max(axis=1, keepdims=True),
            probe_logprobs=np.take_along_axis(logprobs, probe_token_ids, axis=1),
            duration_logprobs=np.log(self.duration_probabilities[nodes]),
            next_states=states + 1,
        )

    def sum_alignments(self, token_ids, frame, emitted_count=0):
        """Return the probability of the remaining `token_ids` from `frame` on."""
        if frame >= FRAME_COUNT:
            return float(emitted_count == len(token_ids))
        node = (frame, [CONFIG.blank_token_id, *token_ids][emitted_count], emitted_count)
        probabilities = self.token_probabilities[node]
        total = 0
        for duration, weight in enumerate(self.duration_probabilities[node]):
            suffix = self.sum_alignments(token_ids, frame + max(duration, 1), emitted_count)
            total += weight * probabilities[CONFIG.blank_token_id] * suffix
            if emitted_count < len(token_ids):
                suffix = self.sum_alignments(token_ids, frame + duration, emitted_count + 1)
                total += weight * probabilities[token_ids[emitted_count]] * suffix
        return total


def make_input(token_ids, start_frame=0, min_logprob=-math.inf):
    state = create_initial_state(CONFIG)._replace(frame=start_frame)
    decoding_input = DecodingInput(state, FRAME_COUNT, row_offset=0, is_allowed_token=None)
    return ScoringInput(decoding_input, token_ids, min_logprob)


def test_score_token_sequences_sums_all_alignments_of_each_input():
    frames = RandomFrames()
    cases = [([1, 2, 1], 0), ([2], 1), ([], 2), ([1, 1, 2, 2], FRAME_COUNT - 1)]

    logprobs = score_token_sequences(CONFIG, frames, [make_input(*case) for case in cases])

    expected_logprobs = [math.log(frames.sum_alignments(*case)) for case in cases]
    assert logprobs == pytest.approx(expected_logprobs)


def test_score_token_sequences_stops_below_min_logprob():
    frames = RandomFrames()

    logprobs = score_token_sequences(CONFIG, frames, [make_input([1, 2, 1], min_logprob=0)])

    assert logprobs == [-math.inf]
    assert frames.step_count == 1

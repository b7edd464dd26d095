"""The Viterbi algorithm for CTC forced alignment."""

from collections.abc import Sequence

import numpy as np

from surtitle.models.arrays import FloatArray, IntArray

# A transition stays in a state, advances by one state, or advances by two and skips a blank.
TRANSITION_COUNT = 3


def find_viterbi_path(logprobs: FloatArray, labels: Sequence[int], blank_id: int) -> IntArray:
    """Return the state of each frame on the most probable path that emits `labels`.

    `logprobs` is `[frames, vocabulary]`. State `2i + 1` is `labels[i]`; even states are blanks.
    """
    state_count = 2 * len(labels) + 1
    state_labels = np.full(state_count, blank_id)
    state_labels[1::2] = labels
    # A skip is forbidden between equal labels, which includes a skip from blank to blank.
    skip_penalties = np.where(state_labels[2:] == state_labels[:-2], -np.inf, 0)

    scores = np.full(state_count, -np.inf)
    scores[0] = 0
    # Row `n` has the score of entering each state from the state `n` before it.
    transition_scores = np.full((TRANSITION_COUNT, state_count), -np.inf)
    backpointers = []
    for frame_logprobs in logprobs:
        transition_scores[0] = scores
        transition_scores[1, 1:] = scores[:-1]
        transition_scores[2, 2:] = scores[:-2] + skip_penalties
        backpointers.append(transition_scores.argmax(axis=0))
        scores = transition_scores.max(axis=0) + frame_logprobs[state_labels]

    # The path ends on the last label or on the final blank.
    state = state_count - 2 + int(scores[-2:].argmax())
    path = [state]
    for frame_backpointers in reversed(backpointers[1:]):
        state -= frame_backpointers[state]
        path.append(state)
    return np.array(path[::-1])

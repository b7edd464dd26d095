"""Expected token start frames, compared with a brute-force enumeration of all alignments."""

from itertools import combinations, combinations_with_replacement, pairwise

import numpy as np
import pytest

from surtitle.models.whisper.word_timestamps import compute_expected_start_frames


def enumerate_alignments(token_count, frame_count):
    """Return the token boundaries of each alignment.

    A token can have no frames only if `token_count` exceeds `frame_count`.
    """
    boundaries = range(frame_count + 1)
    if token_count <= frame_count:
        return np.array(list(combinations(boundaries, token_count + 1)))
    return np.array(list(combinations_with_replacement(boundaries, token_count + 1)))


def score_alignment(scores, boundaries):
    """Sum `scores`, shaped `[tokens, frames]`, over the frames of each token."""
    total_score = 0
    for token_index, (start_frame, end_frame) in enumerate(pairwise(boundaries)):
        total_score += scores[token_index, start_frame:end_frame].sum()
    return total_score


@pytest.mark.parametrize(
    ("token_count", "frame_count"), [(1, 1), (3, 3), (3, 9), (5, 12), (4, 2), (2, 0)]
)
def test_expected_start_frames_equal_weighted_mean_of_all_alignments(token_count, frame_count):
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 3, (token_count, frame_count)).astype(np.float32)
    alignments = enumerate_alignments(token_count, frame_count)
    weights = np.exp([score_alignment(scores, boundaries) for boundaries in alignments])
    expected_frames = np.average(alignments[:, :-1], axis=0, weights=weights)
    assert compute_expected_start_frames(scores) == pytest.approx(expected_frames, abs=1e-3)

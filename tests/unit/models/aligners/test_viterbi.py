"""Viterbi decoding of a CTC alignment."""

import numpy as np

from surtitle.models.aligners.viterbi import find_viterbi_path

BLANK_ID = 0
VOCABULARY_SIZE = 3
# Keeps the logarithm finite.
PROBABILITY_FLOOR = 1e-6


def test_viterbi_path_keeps_blank_between_repeated_labels():
    label_by_frame = [BLANK_ID, 1, 1, BLANK_ID, 1, 2, 2, BLANK_ID]
    probabilities = np.eye(VOCABULARY_SIZE)[label_by_frame]
    logprobs = np.log(probabilities + PROBABILITY_FLOOR)
    path = find_viterbi_path(logprobs, labels=[1, 1, 2], blank_id=BLANK_ID)
    # The states alternate between blanks (even indices) and labels (odd indices).
    assert path.tolist() == [0, 1, 1, 2, 3, 5, 5, 6]

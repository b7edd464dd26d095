"""The expansion of a graph with one traced row to a batch of rows with different lengths."""

import numpy as np
import onnx
import pytest

from surtitle.models.conversion.row_packing import expand_rows
from surtitle.models.runtime.onnx import OnnxSession

ROW_COUNT = 3
# `cache_sum` is computed before one pack operator and used after it, like an attention bias.
TRACED_GRAPH = """
    <ir_version: 9, opset_import: ["" : 20]>
    traced (float[packed] tokens, float[past] cache) => (float[row] scores, float[packed] result)
    <float[1] cache_sum, float[row] shifted> {
        cache_sum = ReduceSum(cache)
        row_tokens = surtitle.UnpackRows(tokens)
        shifted = Add(row_tokens, cache_sum)
        packed_shifted = surtitle.PackRows(shifted)
        negated = Neg(packed_shifted)
        row_negated = surtitle.UnpackRows(negated)
        scores = Mul(row_negated, cache_sum)
        result = surtitle.PackRows(scores)
    }
"""
ROW_TOKENS = [np.float32([1, 2]), np.float32([3]), np.float32([4, 5, 6])]
ROW_CACHES = [np.float32([1, 1, 1]), np.float32([5]), np.float32([3, 4])]


@pytest.fixture
def session(tmp_path):
    model = onnx.parser.parse_model(TRACED_GRAPH)
    expand_rows(model.graph, ["tokens"], ROW_COUNT)
    path = tmp_path / "expanded.onnx"
    onnx.save(model, path)
    return OnnxSession(path)


@pytest.mark.parametrize("row_count", range(1, ROW_COUNT + 1))
def test_expand_rows_computes_each_row_from_its_own_inputs(session, row_count):
    row_lengths = np.zeros(ROW_COUNT, np.int64)
    expected_scores = [[] for _ in range(ROW_COUNT)]
    for row in range(row_count):
        row_lengths[row] = len(ROW_TOKENS[row])
        cache_sum = ROW_CACHES[row].sum()
        expected_scores[row] = (-(ROW_TOKENS[row] + cache_sum) * cache_sum).tolist()
    tokens = np.concatenate(ROW_TOKENS[:row_count])

    result, *scores = session.run(tokens, row_lengths, *ROW_CACHES[:row_count])

    assert [row_scores.tolist() for row_scores in scores] == expected_scores
    assert result.tolist() == np.concatenate(expected_scores).tolist()


def test_run_without_required_input_raises(session):
    with pytest.raises(ValueError, match="shorter"):
        session.run(ROW_TOKENS[0], np.int64([2, 0, 0]))

"""Tests of the release gate."""

from surtitle.flywheel.evaluation.gate import (
    GENERAL_SET,
    HOLDOUT_SET,
    PAST_FAILURES_SET,
    MedianLatencies,
    Scores,
    evaluate_predictors,
    get_rejection_reason,
)
from surtitle.flywheel.evaluation.metrics import Comparison, create_translation_metrics
from tests.support.general_set import GENERAL_EXAMPLES, GERMAN_BY_ENGLISH

HOLDOUT_SIZE = 40
SOURCE_TEXTS = list(GERMAN_BY_ENGLISH)
TEST_SETS = {
    HOLDOUT_SET: GENERAL_EXAMPLES[:HOLDOUT_SIZE],
    GENERAL_SET: GENERAL_EXAMPLES[HOLDOUT_SIZE:100],
    PAST_FAILURES_SET: [],
}
SLOW_CANDIDATE_SCORES = Scores(
    sets={HOLDOUT_SET: {"chrF": Comparison(old=40, new=60, p_value=0.001)}},
    delay_ms=MedianLatencies(baseline_ms=100, candidate_ms=200),
)


def create_predictor(mistranslated_sources=()):
    """Return a predictor that is correct on all but `mistranslated_sources`."""
    translations = GERMAN_BY_ENGLISH | dict.fromkeys(mistranslated_sources, "falsch")
    return translations.get


def run_gate(baseline, candidate):
    """Evaluate both predictors, and return the gate's rejection reason or None."""
    metrics = create_translation_metrics("de")
    evaluation = evaluate_predictors(baseline, candidate, TEST_SETS, metrics)
    return get_rejection_reason(evaluation.scores, max_slowdown=1.5)


def test_bundled_general_set_has_at_least_300_examples():
    assert len(GENERAL_EXAMPLES) >= 300


def test_gate_accepts_significant_gain():
    assert run_gate(create_predictor(SOURCE_TEXTS[::3]), create_predictor()) is None


def test_gate_rejects_identical_outputs():
    predictor = create_predictor(SOURCE_TEXTS[::3])

    assert "no significant gain" in run_gate(predictor, predictor)


def test_gate_rejects_gain_on_single_example():
    assert "no significant gain" in run_gate(create_predictor(SOURCE_TEXTS[:1]), create_predictor())


def test_gate_rejects_regression_on_general_set():
    baseline = create_predictor(SOURCE_TEXTS[:HOLDOUT_SIZE:3])
    candidate = create_predictor(SOURCE_TEXTS[HOLDOUT_SIZE::4])

    assert "on the general set" in run_gate(baseline, candidate)


def test_gate_rejects_latency_above_max_slowdown():
    assert "200 ms a line" in get_rejection_reason(SLOW_CANDIDATE_SCORES, max_slowdown=1.5)


def test_gate_accepts_latency_within_max_slowdown():
    assert get_rejection_reason(SLOW_CANDIDATE_SCORES, max_slowdown=2) is None

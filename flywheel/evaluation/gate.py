"""The release gate, which compares a candidate with a baseline on quality and latency."""

import statistics
import time
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct

from surtitle.flywheel.evaluation.metrics import Comparison, Metric, Predictor, compare_outputs
from surtitle.flywheel.examples import Example

# The names of the test sets, as they appear in JSON output and in MLflow.
HOLDOUT_SET = "kept_back"
GENERAL_SET = "general"
PAST_FAILURES_SET = "past_failures"

SIGNIFICANCE_LEVEL = 0.05
DEFAULT_MAX_SCORE_DROP = 1
# BLEU changes with any paraphrase, so it has a larger tolerance.
MAX_SCORE_DROPS_BY_METRIC = {"BLEU": 3}
LATENCY_TOLERANCE_MS = 10


class MedianLatencies(NamedTuple):
    """The median inference time per example."""

    baseline_ms: float
    candidate_ms: float


class Scores(Struct):
    """The result of comparing two models. The field names appear in JSON output."""

    sets: dict[str, dict[str, Comparison]]
    """The comparisons by test set name and metric name."""
    delay_ms: MedianLatencies


class Evaluation(NamedTuple):
    """The scores of two models, and the baseline's outputs by source text."""

    scores: Scores
    baseline_outputs: dict[str, str]


class _PredictionRecorder:
    """Records the outputs and the latencies of a predictor."""

    def __init__(self, predict: Predictor) -> None:
        self.outputs_by_source: dict[str, str] = {}
        self._predict = predict
        self._latencies_ms: list[float] = []

    @property
    def median_latency_ms(self) -> float:
        return round(statistics.median(self._latencies_ms), 1)

    def record_prediction(self, source: str) -> None:
        start_s = time.perf_counter()
        self.outputs_by_source[source] = self._predict(source)
        elapsed_s = time.perf_counter() - start_s
        self._latencies_ms.append(elapsed_s * 1000)

    def get_outputs(self, examples: Sequence[Example]) -> list[str]:
        return [self.outputs_by_source[example.source] for example in examples]


def evaluate_predictors(
    baseline: Predictor,
    candidate: Predictor,
    test_sets: Mapping[str, Sequence[Example]],
    metrics: Mapping[str, Metric],
) -> Evaluation:
    """Compare `candidate` with `baseline` on each metric and each non-empty test set."""
    baseline_recorder = _PredictionRecorder(baseline)
    candidate_recorder = _PredictionRecorder(candidate)
    all_examples = chain.from_iterable(test_sets.values())
    distinct_sources = dict.fromkeys(example.source for example in all_examples)
    # The models alternate, so that varying machine load affects both latencies equally.
    for source in distinct_sources:
        baseline_recorder.record_prediction(source)
        candidate_recorder.record_prediction(source)

    comparisons_by_set = {}
    for set_name, examples in test_sets.items():
        if not examples:
            continue
        baseline_outputs = baseline_recorder.get_outputs(examples)
        candidate_outputs = candidate_recorder.get_outputs(examples)
        comparisons_by_set[set_name] = {
            metric_name: compare_outputs(metric, baseline_outputs, candidate_outputs, examples)
            for metric_name, metric in metrics.items()
        }
    latencies = MedianLatencies(
        baseline_recorder.median_latency_ms, candidate_recorder.median_latency_ms
    )
    return Evaluation(Scores(comparisons_by_set, latencies), baseline_recorder.outputs_by_source)


def get_rejection_reason(scores: Scores, max_slowdown: float) -> str | None:
    """Return why the candidate must not be released, or None if it passes the gate.

    It needs a significant gain in the primary metric on the holdout set, no significant regression
    on any set, and a latency of at most `max_slowdown` times the baseline's.
    """
    holdout_comparisons = scores.sets[HOLDOUT_SET]
    primary_metric_name, primary = next(iter(holdout_comparisons.items()))
    if primary.gain <= 0 or primary.p_value > SIGNIFICANCE_LEVEL:
        return (
            f"no significant gain: {primary_metric_name} {primary.gain:+} on the holdout set "
            f"(p = {primary.p_value})"
        )

    for set_name, comparisons in scores.sets.items():
        for metric_name, comparison in comparisons.items():
            max_drop = MAX_SCORE_DROPS_BY_METRIC.get(metric_name, DEFAULT_MAX_SCORE_DROP)
            if comparison.gain < -max_drop and comparison.p_value <= SIGNIFICANCE_LEVEL:
                set_label = set_name.replace("_", " ")
                return f"a regression: {metric_name} {comparison.gain:+} on the {set_label} set"

    baseline_ms, candidate_ms = scores.delay_ms
    if candidate_ms > max_slowdown * baseline_ms + LATENCY_TOLERANCE_MS:
        return f"a regression: {candidate_ms:.0f} ms a line, against {baseline_ms:.0f}"
    return None


def format_score_table(
    scores: Scores, baseline_name: str = "champion", candidate_name: str = "candidate"
) -> str:
    """Return `scores` as a Markdown table."""
    rows = [f"| Set | Metric | {baseline_name} | {candidate_name} | p |", "|---|---|---|---|---|"]
    for set_name, comparisons in scores.sets.items():
        for metric_name, comparison in comparisons.items():
            rows.append(
                f"| {set_name} | {metric_name} | {comparison.old} | {comparison.new} "
                f"| {comparison.p_value} |"
            )
    baseline_ms, candidate_ms = scores.delay_ms
    rows.append(f"| all | ms a line | {baseline_ms} | {candidate_ms} | |")
    return "\n".join(rows)

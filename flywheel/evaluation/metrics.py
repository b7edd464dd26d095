"""Corpus-level metrics, and the paired bootstrap test that compares two models on them."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sacrebleu
from msgspec import Struct

from surtitle.flywheel.disfluency_markup import parse_markup
from surtitle.flywheel.examples import Example
from surtitle.text.languages import get_base_language

RESAMPLE_COUNT = 1000
SCORE_DECIMALS = 2
P_VALUE_DECIMALS = 3
COMET_MODEL = "Unbabel/wmt22-comet-da"
DEFAULT_BLEU_TOKENIZER = "13a"
BLEU_TOKENIZERS_BY_LANGUAGE = {"zh": "zh", "ja": "char", "ko": "char", "th": "char"}
# Represents the label None in a serialized sequence of disfluency labels.
FLUENT_LABEL = "fluent"

# Maps a source text to a model's output.
type Predictor = Callable[[str], str]


class _CometStatistics(NamedTuple):
    """One example's contribution to the totals from which the mean is computed."""

    score: float
    example_count: int


class Metric(NamedTuple):
    """A metric that is a function of sufficient statistics, which makes resampling cheap."""

    extract_statistics: Callable[[Sequence[str], Sequence[Example]], Any]
    """Maps outputs and their examples to one row of statistics per example."""
    compute_score: Callable[[Any], float]
    """Maps a sum of rows to a score."""


class Comparison(Struct):
    """Two models' scores on one metric. The field names appear in JSON output and in MLflow."""

    old: float
    """The baseline's score."""
    new: float
    """The candidate's score."""
    p_value: float
    """The fraction of resamples in which the difference is zero or has the opposite sign."""

    @property
    def gain(self) -> float:
        return round(self.new - self.old, SCORE_DECIMALS)


class F1Statistics(NamedTuple):
    """The terms of F1 = 2 TP / (predicted positives + actual positives)."""

    numerator: int
    denominator: int


def compare_outputs(
    metric: Metric,
    baseline_outputs: Sequence[str],
    candidate_outputs: Sequence[str],
    examples: Sequence[Example],
) -> Comparison:
    """Score both models' outputs, and test the difference with paired bootstrap resampling."""
    baseline_statistics = np.array(metric.extract_statistics(baseline_outputs, examples))
    candidate_statistics = np.array(metric.extract_statistics(candidate_outputs, examples))
    baseline_score = metric.compute_score(baseline_statistics.sum(axis=0))
    candidate_score = metric.compute_score(candidate_statistics.sum(axis=0))

    example_count = len(examples)
    probabilities = [1 / example_count] * example_count
    random_generator = np.random.default_rng(0)
    # Each row is one resample: the number of times that it draws each example.
    draw_counts = random_generator.multinomial(example_count, probabilities, RESAMPLE_COUNT)
    baseline_scores = _score_resamples(metric, draw_counts @ baseline_statistics)
    candidate_scores = _score_resamples(metric, draw_counts @ candidate_statistics)

    observed_gain = candidate_score - baseline_score
    resampled_gains = candidate_scores - baseline_scores
    is_zero_or_opposite_sign = resampled_gains * observed_gain <= 0
    contradiction_count = np.count_nonzero(is_zero_or_opposite_sign)
    p_value = (1 + contradiction_count) / (1 + RESAMPLE_COUNT)
    return Comparison(
        old=round(float(baseline_score), SCORE_DECIMALS),
        new=round(float(candidate_score), SCORE_DECIMALS),
        p_value=round(float(p_value), P_VALUE_DECIMALS),
    )


def create_translation_metrics(target_language: str) -> dict[str, Metric]:
    """Return chrF, BLEU and, if it is installed, COMET. The first is the primary metric."""
    base_language = get_base_language(target_language)
    bleu_tokenizer = BLEU_TOKENIZERS_BY_LANGUAGE.get(base_language, DEFAULT_BLEU_TOKENIZER)
    metrics = {
        "chrF": _wrap_sacrebleu_metric(sacrebleu.CHRF()),
        "BLEU": _wrap_sacrebleu_metric(sacrebleu.BLEU(tokenize=bleu_tokenizer, force=True)),
    }
    if importlib.util.find_spec("comet"):
        metrics["COMET"] = _load_comet_metric()
    return metrics


def create_disfluency_metrics() -> dict[str, Metric]:
    """Return word-level F1, for outputs of `serialize_labels`."""
    return {"F1": Metric(_extract_f1_statistics, _compute_f1_score)}


def serialize_labels(labels: Sequence[str | None]) -> str:
    """Convert disfluency labels to the output text of a `Predictor`."""
    return " ".join(FLUENT_LABEL if label is None else label for label in labels)


def count_f1_statistics(
    predicted_labels: Sequence[str | None], expected_labels: Sequence[str | None]
) -> F1Statistics:
    """Compare two label sequences word by word. A word with any label is a positive."""
    true_positive_count = 0
    positive_count = 0
    for predicted_label, expected_label in zip(predicted_labels, expected_labels, strict=True):
        if predicted_label:
            positive_count += 1
        if expected_label:
            positive_count += 1
        if predicted_label and predicted_label == expected_label:
            true_positive_count += 1
    return F1Statistics(2 * true_positive_count, positive_count)


def _score_resamples(metric: Metric, summed_statistics: np.ndarray) -> np.ndarray:
    """Map `[resample_count, statistic_count]` totals to `[resample_count]` scores."""
    return np.array([metric.compute_score(totals) for totals in summed_statistics])


def _wrap_sacrebleu_metric(sacrebleu_metric: Any) -> Metric:
    def extract_statistics(outputs: Sequence[str], examples: Sequence[Example]) -> Any:
        references = [example.correction for example in examples]
        return sacrebleu_metric._extract_corpus_statistics(outputs, [references])

    def compute_score(totals: np.ndarray) -> float:
        return float(sacrebleu_metric._compute_score_from_stats(totals.tolist()).score)

    return Metric(extract_statistics, compute_score)


def _load_comet_metric() -> Metric:
    """Return the mean COMET score, multiplied by 100."""
    import comet

    model = comet.load_from_checkpoint(comet.download_model(COMET_MODEL))

    def extract_statistics(
        outputs: Sequence[str], examples: Sequence[Example]
    ) -> list[_CometStatistics]:
        samples = [
            {"src": example.source, "mt": output, "ref": example.correction}
            for output, example in zip(outputs, examples, strict=True)
        ]
        prediction = model.predict(samples, gpus=0, progress_bar=False)
        return [_CometStatistics(score, example_count=1) for score in prediction.scores]

    def compute_score(totals: np.ndarray) -> float:
        score_sum, example_count = totals
        return float(100 * score_sum / example_count)

    return Metric(extract_statistics, compute_score)


def _parse_labels(output: str) -> list[str | None]:
    return [None if label == FLUENT_LABEL else label for label in output.split()]


def _extract_f1_statistics(
    outputs: Sequence[str], examples: Sequence[Example]
) -> list[F1Statistics]:
    return [
        count_f1_statistics(_parse_labels(output), parse_markup(example.correction).labels)
        for output, example in zip(outputs, examples, strict=True)
    ]


def _compute_f1_score(totals: np.ndarray) -> float:
    numerator, denominator = totals
    return float(100 * numerator / max(1, denominator))

"""Per-word F1 and latency of the bundled filler classifier on held-out data.

Two rule-based baselines are scored too. `infra/filler_data.py` describes TEXT_DIRECTORY.
"""

import time
from itertools import zip_longest

import click
import numpy as np

from benchmarks.common.arguments import text_directory_argument
from benchmarks.common.captioning import create_model_provider
from benchmarks.common.results import record_result
from infra.filler_data import Split, read_chinese_utterances, read_english_utterances
from surtitle.flywheel.evaluation.metrics import count_f1_statistics
from surtitle.models.fillers.features import split_passages
from surtitle.models.fillers.lexicon import HESITATIONS
from surtitle.text.words import normalize_word

DISFLUENCY_LABELS = ("filler", "repeat", "repair")


def compute_f1(predicted_labels, expected_labels, positive_label):
    """Return the one-versus-rest F1 of `positive_label`."""

    def mask_other_labels(labels):
        return [label if label == positive_label else None for label in labels]

    statistics = count_f1_statistics(
        mask_other_labels(predicted_labels), mask_other_labels(expected_labels)
    )
    return round(statistics.numerator / statistics.denominator, 2)


def label_hesitations(word_texts):
    """The baseline for fillers: every word that is in the list of hesitations."""
    return ["filler" if text in HESITATIONS else None for text in word_texts]


def label_doubled_words(word_texts):
    """The baseline for repeats: every word that equals the next one."""
    return [
        "repeat" if text == next_text else None
        for text, next_text in zip_longest(word_texts, word_texts[1:], fillvalue="")
    ]


def score_classifier(classifier, utterances):
    """Return the F1 of `classifier` and of both baselines, and the p99 latency per passage."""
    predicted_labels = []
    expected_labels = []
    word_texts = []
    latencies_ms = []
    for words, labels in utterances:
        expected_labels += labels
        word_texts += [normalize_word(word.text) for word in words]
        for word_range in split_passages(words):
            passage = words[word_range]
            started_at_s = time.perf_counter()
            predicted_labels += classifier.classify(passage)
            elapsed_s = time.perf_counter() - started_at_s
            latencies_ms.append(elapsed_s * 1000)

    metrics = {
        f"{label}_f1": compute_f1(predicted_labels, expected_labels, label)
        for label in DISFLUENCY_LABELS
    }
    return metrics | {
        "word_list_f1": compute_f1(label_hesitations(word_texts), expected_labels, "filler"),
        "doubled_words_f1": compute_f1(label_doubled_words(word_texts), expected_labels, "repeat"),
        "p99_ms": round(np.percentile(latencies_ms, 99), 1),
    }


@click.command(help=__doc__)
@text_directory_argument
def main(text_directory):
    classifier = create_model_provider().load_filler_classifier()
    utterances_by_language = {
        "en": read_english_utterances(text_directory, Split.TEST),
        "zh": read_chinese_utterances(text_directory, Split.TEST),
    }
    for language, utterances in utterances_by_language.items():
        record_result(f"filler_classification:{language}", score_classifier(classifier, utterances))


if __name__ == "__main__":
    main()

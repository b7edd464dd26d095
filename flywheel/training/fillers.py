"""Trains the adapter of the filler classifier."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor
from torch.nn import functional

from surtitle.flywheel.disfluency_markup import LabeledUtterance, parse_markup
from surtitle.flywheel.training.loop import IGNORE_INDEX, TrainingConfig, fit_model, pad_batch
from surtitle.models.fillers.classifier import encode_passage
from surtitle.models.fillers.features import LABELS, SpokenWord, split_passages
from surtitle.models.fillers.network import PAD_TOKEN_ID, FillerNetwork, download_tokenizer

REHEARSAL_SET_PATH = Path(__file__).with_name("rehearsal.txt")
# The loss weights, in the order of `LABELS`. The weight of a filler is low, because a false
# positive has a higher cost for the speaker than a false negative.
CLASS_WEIGHTS = (1.0, 0.6, 1.3, 1.0)
RANDOM_SEED = 0
PUNCTUATION_DROPOUT_PROBABILITY = 0.5
TIMESTAMP_DROPOUT_PROBABILITY = 0.25
TRAILING_PUNCTUATION = ",.?!，。？！、"


def train_filler_classifier(
    utterances: Sequence[LabeledUtterance],
    initial_weights_directory: Path | None,
    output_directory: Path,
    config: TrainingConfig,
) -> float:
    """Train on `utterances`, save the weights, and return the last epoch's mean loss.

    If `initial_weights_directory` is None, training starts from a new adapter.
    """
    torch.manual_seed(RANDOM_SEED)
    rng = random.Random(RANDOM_SEED)
    network = FillerNetwork(initial_weights_directory).train()
    tokenizer = SentencePieceProcessor(download_tokenizer())

    def compute_loss(batch: Sequence[LabeledUtterance]) -> Tensor:
        encodings = [
            encode_passage(tokenizer, _augment_words(passage.words, rng)) for passage in batch
        ]
        logits = network(
            pad_batch([encoding.token_ids for encoding in encodings], PAD_TOKEN_ID),
            pad_batch([encoding.first_token_indices for encoding in encodings], padding_value=0),
            pad_batch([encoding.features for encoding in encodings], padding_value=0),
        )
        labels = pad_batch([_get_label_ids(passage) for passage in batch], IGNORE_INDEX)
        # `cross_entropy` expects (batch, label, word), and `logits` is (batch, word, label).
        return functional.cross_entropy(logits.mT, labels, weight=torch.tensor(CLASS_WEIGHTS))

    if initial_weights_directory is not None:
        # Rehearsal limits catastrophic forgetting when fine-tuning on a single domain.
        utterances = [*utterances, *_read_rehearsal_set()]
    passages = _split_into_passages(utterances)
    loss = fit_model(network, passages, compute_loss, lambda passage: len(passage.words), config)
    network.save_weights(output_directory)
    return loss


def _read_rehearsal_set() -> list[LabeledUtterance]:
    return [parse_markup(line) for line in REHEARSAL_SET_PATH.read_text("utf-8").splitlines()]


def _split_into_passages(utterances: Sequence[LabeledUtterance]) -> list[LabeledUtterance]:
    passages = []
    for words, labels in utterances:
        for word_range in split_passages(words):
            passages.append(LabeledUtterance(words[word_range], labels[word_range]))
    return passages


def _get_label_ids(passage: LabeledUtterance) -> list[int]:
    return [LABELS.index(label) for label in passage.labels]


def _augment_words(words: Sequence[SpokenWord], rng: random.Random) -> Sequence[SpokenWord]:
    """Randomly remove the punctuation and the timestamps, as a transcript may lack either."""
    if rng.random() < PUNCTUATION_DROPOUT_PROBABILITY:
        words = [word._replace(text=word.text.rstrip(TRAILING_PUNCTUATION)) for word in words]
    if rng.random() < TIMESTAMP_DROPOUT_PROBABILITY:
        words = [word._replace(start_ms=0, end_ms=0) for word in words]
    return words

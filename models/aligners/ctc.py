"""Forced alignment with a character-level CTC model, such as wav2vec2."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import transformers

from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS
from surtitle.models.aligners.base import TimeSpan
from surtitle.models.aligners.viterbi import find_viterbi_path
from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.pretrained import limit_torch_to_one_thread

# CTC emits a letter in a single frame somewhere inside its sound, so a word's span is padded.
START_PADDING_MS = 40
END_PADDING_MS = 60
MAX_WILDCARD_FRACTION = 0.5
# Allows for the frames that the model's convolutions lose at the ends of the audio.
FRAME_COUNT_MARGIN = 2


class CtcAligner:
    """An `Aligner` for any `AutoModelForCTC` checkpoint with a character vocabulary."""

    def __init__(self, checkpoint_directory: str, device: str) -> None:
        self._processor: Any = transformers.AutoProcessor.from_pretrained(checkpoint_directory)
        model_class: Any = transformers.AutoModelForCTC
        self._model = model_class.from_pretrained(checkpoint_directory).to(device)
        tokenizer = self._processor.tokenizer
        self._ids_by_character: dict[str, int] = {
            token.lower(): token_id for token, token_id in tokenizer.get_vocab().items()
        }
        self._blank_id: int = tokenizer.pad_token_id
        # An extra label that matches any letter. It represents a number or a foreign word.
        self._wildcard_id: int = self._model.config.vocab_size

    @torch.inference_mode()
    def align(
        self, audio: FloatArray, words: Sequence[str], language: str
    ) -> list[TimeSpan] | None:
        """Return the span of each of `words`.

        Returns None if most words are outside the vocabulary, or `audio` is too short for them.
        """
        limit_torch_to_one_thread()
        labels_by_word = [self._encode_word(word) for word in words]
        wildcard_count = labels_by_word.count([self._wildcard_id])
        if wildcard_count > MAX_WILDCARD_FRACTION * len(words):
            return None

        delimiter_id = self._processor.tokenizer.word_delimiter_token_id
        labels: list[int] = []
        for word_labels in labels_by_word:
            if labels:
                labels.append(delimiter_id)
            labels += word_labels
        frame_ms = self._model.config.inputs_to_logits_ratio // SAMPLES_PER_MS
        required_duration_ms = _count_required_frames(labels) * frame_ms
        if required_duration_ms > len(audio) / SAMPLES_PER_MS:
            return None

        logprobs = self._compute_logprobs(audio, delimiter_id)
        path = find_viterbi_path(logprobs, labels, self._blank_id)
        label_counts = np.array([len(word_labels) for word_labels in labels_by_word])
        duration_ms = len(audio) // SAMPLES_PER_MS
        return _extract_word_spans(path, label_counts, frame_ms, duration_ms)

    def _encode_word(self, word: str) -> list[int]:
        """Return the labels of the letters of `word`, or one wildcard if any is unknown."""
        letters = [character for character in word.lower() if character.isalnum()]
        if not letters or any(letter not in self._ids_by_character for letter in letters):
            return [self._wildcard_id]
        return [self._ids_by_character[letter] for letter in letters]

    def _compute_logprobs(self, audio: FloatArray, delimiter_id: int) -> FloatArray:
        """Return `[frames, vocabulary + 1]` log probabilities. The last column is the wildcard."""
        inputs = self._processor(audio=audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        logits = self._model(**inputs.to(self._model.device)).logits[0]
        device_logprobs = logits.float().log_softmax(-1)
        logprobs = device_logprobs.cpu().numpy()
        wildcard_logprobs = np.delete(logprobs, delimiter_id, axis=1).max(axis=1, keepdims=True)
        return np.hstack([logprobs, wildcard_logprobs])


def _count_required_frames(labels: Sequence[int]) -> int:
    """Return the minimum length of a path, which has a blank between equal adjacent labels."""
    blank_count = sum(1 for label, next_label in pairwise(labels) if label == next_label)
    return len(labels) + blank_count + FRAME_COUNT_MARGIN


def _extract_word_spans(
    path: IntArray, label_counts: IntArray, frame_ms: int, duration_ms: int
) -> list[TimeSpan]:
    """Return non-overlapping spans for words of `label_counts` labels, joined by delimiters."""
    end_label_indices = np.cumsum(label_counts + 1) - 1
    start_label_indices = end_label_indices - label_counts
    # Label `i` is state `2i + 1`, and the states of a path never decrease.
    start_frames = np.searchsorted(path, 2 * start_label_indices + 1)
    end_frames = np.searchsorted(path, 2 * end_label_indices)
    starts_ms = np.maximum(0, start_frames * frame_ms - START_PADDING_MS)
    max_ends_ms = [*starts_ms[1:], duration_ms]
    ends_ms = np.minimum(end_frames * frame_ms + END_PADDING_MS, max_ends_ms)
    return [
        TimeSpan(start_ms, end_ms)
        for start_ms, end_ms in zip(starts_ms.tolist(), ends_ms.tolist(), strict=True)
    ]

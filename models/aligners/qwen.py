"""Forced alignment with Qwen3-ForcedAligner, which predicts all timestamps in one forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from surtitle.models.aligners.base import TimeSpan
from surtitle.models.arrays import FloatArray
from surtitle.models.pretrained import limit_torch_to_one_thread
from surtitle.text.languages import get_base_language

SUPPORTED_LANGUAGES = ("zh", "yue", "en", "fr", "de", "it", "ja", "ko", "pt", "ru", "es")


class QwenAligner:
    """An `Aligner` for Qwen3-ForcedAligner checkpoints."""

    def __init__(self, checkpoint_directory: str, device: str) -> None:
        self._processor: Any = transformers.AutoProcessor.from_pretrained(checkpoint_directory)
        model_class: Any = transformers.AutoModelForTokenClassification
        self._model = model_class.from_pretrained(checkpoint_directory).to(device)

    @torch.inference_mode()
    def align(
        self, audio: FloatArray, words: Sequence[str], language: str
    ) -> list[TimeSpan] | None:
        """Return the span of each of `words`.

        Returns None for an unsupported `language`, or if the processor would drop a word.
        """
        limit_torch_to_one_thread()
        # The processor can split a word into several segments, each with its own timestamps.
        segment_counts = [len(self._processor.split_words_for_alignment(word)) for word in words]
        if get_base_language(language) not in SUPPORTED_LANGUAGES or 0 in segment_counts:
            return None
        segments = self._predict_segment_times(audio, words)
        spans = []
        start_index = 0
        for segment_count in segment_counts:
            end_index = start_index + segment_count
            start_ms = round(segments[start_index]["start_time"] * 1000)
            end_ms = round(segments[end_index - 1]["end_time"] * 1000)
            spans.append(TimeSpan(start_ms, end_ms))
            start_index = end_index
        return spans

    def _predict_segment_times(
        self, audio: FloatArray, words: Sequence[str]
    ) -> list[dict[str, float]]:
        """Return each segment's `start_time` and `end_time`, in seconds."""
        model = self._model
        # Without a language, the processor keeps the word boundaries of the text, and needs no
        # Japanese or Korean segmenter.
        inputs, word_lists = self._processor.prepare_forced_aligner_inputs(audio, " ".join(words))
        logits = model(**inputs.to(model.device, model.dtype)).logits
        (segments,) = self._processor.decode_forced_alignment(
            logits, inputs["input_ids"], word_lists, model.config.timestamp_token_id
        )
        return list(segments)

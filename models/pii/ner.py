"""Named entity recognition (NER) of person names in English, with a model such as bert-base-NER."""

from collections.abc import Sequence
from typing import Any

import transformers

PERSON_ENTITY_GROUP = "PER"
BATCH_SIZE = 16
# The overlap between the windows of a text that exceeds the model's maximum input length.
STRIDE_TOKENS = 32


class NameRecognizer:
    """Finds person names with a Hugging Face token classification pipeline."""

    def __init__(self, model_name: str, device: str) -> None:
        options: dict[str, Any] = {
            "aggregation_strategy": "first",
            "stride": STRIDE_TOKENS,
            "device": device,
        }
        self._pipeline = transformers.pipeline("token-classification", model_name, **options)

    def __call__(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """Return the (start, stop) character offsets of the names in each of `texts`."""
        if not texts:
            return []
        entities_by_text: Any = self._pipeline(list(texts), batch_size=BATCH_SIZE)
        return [_get_name_offsets(entities) for entities in entities_by_text]


def _get_name_offsets(entities: Sequence[dict[str, Any]]) -> list[tuple[int, int]]:
    return [
        (entity["start"], entity["end"])
        for entity in entities
        if entity["entity_group"] == PERSON_ENTITY_GROUP
    ]

"""The metadata of a converted model, readable without importing torch."""

from enum import StrEnum
from pathlib import Path
from typing import Self

import msgspec

CONFIG_FILENAME = "config.msgpack"
# The tokenizer of a converted Whisper or T5 model.
TOKENIZER_JSON_FILENAME = "tokenizer.json"
# The SentencePiece models of a converted Marian or M2M-100 model.
SOURCE_SPM_FILENAME = "source.spm"
TARGET_SPM_FILENAME = "target.spm"


class Architecture(StrEnum):
    """The supported encoder-decoder architectures, by their `model_type` in transformers."""

    WHISPER = "whisper"
    MARIAN = "marian"
    M2M_100 = "m2m_100"
    T5 = "t5"


class ModelConfig(msgspec.Struct, kw_only=True):
    """The dimensions and vocabulary of a converted model.

    The field names are serialized: a change requires a new `conversion.cache.FORMAT_VERSION`.
    """

    architecture: Architecture
    checkpoint_directory: str
    """The directory of the original checkpoint."""
    encoder_layer_count: int
    decoder_layer_count: int
    kv_width: int
    """The size of one position's key or value, over all attention heads."""
    max_positions: int
    """The decoder's maximum sequence length."""
    start_token_id: int
    end_token_id: int
    suppressed_token_ids: list[int]
    alignment_heads: list[tuple[int, int]]
    """The (layer, head) pairs whose cross-attention aligns the output with the input."""
    token_bytes: list[bytes]
    """The UTF-8 bytes of each token ID; empty for special tokens."""
    token_ids: dict[str, int]
    """The ID of each token by its text. For Whisper, only the special tokens."""
    language_token_ids: dict[str, int] = {}
    task_prefixes: dict[str, str] = {}
    """T5's task prefix for each language pair, such as `en-de`."""
    mel_filters: list[list[float]] = []

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the config of the converted model in `directory`."""
        return msgspec.msgpack.decode((directory / CONFIG_FILENAME).read_bytes(), type=cls)

    def write(self, directory: Path) -> None:
        """Write this config into the converted model's `directory`."""
        (directory / CONFIG_FILENAME).write_bytes(msgspec.msgpack.encode(self))

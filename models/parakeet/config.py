"""The metadata of a converted Parakeet model, readable without importing torch."""

from pathlib import Path
from typing import Self

import msgspec

MODEL_TYPE = "parakeet_tdt"
CONFIG_FILENAME = "parakeet.msgpack"

# The languages of `nvidia/parakeet-tdt-0.6b-v3`, which its checkpoint does not record.
MULTILINGUAL_LANGUAGES = (
    *("bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it"),
    *("lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk"),
)


class ParakeetConfig(msgspec.Struct, kw_only=True):
    """The dimensions and vocabulary of a converted model.

    The field names are serialized: a change requires a new `conversion.cache.FORMAT_VERSION`.
    """

    checkpoint_directory: str
    """The directory of the original checkpoint."""
    layer_count: int
    width: int
    head_count: int
    convolution_size: int
    input_scale: float
    predictor_layer_count: int
    predictor_width: int
    blank_token_id: int
    durations: list[int]
    """The number of frames by which each duration class advances the decoder."""
    token_texts: list[str]
    """The text of each token ID, with a leading space if it starts a word; empty if special."""
    mel_filters: list[list[float]]

    @property
    def head_width(self) -> int:
        return self.width // self.head_count

    @property
    def convolution_reach(self) -> int:
        """The number of frames that the depthwise convolution reads on each side."""
        return self.convolution_size // 2

    @property
    def predictor_state_width(self) -> int:
        """The total size of the hidden and cell states of the predictor's LSTM layers."""
        return 2 * self.predictor_layer_count * self.predictor_width

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the config of the converted model in `directory`."""
        return msgspec.msgpack.decode((directory / CONFIG_FILENAME).read_bytes(), type=cls)

    def write(self, directory: Path) -> None:
        """Write this config into the converted model's `directory`."""
        (directory / CONFIG_FILENAME).write_bytes(msgspec.msgpack.encode(self))


def is_parakeet_directory(directory: Path) -> bool:
    """Return whether the converted model in `directory` is a Parakeet model."""
    return (directory / CONFIG_FILENAME).exists()

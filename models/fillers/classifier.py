"""Runs the exported filler classifier with ONNX Runtime on one core."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sentencepiece import SentencePieceProcessor

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.fillers.features import LABELS, SpokenWord, extract_features, split_passages
from surtitle.models.fillers.lexicon import mark_phrases
from surtitle.models.runtime.onnx import OnnxSession
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, normalize_word

BASE_ENCODER_NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
WEIGHTS_FILENAME = "fillers.safetensors"
TOKENIZER_FILENAME = "sentencepiece.bpe.model"
ONNX_FILENAME = "fillers.onnx"

# XLM-R's special tokens. Any other token's id is its SentencePiece id plus PIECE_ID_OFFSET.
START_TOKEN_ID = 0
END_TOKEN_ID = 2
UNKNOWN_TOKEN_ID = 3
UNKNOWN_PIECE_ID = 0
PIECE_ID_OFFSET = 1

MAX_POSITIONS = 512
MAX_TEXT_TOKENS = MAX_POSITIONS - 2  # The start and end tokens take two positions.
# Words are truncated to this many characters, so that a passage fits in MAX_POSITIONS.
MAX_WORD_LENGTH = 24
STRIPPED_CHARACTERS = ' ,.?!;:"“”，。？！、；：'
EMPTY_WORD_PLACEHOLDER = "-"


class PassageInputs(NamedTuple):
    """The network's inputs for one passage, without a batch axis."""

    token_ids: IntArray
    first_token_indices: IntArray
    """For each word, the index in `token_ids` of the token in which it starts."""
    features: FloatArray


def encode_passage(tokenizer: SentencePieceProcessor, words: Sequence[SpokenWord]) -> PassageInputs:
    """Tokenize `words` in lowercase without punctuation, and extract their features."""
    text = ""
    word_start_offsets = []
    for word in words:
        word_text = word.text.strip(STRIPPED_CHARACTERS).lower()[:MAX_WORD_LENGTH]
        if not word_text:
            word_text = EMPTY_WORD_PLACEHOLDER
        if _needs_space(text, word_text):
            text += " "
        word_start_offsets.append(len(text))
        text += word_text

    encoding = tokenizer.encode(text, out_type="offset_mapping")
    text_token_ids = [_to_token_id(piece_id) for piece_id in encoding["ids"][:MAX_TEXT_TOKENS]]
    token_end_offsets = [end for _, end in encoding["offsets"]]
    # The start token shifts each index by one.
    first_token_indices = np.searchsorted(token_end_offsets, word_start_offsets, side="right") + 1
    return PassageInputs(
        token_ids=np.array([START_TOKEN_ID, *text_token_ids, END_TOKEN_ID]),
        first_token_indices=np.minimum(first_token_indices, len(text_token_ids)),
        features=extract_features(words),
    )


def _needs_space(preceding_text: str, word_text: str) -> bool:
    """Return whether a space precedes `word_text`. Two words of an unspaced script have none."""
    if not preceding_text:
        return False
    if not UNSPACED_SCRIPT_PATTERN.match(word_text):
        return True
    return not UNSPACED_SCRIPT_PATTERN.match(preceding_text[-1])


def _to_token_id(piece_id: int) -> int:
    return UNKNOWN_TOKEN_ID if piece_id == UNKNOWN_PIECE_ID else piece_id + PIECE_ID_OFFSET


class FillerClassifier:
    """Labels each word as a filler, a repeat, a repair or fluent."""

    def __init__(self, name: str, model_directory: Path) -> None:
        self.name = name
        self._tokenizer = SentencePieceProcessor(str(model_directory / TOKENIZER_FILENAME))
        self._session = OnnxSession.load_int8(model_directory, ONNX_FILENAME)

    def tokenize(self, text: str) -> list[int]:
        """Return the SentencePiece ids of `text`."""
        return list(self._tokenizer.encode(text))

    def classify(
        self, words: Sequence[SpokenWord], custom_fillers: Collection[str] = ()
    ) -> list[str | None]:
        """Return one of `LABELS` for each of one speaker's `words`.

        Phrases in `custom_fillers` are always labelled as fillers.
        """
        labels: list[str | None] = []
        for passage in split_passages(words):
            inputs = encode_passage(self._tokenizer, words[passage])
            batched_inputs = [array[np.newaxis] for array in inputs]
            (logits,) = self._session.run(*batched_inputs)
            labels += [LABELS[label_index] for label_index in logits[0].argmax(-1)]

        normalized_words = [normalize_word(word.text) for word in words]
        for index, is_custom_filler in enumerate(mark_phrases(normalized_words, custom_fillers)):
            if not normalized_words[index]:
                # A symbol or an emoji is never a disfluency.
                labels[index] = None
            elif is_custom_filler:
                labels[index] = "filler"
        return labels

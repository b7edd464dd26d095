"""Word and sentence segmentation, for scripts with and without spaces between words."""

import codecs
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

# Thai, Lao, Tibetan, Myanmar and Khmer; Chinese and Japanese, including their punctuation.
UNSPACED_SCRIPT_PATTERN = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef"
    "\U00020000-\U0003134f]"
)
# A period does not end a sentence after an initial or a title, or as part of an ellipsis.
SENTENCE_END_PATTERN = re.compile(
    r"(?<!\b[A-Za-z])(?<!\b[MDSJ]r)(?<!Mrs)(?<!\bMs)(?<!\bSt)(?<!\.)\.$|[?!。？！]$"
)

_OPENING_PUNCTUATION = "“‘「『《（"
_CLOSING_PUNCTUATION = "\"'”’)"
_REPLACEMENT_CHARACTER = "\ufffd"
# How many preceding characters `split_into_words` passes to `is_word_start`.
_CONTEXT_CHARACTER_COUNT = 4
# A sentence is split at any punctuation after the soft limit, and anywhere at the hard limit.
_SOFT_SENTENCE_WORD_LIMIT = 60
_HARD_SENTENCE_WORD_LIMIT = 100


class WordSpan(NamedTuple):
    """A word and the half-open range of token indices that encode it."""

    text: str
    start_index: int
    end_index: int


def is_punctuation(piece: bytes) -> bool:
    """Return whether the UTF-8 token `piece` has characters, but no alphanumeric ones."""
    text = piece.decode(errors="ignore")
    return bool(text) and not any(map(str.isalnum, text))


def normalize_word(word: str) -> str:
    """Return `word` in lowercase, without whitespace and punctuation."""
    return "".join(filter(str.isalnum, word.lower()))


def capitalize_word(word: str) -> str:
    """Uppercase the first letter of `word`, which follows its leading space."""
    return word[:2].upper() + word[2:]


def is_word_start(preceding_text: str, piece: str) -> bool:
    """Return whether `piece` starts a new word after `preceding_text`.

    Opening punctuation belongs to the next word, and other punctuation to the previous word.
    """
    first_character = piece[:1]
    if not preceding_text or first_character.isspace():
        return True
    if preceding_text[-1] in _OPENING_PUNCTUATION:
        return False
    if not first_character.isalnum() and first_character not in _OPENING_PUNCTUATION:
        return False
    if UNSPACED_SCRIPT_PATTERN.match(piece):
        return True
    last_character = preceding_text.rstrip(",.?!")[-1:]
    return UNSPACED_SCRIPT_PATTERN.match(last_character) is not None


def group_tokens_into_words(pieces: Sequence[bytes]) -> list[WordSpan]:
    """Group byte-level tokens into words that keep their leading space.

    Bytes that do not form a complete UTF-8 character are dropped.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    words: list[WordSpan] = []
    start_index = 0
    text = ""
    for index, piece in enumerate(pieces):
        text += decoder.decode(piece).replace(_REPLACEMENT_CHARACTER, "")
        undecoded_bytes, _ = decoder.getstate()
        if undecoded_bytes or not text.strip():
            continue
        if words and not is_word_start(words[-1].text, text):
            previous_word = words.pop()
            start_index = previous_word.start_index
            text = previous_word.text + text
        words.append(WordSpan(text, start_index, index + 1))
        start_index = index + 1
        text = ""
    return words


def split_into_words(text: str) -> list[str]:
    """Split `text` into words that keep their leading space. The first word gets one too."""
    spaced_text = " " + " ".join(text.split())
    pieces_by_word: list[list[str]] = []
    for piece in re.findall(r" ?\S", spaced_text):
        current_pieces = pieces_by_word[-1] if pieces_by_word else []
        preceding_text = "".join(current_pieces[-_CONTEXT_CHARACTER_COUNT:])
        if is_word_start(preceding_text, piece):
            pieces_by_word.append([piece])
        else:
            current_pieces.append(piece)
    return ["".join(pieces) for pieces in pieces_by_word]


def split_into_sentences(words: Sequence[str]) -> list[list[str]]:
    """Split `words` into sentences of bounded length.

    Translation models trained on single sentences omit text when their input has several
    sentences or a very long one.
    """
    sentences: list[list[str]] = []
    sentence: list[str] = []
    for word, next_word in zip_longest(words, words[1:], fillvalue=""):
        sentence.append(word)
        if _is_sentence_end(word, next_word) or len(sentence) >= _get_word_limit(word):
            sentences.append(sentence)
            sentence = []
    if sentence:
        sentences.append(sentence)
    return sentences


def _is_sentence_end(word: str, next_word: str) -> bool:
    if not SENTENCE_END_PATTERN.search(word.rstrip(_CLOSING_PUNCTUATION)):
        return False
    next_character = next_word.lstrip()[:1]
    return not next_character.islower()


def _get_word_limit(last_word: str) -> int:
    """Return the sentence length at which to split after `last_word`."""
    if is_punctuation(last_word[-1].encode()):
        return _SOFT_SENTENCE_WORD_LIMIT
    return _HARD_SENTENCE_WORD_LIMIT

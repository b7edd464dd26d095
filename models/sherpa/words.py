"""Converts a transducer's tokens to timed words in the project's orthography."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from surtitle.models.recognition.requests import TimedWord
from surtitle.text.scripts import normalize_script
from surtitle.text.words import (
    SENTENCE_END_PATTERN,
    UNSPACED_SCRIPT_PATTERN,
    group_tokens_into_words,
    is_punctuation,
)

# A transducer reports only the frame at which it emits a token. A word ends at the next word, or
# at most this long after its last token.
MAX_TOKEN_DURATION_MS = 240
# One frame of the encoder's output.
MIN_WORD_DURATION_MS = 40
BYTE_TOKEN_PATTERN = re.compile(r"<0x([0-9A-F]{1,2})>")
FIRST_PERSON_PATTERN = re.compile(r" ?i\b(?!-)")


class TimedToken(NamedTuple):
    """A token as sherpa-onnx reports it: with a space instead of the word start marker."""

    text: str
    time_ms: int
    logprob: float


def build_words(tokens: Sequence[TimedToken], audio_end_ms: int) -> list[TimedWord]:
    """Group `tokens` into words that do not overlap, and that end by `audio_end_ms`.

    Punctuation joins the previous word, and affects neither its end time nor its confidence.
    """
    pieces = [_encode_token(token.text) for token in tokens]
    words: list[TimedWord] = []
    for span in group_tokens_into_words(pieces):
        if is_punctuation(span.text.encode()):
            if words:
                words[-1] = words[-1]._replace(text=words[-1].text + span.text.strip())
            continue
        token_indices = range(span.start_index, span.end_index)
        spoken_tokens = [
            tokens[index] for index in token_indices if not is_punctuation(pieces[index])
        ]
        text = span.text.lstrip()
        word = TimedWord(
            text=text if UNSPACED_SCRIPT_PATTERN.match(text) else f" {text}",
            start_ms=spoken_tokens[0].time_ms,
            end_ms=spoken_tokens[-1].time_ms + MAX_TOKEN_DURATION_MS,
            confidence=math.exp(sum(token.logprob for token in spoken_tokens)),
        )
        words.append(word)
    return _remove_overlaps(words, audio_end_ms)


def apply_sentence_case(words: Sequence[TimedWord], language: str) -> list[TimedWord]:
    """Return `words` in lowercase, except for the start of each sentence and English "I"."""
    cased_words = []
    is_sentence_start = True
    for word in words:
        text = word.text.lower()
        if is_sentence_start or (language == "en" and FIRST_PERSON_PATTERN.match(text)):
            text = text[:2].upper() + text[2:]
        cased_words.append(word._replace(text=text))
        is_sentence_start = SENTENCE_END_PATTERN.search(text) is not None
    return cased_words


def normalize_word_scripts(words: Sequence[TimedWord], language: str) -> list[TimedWord]:
    """Apply the orthography of `language` to `words`.

    They are converted together, because the traditional form of a character depends on its
    neighbors: 发 is 髮 in 头发, and 發 in 发现.
    """
    text = "".join(word.text for word in words)
    normalized_text = normalize_script(text, language)
    if len(normalized_text) != len(text):
        return [word._replace(text=normalize_script(word.text, language)) for word in words]
    normalized_words = []
    start_index = 0
    for word in words:
        end_index = start_index + len(word.text)
        normalized_words.append(word._replace(text=normalized_text[start_index:end_index]))
        start_index = end_index
    return normalized_words


def _encode_token(text: str) -> bytes:
    """Return the UTF-8 bytes of a token. A byte fallback token is written like `<0xE4>`."""
    byte_match = BYTE_TOKEN_PATTERN.fullmatch(text)
    return text.encode() if byte_match is None else bytes([int(byte_match[1], 16)])


def _remove_overlaps(words: Sequence[TimedWord], audio_end_ms: int) -> list[TimedWord]:
    """End each word by the start of the next. Words emitted in the tail padding move earlier."""
    reversed_words = []
    max_end_ms = audio_end_ms
    for word in reversed(words):
        end_ms = min(word.end_ms, max_end_ms)
        start_ms = min(word.start_ms, end_ms - MIN_WORD_DURATION_MS)
        reversed_words.append(word._replace(start_ms=start_ms, end_ms=end_ms))
        max_end_ms = start_ms
    return reversed_words[::-1]

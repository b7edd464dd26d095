"""Groups Parakeet's tokens into timed words."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, Self

from surtitle.models.parakeet.decoding import DecodedToken, DecoderState
from surtitle.models.parakeet.features import FRAME_MS
from surtitle.models.recognition.requests import TimedWord
from surtitle.text.words import group_tokens_into_words, is_punctuation

ABBREVIATIONS_BY_ENGLISH_TITLE = {" mister": " Mr.", " missus": " Mrs."}
# The pronoun "I" and its contractions are capitalized, but are not names.
_PRONOUN_PATTERN = re.compile(r" I\b")


class DecodedWord(NamedTuple):
    """A word with times on the stream's clock, and the decoder's state after it."""

    word: TimedWord
    next_state: DecoderState

    @property
    def start_frame(self) -> int:
        return self.word.start_ms // FRAME_MS

    def replace_text(self, text: str) -> Self:
        """Return a copy whose word has `text`."""
        return self._replace(word=self.word._replace(text=text))


def build_words(tokens: Sequence[DecodedToken], token_texts: Sequence[str]) -> list[DecodedWord]:
    """Return the words of `tokens`. Punctuation counts toward no end time or confidence."""
    pieces = [token_texts[token.token_id].encode() for token in tokens]
    words: list[DecodedWord] = []
    for span in group_tokens_into_words(pieces):
        spoken_tokens = [
            tokens[index]
            for index in range(span.start_index, span.end_index)
            if pieces[index] and not is_punctuation(pieces[index])
        ]
        # Without a leading space, the text continues a word that is already committed.
        if not spoken_tokens or not span.text.startswith(" "):
            continue
        start_frame = tokens[span.start_index].frame
        if words:
            start_frame = max(start_frame, words[-1].word.end_ms // FRAME_MS)
        end_frame = max(spoken_tokens[-1].next_state.frame, start_frame + 1)
        confidence = math.exp(sum(token.logprob for token in spoken_tokens))
        word = TimedWord(span.text, start_frame * FRAME_MS, end_frame * FRAME_MS, confidence)
        words.append(DecodedWord(word, tokens[span.end_index - 1].next_state))
    return words


def abbreviate_english_titles(words: Sequence[DecodedWord]) -> list[DecodedWord]:
    """Write "mister" and "missus" as "Mr." and "Mrs." before a name.

    A title that is the last word is abbreviated too, so that it does not change when a later pass
    appends the name.
    """
    abbreviated_words = []
    for decoded_word, next_word in zip_longest(words, words[1:]):
        abbreviation = ABBREVIATIONS_BY_ENGLISH_TITLE.get(decoded_word.word.text.lower())
        if abbreviation is not None and (next_word is None or _is_name(next_word.word.text)):
            abbreviated_words.append(decoded_word.replace_text(abbreviation))
        else:
            abbreviated_words.append(decoded_word)
    return abbreviated_words


def _is_name(text: str) -> bool:
    return text.lstrip()[:1].isupper() and _PRONOUN_PATTERN.match(text) is None

"""Converts a model's words to the `Word` structs of subtitle events."""

from collections.abc import Sequence

from surtitle.models.recognition.requests import TimedWord
from surtitle.schemas.events import MAX_TEXT_LENGTH, Word
from surtitle.text.words import capitalize_word

ENGLISH_FILLED_PAUSES = ("uh", "um")
CONFIDENCE_DECIMALS = 3


def build_subtitle_words(words: Sequence[TimedWord], language: str) -> list[Word]:
    """Convert the words of one utterance, and remove its filled pauses.

    If the utterance starts with a capitalized one, the next word is capitalized.
    """
    subtitle_words: list[Word] = []
    for word in words:
        if _is_filled_pause(word.text, language):
            continue
        text = word.text
        follows_leading_pause = not subtitle_words and text != words[0].text
        if follows_leading_pause and words[0].text.istitle():
            text = capitalize_word(text)
        subtitle_words.append(_build_word(word._replace(text=text)))
    return subtitle_words


def extract_filled_pauses(words: Sequence[TimedWord], language: str) -> list[Word]:
    """Return the words that `build_subtitle_words` removes, for the coach."""
    return [_build_word(word) for word in words if _is_filled_pause(word.text, language)]


def _build_word(word: TimedWord) -> Word:
    confidence = round(word.confidence, CONFIDENCE_DECIMALS)
    return Word(word.text[:MAX_TEXT_LENGTH], word.start_ms, word.end_ms, confidence)


def _is_filled_pause(text: str, language: str) -> bool:
    return language == "en" and text.strip(" ,.").lower() in ENGLISH_FILLED_PAUSES

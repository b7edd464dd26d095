"""Conversion of a transducer's tokens to words."""

import math

import pytest

from surtitle.models.recognition.requests import TimedWord
from surtitle.models.sherpa.words import TimedToken, apply_sentence_case, build_words


def make_tokens(*texts):
    return [TimedToken(text, 80 * index, math.log(0.5)) for index, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([" 。", " 好"], ["好"]),
        ([" wasn", "'", "t", " ", "?"], [" wasn't?"]),
        ([" ", "J", "o", " 好", "k"], [" Jo", "好", " k"]),
        (["<0xE4>", "<0xBD>", "<0xA0>", "<0xE5>"], ["你"]),
    ],
)
def test_tokens_are_grouped_with_project_spacing(texts, expected):
    assert [word.text for word in build_words(make_tokens(*texts), 1000)] == expected


def test_confidence_is_the_product_over_spoken_tokens():
    (word,) = build_words(make_tokens(" to", "day", " ."), 1000)
    assert word.confidence == pytest.approx(0.25)


def test_words_emitted_after_the_audio_end_move_inside_it():
    words = build_words(make_tokens(" a", " b", " c", " d"), audio_end_ms=170)
    spans = [(word.start_ms, word.end_ms) for word in words]
    assert spans == [(0, 50), (50, 90), (90, 130), (130, 170)]


@pytest.mark.parametrize(
    ("language", "expected"), [("en", " Yes I'm in. It is I"), ("it", " Yes i'm in. It is i")]
)
def test_sentence_case_capitalizes_sentence_starts_and_english_i(language, expected):
    words = [TimedWord(f" {text}", 0, 0, 1) for text in ["YES", "I'M", "IN.", "IT", "IS", "I"]]
    assert "".join(word.text for word in apply_sentence_case(words, language)) == expected

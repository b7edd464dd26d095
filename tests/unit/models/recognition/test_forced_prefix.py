"""Removal of the forced prefix from a transcript of the whole window."""

import numpy as np
import pytest

from surtitle.models.recognition.forced_prefix import drop_forced_words
from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest

WORD_MS = 200
FIRST_START_MS = 1000


def make_words(text, offset_ms=0):
    starts_ms = range(FIRST_START_MS + offset_ms, 10_000, WORD_MS)
    return [
        TimedWord(f" {word}", start_ms, start_ms + WORD_MS, 0.9)
        for word, start_ms in zip(text.split(), starts_ms, strict=False)
    ]


def make_request(forced_words, new_words_from_ms=None):
    if new_words_from_ms is None:
        new_words_from_ms = forced_words[-1].end_ms
    return TranscriptionRequest(
        audio=np.zeros(0, np.float32),
        language="en",
        forced_words=forced_words,
        new_words_from_ms=new_words_from_ms,
    )


def get_new_text(words, forced_words, new_words_from_ms=None):
    new_words = drop_forced_words(words, make_request(forced_words, new_words_from_ms))
    return "".join(word.text for word in new_words).strip()


@pytest.mark.parametrize("forced_count", range(1, 7))
def test_own_prefix_is_dropped_exactly_among_repeated_words(forced_count):
    words = make_words("no no no no no no")
    assert drop_forced_words(words, make_request(words[:forced_count])) == words[forced_count:]


@pytest.mark.parametrize("offset_ms", [-450, -170, 30, 170, 450])
@pytest.mark.parametrize(
    ("forced_text", "text", "expected"),
    [
        ("We went Home,", "we went home and slept", "and slept"),
        ("we went home", "we went Rome and slept", "and slept"),
        ("we went home", "we went Rome and home", "and home"),
        ("it is very", "it is very very good", "very good"),
        ("it is very very", "it is very very good", "good"),
        ("我 说 谢", "我 说 谢 谢 你", "谢 你"),
    ],
)
def test_prefix_of_another_model_is_dropped(forced_text, text, expected, offset_ms):
    assert get_new_text(make_words(text, offset_ms), make_words(forced_text)) == expected


def test_forced_word_that_the_model_splits_is_dropped_whole():
    forced_words = [*make_words("we have"), TimedWord(" 25", 1400, 1800, 0.9)]
    assert get_new_text(make_words("we have twenty five seats", 170), forced_words) == "seats"


def test_word_after_a_forced_word_that_the_model_omits_is_kept():
    words = make_words("we went home today")
    assert get_new_text([*words[:2], words[3]], words[:3]) == "today"


@pytest.mark.parametrize("jitter_ms", [0, 80])
def test_own_word_after_words_of_another_model_ends_the_prefix(jitter_ms):
    own_word = make_words("a b c d", jitter_ms)[-1]
    forced_words = [*make_words("a b c", -450), own_word]
    assert get_new_text(make_words("a b c d e f"), forced_words) == "e f"


@pytest.mark.parametrize("forced_text", ["", "a"])
def test_words_in_skipped_audio_are_dropped(forced_text):
    assert get_new_text(make_words("a b c d"), make_words(forced_text), 1420) == "c d"


def test_new_words_start_no_earlier_than_new_words_from_ms():
    request = make_request(make_words("a b"))
    new_words = drop_forced_words(make_words("a b c d", -150), request)
    assert [(word.start_ms, word.end_ms) for word in new_words] == [(1400, 1450), (1450, 1650)]

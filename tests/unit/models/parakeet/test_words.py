"""The grouping of Parakeet's tokens into words, and the abbreviation of titles."""

import math

import pytest

from surtitle.models.parakeet.decoding import DecodedToken, DecoderState
from surtitle.models.parakeet.features import FRAME_MS
from surtitle.models.parakeet.words import abbreviate_english_titles, build_words
from tests.support.scripted_parakeet import (
    ScriptedStream,
    create_scripted_parakeet,
    join_texts,
    make_request,
)

TOKEN_PROBABILITY = 0.5


def build_test_words(token_texts, frames=None, duration=1):
    """Return the words of `token_texts`, which are at consecutive frames by default."""
    tokens = []
    for token_id, frame in enumerate(frames or range(len(token_texts))):
        next_state = DecoderState(frame + duration, token_id, predictor_state=None)
        tokens.append(DecodedToken(token_id, frame, math.log(TOKEN_PROBABILITY), next_state))
    return build_words(tokens, token_texts)


def test_build_words_excludes_punctuation_from_end_time_and_confidence():
    ((word, next_state),) = build_test_words([" bud", "get", "."], frames=[2, 3, 9])

    assert word == (" budget.", 2 * FRAME_MS, 4 * FRAME_MS, pytest.approx(TOKEN_PROBABILITY**2))
    assert next_state.frame == 10


@pytest.mark.parametrize("first_token_text", ["ing", ","])
def test_build_words_drops_continuation_of_committed_word(first_token_text):
    words = build_test_words([first_token_text, " now"])

    assert [word.word.text for word in words] == [" now"]


def test_build_words_gives_words_at_one_frame_consecutive_spans():
    words = build_test_words([" in", " a"], frames=[0, 0], duration=0)

    spans_ms = [(word.word.start_ms, word.word.end_ms) for word in words]
    assert spans_ms == [(0, FRAME_MS), (FRAME_MS, 2 * FRAME_MS)]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("ask mister Hale", " ask Mr. Hale"),
        ("Missus Irving said", " Mrs. Irving said"),
        ("thanks, mister. Goodbye", " thanks, mister. Goodbye"),
        ("the missus is home", " the missus is home"),
        ("hey mister I'm here", " hey mister I'm here"),
    ],
)
def test_abbreviate_english_titles_requires_following_name(text, expected_text):
    words = abbreviate_english_titles(build_test_words([f" {word}" for word in text.split()]))

    assert join_texts(word.word for word in words) == expected_text


def test_title_is_abbreviated_before_and_after_name_arrives():
    stream = ScriptedStream(create_scripted_parakeet([" ask", " mister", " Hale"]))

    assert stream.run_pass(frame_count=2) == " ask Mr."
    assert stream.run_pass(frame_count=3) == " ask Mr. Hale"


def test_title_is_not_abbreviated_in_other_languages():
    # The Cyrillic token makes the model multilingual.
    model = create_scripted_parakeet([" mister", " Rossi", " да"])

    (hypothesis,) = model.transcribe([make_request(frame_count=2, language="it")])

    assert join_texts(hypothesis.words) == " mister Rossi"

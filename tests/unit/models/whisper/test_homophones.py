"""Homophone correction, with the real dictionary and a fake acoustic score."""

import math

import pytest

from surtitle.models.recognition.requests import TimedWord
from surtitle.models.whisper.homophones import correct_homophones

CHARACTER_MS = 200
LOW_CONFIDENCE = 0.5
PLAUSIBLE_LOGPROB = -3.0
IMPLAUSIBLE_LOGPROB = -40.0


class FakeScorer:
    """Gives `PLAUSIBLE_LOGPROB` to the phrases of `spoken_text`, and counts its calls."""

    def __init__(self, spoken_text):
        self.spoken_text = spoken_text
        self.call_count = 0

    def score_words(self, preceding_words, words):
        self.call_count += 1
        yield
        return PLAUSIBLE_LOGPROB if "".join(words) in self.spoken_text else IMPLAUSIBLE_LOGPROB


def make_words(text, uncertain_characters):
    words = []
    for index, character in enumerate(text):
        confidence = LOW_CONFIDENCE if character in uncertain_characters else 1.0
        start_ms = index * CHARACTER_MS
        words.append(TimedWord(character, start_ms, start_ms + CHARACTER_MS, confidence))
    return words


def run_correction(words, scorer, preceding_text="", eligible_count=math.inf, margin_cache=None):
    generator = correct_homophones(
        preceding_text,
        words,
        min(eligible_count, len(words)),
        scorer.score_words,
        {} if margin_cache is None else margin_cache,
    )
    while True:
        try:
            next(generator)
        except StopIteration as stop:
            return stop.value


@pytest.mark.parametrize(
    ("recognized_text", "uncertain_characters", "spoken_text"),
    [
        ("明年的预蒜不够", "蒜", "明年的预算不够"),
        ("他们在图苏馆看书", "苏", "他们在图书馆看书"),
        ("这是画舌天足的事", "舌天", "这是画蛇添足的事"),
    ],
)
def test_correct_homophones_replaces_characters_and_keeps_times(
    recognized_text, uncertain_characters, spoken_text
):
    words = make_words(recognized_text, uncertain_characters)

    corrected_words = run_correction(words, FakeScorer(spoken_text))

    assert "".join(word.text for word in corrected_words) == spoken_text
    assert [word.end_ms for word in corrected_words] == [word.end_ms for word in words]


def test_correct_homophones_completes_word_that_starts_in_preceding_text():
    words = make_words("蒜不够", "蒜")

    corrected_words = run_correction(words, FakeScorer("算不够"), preceding_text="明年的预")

    assert corrected_words[0].text == "算"


def test_correct_homophones_keeps_characters_that_acoustic_score_supports():
    words = make_words("明年的预蒜不够", "蒜")
    scorer = FakeScorer("明年的预蒜不够")

    assert run_correction(words, scorer) == words
    assert scorer.call_count > 0


@pytest.mark.parametrize(
    ("text", "uncertain_characters"), [("明年的预蒜不够", ""), ("用SDK，2次", "SDK，2")]
)
def test_correct_homophones_scores_no_confident_or_latin_word(text, uncertain_characters):
    words = make_words(text, uncertain_characters)
    scorer = FakeScorer("明年的预算不够")

    assert run_correction(words, scorer) == words
    assert scorer.call_count == 0


def test_correct_homophones_keeps_words_after_eligible_count():
    words = make_words("明年的预蒜", "蒜")

    assert run_correction(words, FakeScorer("明年的预算"), eligible_count=4) == words


def test_correct_homophones_reuses_cached_margins():
    words = make_words("明年的预蒜不够", "蒜")
    margin_cache = {}
    first_words = run_correction(words, FakeScorer("明年的预算不够"), margin_cache=margin_cache)
    scorer = FakeScorer("")

    assert run_correction(words, scorer, margin_cache=margin_cache) == first_words
    assert scorer.call_count == 0

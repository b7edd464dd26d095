"""Segmentation of words into subtitle cues."""

from itertools import pairwise
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surtitle.formats.cues import Cue, CueRules, CueSegmenter
from surtitle.schemas.events import Word
from surtitle.text.words import split_into_words
from tests.support.texts import BUDGET, STORY, WEATHER
from tests.support.transcripts import make_timed_words

CHINESE_SENTENCE = (
    "现在这个部门还在研究月球探测器和自动驾驶汽车以及其他很多重要的项目，请大家说说自己的想法。"
)
CHINESE_WORDS = ("部门", "研究", "月球", "探测器", "驾驶", "汽车", "其他", "重要", "项目")
CJK_TEXT = "今天开会，请大家说说想法。そうですね"
SAMPLE_TEXTS = {"en": f"{STORY}. {BUDGET}", "zh": CJK_TEXT, "ja": CJK_TEXT}
EXPECTED_LINE_WIDTHS = {"en": 42, "zh": 16, "ja": 13}
EXPECTED_MAX_LINE_COUNT = 2
EXPECTED_MIN_DURATION_MS = 800
EXPECTED_MAX_DURATION_MS = 7000
MAX_WORD_COUNT = 120
PAUSES_MS = (0, 0, 0, 0, 400, 3000)
WORD_DURATIONS_MS = (0, 150, 400, 2000)
ENGLISH_READING_MS_PER_CHARACTER = 50

PROPERTY_SETTINGS = settings(max_examples=80)


class Segmentation(NamedTuple):
    """The input and the output of a `CueSegmenter`."""

    language: str
    words: list[Word]
    cues: list[Cue]


def build_cues(words, language="en"):
    return CueSegmenter(words, language, CueRules()).build_cues()


def collect_lines(cues):
    lines = []
    for cue in cues:
        lines += cue.lines
    return lines


@st.composite
def generate_segmentation(draw):
    """Segment a random sequence of words with random durations and pauses."""
    rng = draw(st.randoms())
    language = draw(st.sampled_from(list(SAMPLE_TEXTS)))
    vocabulary = [*split_into_words(SAMPLE_TEXTS[language]), " !"]
    words = []
    end_ms = 0
    for text in rng.choices(vocabulary, k=rng.randint(1, MAX_WORD_COUNT)):
        start_ms = end_ms + rng.choice(PAUSES_MS)
        end_ms = start_ms + rng.choice(WORD_DURATIONS_MS)
        words.append(Word(text, start_ms, end_ms, confidence=1))
    return Segmentation(language, words, build_cues(words, language))


def test_english_lines_break_at_punctuation_and_absorb_short_sentence():
    first_cue, second_cue = build_cues(make_timed_words(f"{BUDGET} Yes. {WEATHER}"))

    assert first_cue.lines[0] == "The budget for next year is ready,"
    assert second_cue.lines[1] == "so please bring a coat."
    assert all(line.endswith((",", ".")) for line in first_cue.lines + second_cue.lines)


def test_chinese_lines_break_at_word_boundaries():
    words = make_timed_words(CHINESE_SENTENCE, word_duration_ms=200)

    lines = collect_lines(build_cues(words, "zh"))

    assert "".join(lines) == CHINESE_SENTENCE
    assert max(map(len, lines)) <= EXPECTED_LINE_WIDTHS["zh"]
    for word in CHINESE_WORDS:
        assert any(word in line for line in lines)


@PROPERTY_SETTINGS
@given(generate_segmentation())
def test_cues_contain_every_word(segmentation):
    cue_text = "".join(collect_lines(segmentation.cues))
    spoken_text = "".join(word.text for word in segmentation.words)

    assert cue_text.replace(" ", "") == spoken_text.replace(" ", "")


@PROPERTY_SETTINGS
@given(generate_segmentation())
def test_cues_have_at_most_max_line_count(segmentation):
    assert all(len(cue.lines) <= EXPECTED_MAX_LINE_COUNT for cue in segmentation.cues)


@PROPERTY_SETTINGS
@given(generate_segmentation())
def test_cue_lines_fit_line_width(segmentation):
    lines = collect_lines(segmentation.cues)
    assert all(len(line) <= EXPECTED_LINE_WIDTHS[segmentation.language] for line in lines)


@PROPERTY_SETTINGS
@given(generate_segmentation())
def test_cue_lines_do_not_start_with_punctuation(segmentation):
    lines = collect_lines(segmentation.cues)
    assert not any(line[0] in "!，。" for line in lines[1:])


@PROPERTY_SETTINGS
@given(generate_segmentation())
def test_cue_durations_are_within_limits(segmentation):
    for cue in segmentation.cues:
        assert EXPECTED_MIN_DURATION_MS <= cue.end_ms - cue.start_ms <= EXPECTED_MAX_DURATION_MS


@PROPERTY_SETTINGS
@given(generate_segmentation())
def test_cues_do_not_overlap(segmentation):
    for cue, next_cue in pairwise(segmentation.cues):
        assert cue.end_ms <= next_cue.start_ms


def test_cue_of_fast_speech_is_extended_to_reading_time():
    (cue,) = build_cues(make_timed_words(BUDGET, word_duration_ms=100))

    character_count = sum(map(len, cue.lines))
    assert cue.end_ms == ENGLISH_READING_MS_PER_CHARACTER * character_count


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_lines": 0}, "max_lines must be positive, got 0"),
        ({"width": {"zh": -1}}, r"width\['zh'\] must be positive, got -1"),
        ({"shortest_ms": 9000}, r"shortest_ms \(9000\) must not exceed longest_ms \(7000\)"),
    ],
)
def test_cue_rules_error_names_invalid_field_and_value(fields, message):
    with pytest.raises(ValueError, match=message):
        CueRules(**fields)

"""Pace and pause metrics over a speaker's sliding window."""

import pytest

from surtitle.agents.feedback.speech_metrics import TYPICAL_PACE_WPM, SpeechWindow
from tests.support.coaching import make_annotated_utterance
from tests.support.texts import BUDGET


@pytest.fixture(scope="module")
def full_window():
    """A window of sentences at 120 words a minute, with one sentence starting each minute."""
    window = SpeechWindow()
    for minute in range(10):
        window.add_utterance(make_annotated_utterance(BUDGET, minute * 60_000, word_ms=500))
    return window


def test_window_is_limited_to_30_s_of_talk_time(full_window):
    assert full_window.compute_metrics(TYPICAL_PACE_WPM).talk_s == 30


def test_pace_excludes_silence_between_turns(full_window):
    metrics = full_window.compute_metrics(TYPICAL_PACE_WPM)

    assert metrics.pace == 120
    assert metrics.unit == "words"


def test_silence_between_turns_is_not_a_pause(full_window):
    metrics = full_window.compute_metrics(TYPICAL_PACE_WPM)

    assert metrics.n_pauses == 0
    assert metrics.pause_entropy == 0


@pytest.mark.parametrize(("baseline_wpm", "expected_rhythm"), [(150, "steady"), (170, "slow")])
def test_rhythm_is_relative_to_baseline(full_window, baseline_wpm, expected_rhythm):
    assert full_window.compute_metrics(baseline_wpm).rhythm == expected_rhythm


def test_chinese_pace_is_in_characters():
    window = SpeechWindow()
    window.add_utterance(make_annotated_utterance("今天我们讨论预算", 0, word_ms=250))

    metrics = window.compute_metrics(TYPICAL_PACE_WPM)
    assert metrics.pace == 240
    assert metrics.unit == "characters"

"""Language tracking across the segments of one track."""

import pytest

from surtitle.agents.asr.language_detection import LanguageTracker, Verdict


def detect_segment(tracker, english_probability, duration_ms):
    """Judge one complete English or Mandarin segment, and apply a switch as the stage does."""
    probabilities = {"en": english_probability, "zh": 1 - english_probability}
    tracker.start_segment(["en", "zh"], is_restricted=True)
    detection = tracker.judge_phrase(probabilities, duration_ms, is_last=True)
    if detection.verdict is Verdict.SWITCH:
        tracker.language = detection.language
    return detection.verdict


@pytest.fixture
def tracker():
    """A tracker whose first segment was English by a narrow margin."""
    language_tracker = LanguageTracker()
    detect_segment(language_tracker, english_probability=0.55, duration_ms=3000)
    return language_tracker


def test_similar_probabilities_select_best_language_as_ambiguous(tracker):
    assert tracker.language == "en"
    assert tracker.is_ambiguous


def test_confident_detection_clears_ambiguity(tracker):
    detect_segment(tracker, english_probability=0.99, duration_ms=3000)
    assert tracker.language == "en"
    assert not tracker.is_ambiguous


def test_short_segment_with_weak_evidence_is_contested(tracker):
    detect_segment(tracker, english_probability=0.99, duration_ms=3000)
    verdict = detect_segment(tracker, english_probability=0.3, duration_ms=900)
    assert verdict is Verdict.CONTESTED
    assert tracker.language == "en"
    assert not tracker.is_ambiguous


def test_short_reply_does_not_change_established_language(tracker):
    detect_segment(tracker, english_probability=0.99, duration_ms=3000)
    verdict = detect_segment(tracker, english_probability=0.001, duration_ms=900)
    assert verdict is Verdict.SWITCH
    assert tracker.established_language == "en"


def test_long_foreign_segment_switches_language(tracker):
    detect_segment(tracker, english_probability=0.01, duration_ms=2500)
    assert tracker.language == "zh"
    assert not tracker.is_ambiguous

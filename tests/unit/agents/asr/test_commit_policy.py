"""The rules that commit, display and discard the words of a hypothesis."""

from surtitle.agents.asr.commit_policy import decide_commit, is_hallucination, stabilize_tentative
from surtitle.models.recognition.requests import TimedWord

WORD_DURATION_MS = 300


def make_words(text, confidence=1.0):
    """Return the words of `text`, consecutive from time 0."""
    words = []
    for index, word_text in enumerate(text.split()):
        start_ms = index * WORD_DURATION_MS
        words.append(TimedWord(f" {word_text}", start_ms, start_ms + WORD_DURATION_MS, confidence))
    return words


def test_decide_commit_commits_confirmed_words_after_base_delay():
    words = make_words("we meet on Monday")
    assert decide_commit(words, previous_words=words, audio_end_ms=1200).commit_count == 2


def test_decide_commit_delays_unconfirmed_words():
    words = make_words("we meet on Monday")
    assert decide_commit(words, previous_words=[], audio_end_ms=1200).commit_count == 0


def test_decide_commit_delays_low_confidence_words():
    words = make_words("we meet on Monday", confidence=0.5)
    assert decide_commit(words, previous_words=words, audio_end_ms=1200).commit_count == 0


def test_decide_commit_delays_last_word():
    words = make_words("we meet on Monday")
    assert decide_commit(words, previous_words=words, audio_end_ms=4000).commit_count == 3


def test_decide_commit_hides_recent_low_confidence_words():
    words = make_words("we meet on Monday", confidence=0.3)
    assert decide_commit(words, previous_words=[], audio_end_ms=1200).display_count == 2


def test_stabilize_tentative_keeps_displayed_word_after_unconfirmed_change():
    displayed_words = make_words("we meet on")
    proposed_words = make_words("we met on Monday")
    words = stabilize_tentative(proposed_words, displayed_words, previous_words=displayed_words)
    assert words == make_words("we meet on Monday")


def test_stabilize_tentative_replaces_displayed_word_after_confirmed_change():
    displayed_words = make_words("we meet on")
    proposed_words = make_words("we met on Monday")
    words = stabilize_tentative(proposed_words, displayed_words, previous_words=proposed_words)
    assert words == proposed_words


def test_is_hallucination_flags_short_hypothesis_with_medium_confidence():
    short_words = make_words("thank you", confidence=0.5)
    assert is_hallucination(short_words, no_speech_prob=0.9, is_whole_segment=False)


def test_is_hallucination_accepts_long_hypothesis_with_medium_confidence():
    long_words = make_words("thank you all for coming", confidence=0.5)
    assert not is_hallucination(long_words, no_speech_prob=0.9, is_whole_segment=False)


def test_stabilize_tentative_does_not_repeat_displayed_word_that_has_moved():
    displayed_words = make_words("we meet on")
    proposed_words = make_words("so we met on Monday")
    words = stabilize_tentative(proposed_words, displayed_words, previous_words=displayed_words)
    assert [word.text for word in words] == [" we", " meet", " on", " Monday"]

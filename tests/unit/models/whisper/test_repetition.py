"""Removal of hallucinated repetition loops."""

from hypothesis import given
from hypothesis import strategies as st

from surtitle.models.recognition.requests import TimedWord
from surtitle.models.whisper.repetition import remove_repetition_loops

SPOKEN_WORD_MS = 200
PHRASE_LENGTHS = st.integers(1, 8)
OCCURRENCE_COUNTS = st.integers(2, 6)


def make_repeated_phrase(phrase_length, occurrence_count, repeated_word_ms):
    """Return a spoken phrase, followed by repetitions in which a word takes `repeated_word_ms`."""
    words = []
    time_ms = 0
    for occurrence_index in range(occurrence_count):
        word_duration_ms = SPOKEN_WORD_MS if occurrence_index == 0 else repeated_word_ms
        for word_index in range(phrase_length):
            time_ms += word_duration_ms
            words.append(TimedWord(f" w{word_index}", time_ms, time_ms, confidence=1))
    return words


@given(PHRASE_LENGTHS, OCCURRENCE_COUNTS)
def test_remove_repetition_loops_keeps_repetition_with_duration(phrase_length, occurrence_count):
    words = make_repeated_phrase(phrase_length, occurrence_count, repeated_word_ms=SPOKEN_WORD_MS)

    assert remove_repetition_loops([], words) == words


@given(PHRASE_LENGTHS, OCCURRENCE_COUNTS)
def test_remove_repetition_loops_removes_repetition_without_duration(
    phrase_length, occurrence_count
):
    words = make_repeated_phrase(phrase_length, occurrence_count, repeated_word_ms=0)

    assert remove_repetition_loops([], words) == words[:phrase_length]

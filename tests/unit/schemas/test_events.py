"""Immutability and normalization of events, and the scope of an erasure."""

import pytest

from surtitle.schemas.events import Correction, Erasure, Meeting, Word
from surtitle.schemas.topics import CATALOGUE

ERASED_AT_MS = 1000
MEETING_ERASURE = Erasure(meeting="m", at_ms=ERASED_AT_MS)
PERSON_ERASURE = Erasure(meeting="m", at_ms=ERASED_AT_MS, person="ann", tracks=["ann-mic"])


@pytest.mark.parametrize("topic", CATALOGUE, ids=lambda topic: topic.name)
def test_event_types_are_frozen(topic):
    assert all(event_type.__struct_config__.frozen for event_type in topic.event_types)


def test_word_rejects_assignment():
    word = Word(" hello", start_ms=0, end_ms=1, confidence=1.0)

    with pytest.raises(AttributeError, match="immutable"):
        word.text = " goodbye"


def test_meeting_canonicalizes_language_lists():
    meeting = Meeting(meeting="m", languages=["EN-us", "zh_Hans", "en"], translate_to=["DE"])

    assert meeting.languages == ["en", "zh"]
    assert meeting.translate_to == ["de"]


def test_correction_normalizes_languages():
    correction = Correction(
        meeting="m",
        track="t",
        utterance=0,
        text="",
        at_ms=0,
        language="DE",
        source_language="en-GB",
        translate_to=["FR"],
    )

    assert correction.language == "de"
    assert correction.source_language == "en"
    assert correction.translate_to == ["fr"]


@pytest.mark.parametrize("person", ["ann", None])
def test_meeting_erasure_matches_every_person(person):
    assert MEETING_ERASURE.matches(person)


@pytest.mark.parametrize(("person", "expected"), [("ann", True), ("bob", False), (None, False)])
def test_person_erasure_matches_only_that_person(person, expected):
    assert PERSON_ERASURE.matches(person) is expected


@pytest.mark.parametrize(
    ("person", "track", "expected"),
    [(None, "ann-mic", True), (None, "bob-mic", False), ("bob", "ann-mic", False)],
)
def test_person_erasure_matches_by_track_only_if_person_is_unknown(person, track, expected):
    assert PERSON_ERASURE.matches(person, track=track) is expected


@pytest.mark.parametrize(
    ("start_ms", "expected"), [(ERASED_AT_MS, True), (ERASED_AT_MS + 1, False)]
)
def test_erasure_matches_only_speech_that_started_by_its_time(start_ms, expected):
    assert MEETING_ERASURE.matches("ann", start_ms=start_ms) is expected


@pytest.mark.parametrize(("meeting_key", "expected"), [("default/m", True), ("other/m", False)])
def test_erasure_matches_only_its_meeting(meeting_key, expected):
    assert MEETING_ERASURE.matches("ann", meeting_key=meeting_key) is expected

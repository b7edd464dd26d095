"""Refinements and corrections give the same transcript in either order of arrival."""

import pytest

from surtitle.schemas.events import Correction, Refinement, Update, Word
from surtitle.schemas.transcript import Transcript, text_of

LINE_FIELDS = {"meeting": "m", "track": "t", "utterance": 0}
UPDATE_FIELDS = LINE_FIELDS | {"end_ms": 9, "index": 0, "final": True, "model": ""}
ORIGINAL_WORDS = [Word(" a", 0, 1, confidence=1), Word(" b", 1, 2, confidence=1)]
TRANSLATED_WORDS = [Word(" B", 1, 2, confidence=1, link=1)]
TRANSCRIPT_EVENTS = [
    Update(**UPDATE_FIELDS, language="en", committed=ORIGINAL_WORDS),
    Update(**UPDATE_FIELDS, language="de", source_language="en", committed=TRANSLATED_WORDS),
    Refinement(**LINE_FIELDS, times=[(10, 20), (30, 40)], speaker="Room 2"),
    Correction(**LINE_FIELDS, text="latest text", at_ms=2),
    Correction(**LINE_FIELDS, text="stale", at_ms=1),
]


@pytest.fixture(params=[TRANSCRIPT_EVENTS, TRANSCRIPT_EVENTS[::-1]], ids=["forward", "reversed"])
def lines(request):
    transcript = Transcript()
    for event in request.param:
        transcript.apply(event)
    return transcript.get_lines()


def test_original_line_has_latest_correction_with_refined_times(lines):
    original, _ = lines
    assert text_of(original.committed) == "latest text"
    assert original.committed[-1].end_ms == 40


def test_translated_line_has_refined_times(lines):
    _, translation = lines
    assert translation.committed[0].start_ms == 30


def test_translated_line_has_refined_speaker(lines):
    _, translation = lines
    assert translation.latest.speaker == "Room 2"

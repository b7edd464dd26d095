"""Tests of which events the erasure index reports as erased."""

import pytest
from msgspec.structs import replace

from surtitle.schemas.events import Erasure
from surtitle.schemas.topics import ERASURES
from surtitle.streams.views.erasures import ErasureIndex
from tests.support.sink_events import NOW_MS, build_correction, build_final_update
from tests.support.texts import GREETING

ERASURE = Erasure(tenant="t", meeting="m", at_ms=NOW_MS, person="a", tracks=["a"])
FINAL_UPDATE = build_final_update("t", GREETING, person="a")


@pytest.fixture
def erasure_index():
    index = ErasureIndex()
    index.add(ERASURE)
    return index


@pytest.mark.parametrize(
    "event",
    [FINAL_UPDATE, replace(FINAL_UPDATE, person=None), build_correction(FINAL_UPDATE, "corrected")],
    ids=["update", "update_without_person", "correction"],
)
def test_earlier_event_on_track_of_person_is_erased(erasure_index, event):
    assert erasure_index.is_event_erased(event)


@pytest.mark.parametrize(
    "changed_fields",
    [
        {"tenant": "other"},
        {"meeting": "other"},
        {"person": "b"},
        {"person": None, "track": "b"},
        {"utterance": NOW_MS + 1},
    ],
    ids=["other_tenant", "other_meeting", "other_person", "other_track", "later_utterance"],
)
def test_unrelated_or_later_event_is_not_erased(erasure_index, changed_fields):
    assert not erasure_index.is_event_erased(replace(FINAL_UPDATE, **changed_fields))


def test_erasure_expires_after_topic_retention(erasure_index):
    after_retention_ms = NOW_MS + ERASURES.retention_ms + 1

    erasure_index.add(replace(ERASURE, meeting="other", at_ms=after_retention_ms))

    assert not erasure_index.is_event_erased(FINAL_UPDATE)

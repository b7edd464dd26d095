"""Serialization of events as records, and the exported JSON Schemas."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from infra.export_schemas import SCHEMA_DIRECTORY, render_schema_files
from surtitle.errors import InvalidEventError
from surtitle.schemas.coaching import Profile
from surtitle.schemas.events import MAX_MS, Audio, Meeting, Utterance
from surtitle.schemas.topics import (
    AUDIO,
    CATALOGUE,
    PROFILES,
    SETTINGS,
    SUBTITLES,
    UTTERANCES,
    Record,
)
from tests.support.events import EPOCH_MS
from tests.support.transcripts import make_line_update, make_timed_words

AUDIO_FRAME = Audio(meeting="m", track="t", epoch_ms=EPOCH_MS, offset=0, data=b"\0\0")
UTTERANCE = Utterance(
    meeting="m", track="t", utterance=0, end_ms=660, language="en", words=make_timed_words("Hi all")
)
HEADER_NAMES = st.sampled_from(["meeting", "rate", "offset", "codec", "x"])
RANDOM_HEADERS = st.lists(st.tuples(HEADER_NAMES, st.binary(max_size=9)))
RANDOM_VALUES = st.none() | st.binary(max_size=60)


def test_exported_schemas_are_up_to_date():
    exported_files = {path.name: path.read_text() for path in SCHEMA_DIRECTORY.iterdir()}

    assert exported_files == render_schema_files()


@given(topic=st.sampled_from(CATALOGUE), value=RANDOM_VALUES, headers=RANDOM_HEADERS)
@example(topic=AUDIO, value=b"\0\0", headers=[("offset", b"640"), ("x", b"\xff")])
@example(topic=SETTINGS, value=b'{"type": "meeting", "meeting": "m"}', headers=[])
@example(topic=AUDIO, value=None, headers=[("rate", b"5")])
def test_decode_arbitrary_record_returns_event_or_explains_error(topic, value, headers):
    valid_headers = AUDIO.encode(AUDIO_FRAME).headers
    try:
        event = topic.decode(Record(None, value, valid_headers + headers))
    except InvalidEventError as error:
        assert str(error)
    else:
        assert topic.decode(topic.encode(event)) == event


@given(epoch_ms=st.integers(0, MAX_MS), offset=st.integers(0, 2**48), data=st.binary())
def test_audio_frame_round_trips_through_record(epoch_ms, offset, data):
    frame = Audio(meeting="m", track="t", epoch_ms=epoch_ms, offset=offset, data=data)

    assert AUDIO.decode(AUDIO.encode(frame)) == frame


@pytest.mark.parametrize(
    ("topic", "event"),
    [
        pytest.param(UTTERANCES, UTTERANCE, id="utterance"),
        pytest.param(SUBTITLES, make_line_update("Hi all"), id="update"),
        pytest.param(SETTINGS, Meeting(meeting="m", languages=["en"]), id="meeting"),
    ],
)
def test_event_round_trips_through_record(topic, event):
    assert topic.decode(topic.encode(event)) == event


def test_empty_profile_is_encoded_as_tombstone():
    assert PROFILES.encode(Profile(person="p")) == Record(b"default/p", None, [])

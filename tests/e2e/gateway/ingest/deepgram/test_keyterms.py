"""The track glossary that the `keyterm` and `keywords` options create."""

import asyncio
from http import HTTPStatus

import pytest

from surtitle.schemas.events import Audio
from surtitle.schemas.topics import GLOSSARIES
from surtitle.streams.replay import read_table
from surtitle.streams.views.registry import Views
from tests.support.deepgram import CLOSE_STREAM, PCM_QUERY, exchange_messages
from tests.support.identifiers import make_meeting_name
from tests.support.kafka_topics import connect_kafka_transport

MEETING = make_meeting_name()


def make_audio_frame(track):
    return Audio(meeting=MEETING, track=track, epoch_ms=0, offset=0)


async def store_and_read_track_glossary(kafka_server):
    """Open track `a` with key terms, and return the glossary that the gateway stores for it."""
    term_options = {"keyterm": "Acme, Inc.", "keywords": "Etat:2"}
    await exchange_messages(
        kafka_server, [CLOSE_STREAM], **PCM_QUERY, **term_options, meeting=MEETING, track="a"
    )
    track_key = make_audio_frame("a").key
    transport = await connect_kafka_transport(kafka_server.client_settings)
    try:
        glossaries_by_key = await read_table(transport, GLOSSARIES, track_key)
    finally:
        await transport.close()
    return glossaries_by_key[track_key]


@pytest.fixture(scope="module")
def glossary_view(kafka_server):
    """A view that contains only the stored glossary of track `a`."""
    views = Views()
    glossary = asyncio.run(store_and_read_track_glossary(kafka_server))
    views.apply(glossary, now_ms=0)
    return views.glossaries


def test_track_glossary_keeps_commas_and_drops_weights(glossary_view):
    (glossary,) = glossary_view.get_glossaries(make_audio_frame("a"))
    assert glossary.terms == [["Acme, Inc."], ["Etat"]]


def test_track_glossary_does_not_apply_to_another_track(glossary_view):
    assert not glossary_view.get_glossaries(make_audio_frame("b"))


async def test_speaker_token_sets_keyterm_without_changing_meeting_glossary(service_client):
    speaker = await service_client.create_client_with_role("speaker")
    async with speaker.connect_websocket("/v1/listen", **PCM_QUERY, keyterm="Etat") as websocket:
        await websocket.send_str(CLOSE_STREAM)
        response = await websocket.receive_json()
    assert response["type"] == "Metadata"
    assert await service_client.get_status("GET", "glossary") == HTTPStatus.NOT_FOUND

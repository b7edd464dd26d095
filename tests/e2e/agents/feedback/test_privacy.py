"""Hints and reports on a running server, which only their speaker may receive."""

import asyncio
from http import HTTPStatus
from typing import NamedTuple

import pytest

from tests.support.api_client import ApiResponse, open_api_client
from tests.support.identifiers import make_meeting_name
from tests.support.waiting import RECEIVE_TIMEOUT_S, wait_until

LINE_WITH_THREE_FILLERS = "We have um sold uh more of the new chairs than we um hoped."
LINE_COUNT = 3
TOTAL_FILLER_COUNT = 9
PARTICIPANT_COUNT = 2
NO_MESSAGE_TIMEOUT_S = 0.2


class MeetingObservations(NamedTuple):
    """What a hesitant speaker and a fluent peer each received."""

    speaker_hint: dict
    speaker_report: dict
    peer_hint: dict | None
    peer_report_response: ApiResponse
    subtitle_event_types: list[str]


async def receive_event_types_until_flushed(websocket):
    """Return the types of the events that arrive until every participant's track is flushed."""
    event_types = []
    async with asyncio.timeout(RECEIVE_TIMEOUT_S):
        while event_types.count("flushed") < PARTICIPANT_COUNT:
            event = await websocket.receive_json()
            event_types.append(event["type"])
    return event_types


async def receive_optional_message(websocket):
    try:
        return await websocket.receive_json(timeout=NO_MESSAGE_TIMEOUT_S)
    except TimeoutError:
        return None


async def wait_for_complete_report(client):
    async def fetch_complete_report():
        report = await client.request("GET", "report")
        return report if len(report["fillers"]) == TOTAL_FILLER_COUNT else None

    return await wait_until(fetch_complete_report)


async def observe_meeting(server_url):
    meeting = make_meeting_name()
    async with open_api_client(server_url, meeting) as admin:
        speaker = await admin.create_client_with_role("host", person=f"{meeting}-speaker")
        peer = await admin.create_client_with_role("host", person=f"{meeting}-peer")
        async with (
            speaker.connect_websocket("hints") as speaker_hints,
            peer.connect_websocket("hints") as peer_hints,
            peer.connect_websocket("subtitles", history="all") as subtitles,
        ):
            await speaker.send_text_lines(*[LINE_WITH_THREE_FILLERS] * LINE_COUNT)
            speaker_hint = await speaker_hints.receive_json()
            await peer.send_text_lines("Thanks.")
            subtitle_event_types = await receive_event_types_until_flushed(subtitles)
            peer_hint = await receive_optional_message(peer_hints)
        return MeetingObservations(
            speaker_hint=speaker_hint,
            speaker_report=await wait_for_complete_report(speaker),
            peer_hint=peer_hint,
            peer_report_response=await peer.send_request("GET", "report"),
            subtitle_event_types=subtitle_event_types,
        )


@pytest.fixture(scope="module")
def observations(module_server):
    return asyncio.run(observe_meeting(module_server.url))


def test_speaker_receives_filler_hint(observations):
    assert observations.speaker_hint["advice"]["type"] == "filler"


def test_peer_receives_no_hint(observations):
    assert observations.peer_hint is None


def test_subtitle_stream_contains_no_hint(observations):
    assert "hint" not in observations.subtitle_event_types


def test_speaker_report_quotes_context_of_fillers(observations):
    assert observations.speaker_report["fillers"][0]["before"] == "We have"


def test_peer_report_excludes_speaker_fillers(observations):
    response = observations.peer_report_response

    # The peer has no report until their own line is stored.
    assert response.status == HTTPStatus.NOT_FOUND or response.body["fillers"] == []

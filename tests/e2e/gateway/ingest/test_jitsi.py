"""A Jitsi conference with two simultaneous speakers."""

import asyncio
from typing import NamedTuple

import pytest

from tests.support.api_client import open_api_client
from tests.support.identifiers import make_meeting_name
from tests.support.rtp_packets import (
    ScheduledPacket,
    build_jitsi_media_message,
    build_packets,
    replay_in_real_time,
    simulate_network,
)
from tests.support.speech import synthesize_speech
from tests.support.texts import GREETING, PLAN, assert_transcript_matches

TEXTS_BY_TAG = {"one-a0": GREETING, "two-a0": PLAN}
# The second source has no `start` message, so its endpoint ID is the prefix of its tag.
START_MESSAGE = {
    "event": "start",
    "start": {"tag": "one-a0", "customParameters": {"endpointId": "first"}},
}


class ConferenceResult(NamedTuple):
    """The messages that the bridge received, and the meeting's lines."""

    responses: list[dict]
    lines: list[dict]


def build_media_messages():
    """Return both sources' media messages, interleaved and with jitter."""
    scheduled_messages = []
    for tag, text in TEXTS_BY_TAG.items():
        for send_time_s, packet in build_packets(synthesize_speech(text), ssrc=1):
            message = build_jitsi_media_message(packet, tag)
            scheduled_messages.append(ScheduledPacket(send_time_s, message))
    return simulate_network(scheduled_messages, loss_rate=0, max_jitter_s=0.04)


async def run_conference(server):
    scheduled_messages = build_media_messages()
    async with open_api_client(server.url, make_meeting_name()) as client:
        async with client.connect_websocket(
            "/v1/jitsi", sessionId=client.meeting, language="en"
        ) as websocket:
            await websocket.send_json({"event": "info"})
            await websocket.send_json(START_MESSAGE)
            async for message in replay_in_real_time(scheduled_messages):
                await websocket.send_json(message)
            await websocket.send_json({"event": "session-end"})
            responses = [frame.json() async for frame in websocket]
        return ConferenceResult(responses, await client.wait_for_lines(2))


@pytest.fixture(scope="module")
def conference_result(embedded_server):
    return asyncio.run(run_conference(embedded_server))


async def test_ping_returns_pong_with_same_id(api_client):
    async with api_client.connect_websocket("/v1/jitsi", sessionId=api_client.meeting) as websocket:
        await websocket.send_json({"event": "ping", "id": 4})
        assert await websocket.receive_json() == {"event": "pong", "id": 4}


def test_bridge_receives_only_transcription_results(conference_result):
    event_names = {response["event"] for response in conference_result.responses}
    assert event_names == {"transcription-result"}


def test_bridge_receives_interim_result_first(conference_result):
    assert conference_result.responses[0]["is_interim"]


def test_bridge_receives_final_transcript_of_each_endpoint(conference_result):
    texts_by_endpoint = {
        response["participant"]["id"]: response["transcript"][0]["text"]
        for response in conference_result.responses
        if not response["is_interim"]
    }
    assert_transcript_matches(texts_by_endpoint["first"], GREETING)
    assert_transcript_matches(texts_by_endpoint["two"], PLAN)


def test_lines_have_prefixed_endpoint_id_as_person(conference_result):
    assert {line["person"] for line in conference_result.lines} == {"jitsi-first", "jitsi-two"}

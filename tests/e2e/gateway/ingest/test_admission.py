"""Track ownership, the tenant's speaker quota, and the end of a meeting."""

from dataclasses import replace
from typing import NamedTuple

import aiohttp
import numpy as np
import pytest

from tests.support.deepgram import CLOSE_STREAM, PCM_QUERY
from tests.support.rtp_packets import (
    ScheduledPacket,
    build_jitsi_media_message,
    build_packets,
    register_rtp_track,
    send_packets,
)
from tests.support.secured_gateway import SINGLE_SPEAKER_API_KEY
from tests.support.speech import SAMPLE_RATE
from tests.support.texts import GREETING
from tests.support.waiting import receive_until

MEETING_ENDED_MESSAGE = "the meeting has ended"
# 20 ms of 48 kHz stereo s16le.
LIVEKIT_FRAME_BYTES = 3840
MIN_DEVICE_SECRET_LENGTH = 16
# Not digital silence, for which DTX would send no packets.
NOISE_FLOOR_AMPLITUDE = 1e-4


class ClosedTrack(NamedTuple):
    """A track's name as viewers see it, and the query with which its speaker can resume it."""

    public_name: str
    resume_query: dict


async def join_as_person(link_client, device_secret):
    """Exchange a shared link's token for a personal one, and return a client that uses it."""
    join_response = await link_client.request("POST", "join", {"secret": device_secret})
    return replace(link_client, token=join_response["token"])


@pytest.fixture
async def open_and_close_track(service_client):
    """A function that opens and closes a resumable track with an anonymous speaker's token."""
    speaker = await service_client.create_client_with_role("speaker")

    async def run_connection(**query):
        async with speaker.connect_websocket(
            "/v1/listen", **PCM_QUERY, resumable="true", **query
        ) as websocket:
            response = await websocket.receive_json()
            await websocket.send_str(CLOSE_STREAM)
            flushed = await receive_until(
                viewer_websocket, lambda event: event["type"] == "flushed"
            )
        resume_query = {"track": response["track"], "resume": response["resume"]}
        return ClosedTrack(flushed["track"], resume_query)

    async with service_client.connect_websocket("subtitles", history="all") as viewer_websocket:
        yield run_connection


@pytest.fixture
def single_speaker_client(service_client):
    """A client of the tenant that has a quota of one speaker.

    The meeting is fixed, so that a test takes over the previous test's track if that is still
    closing, instead of being rejected because of it.
    """
    return replace(service_client, meeting="quota", token=SINGLE_SPEAKER_API_KEY)


@pytest.fixture
async def quota_holder_websocket(single_speaker_client):
    """The open text track `a`, which uses the tenant's whole quota."""
    async with single_speaker_client.connect_websocket("text", track="a") as websocket:
        yield websocket


async def test_speaker_cannot_take_over_track_of_another_person(service_client):
    link_client = await service_client.create_client_with_role("speaker")
    first_speaker = await join_as_person(link_client, "a" * MIN_DEVICE_SECRET_LENGTH)
    second_speaker = await join_as_person(link_client, "b" * MIN_DEVICE_SECRET_LENGTH)
    await first_speaker.send_text_lines(GREETING, track="mic")
    (first_line,) = await service_client.wait_for_lines()
    await second_speaker.send_text_lines(GREETING, track=first_line["track"])
    lines = await service_client.wait_for_lines(2)
    assert len({line["track"] for line in lines}) == 2
    assert len({line["person"] for line in lines}) == 2


async def test_anonymous_speaker_resumes_track_with_secret_name(open_and_close_track):
    first_track = await open_and_close_track(track="mic")
    second_track = await open_and_close_track(**first_track.resume_query)
    assert second_track.public_name == first_track.public_name


async def test_anonymous_speaker_cannot_resume_track_with_public_name(open_and_close_track):
    first_track = await open_and_close_track(track="mic")
    second_track = await open_and_close_track(
        track=first_track.public_name, resume=first_track.resume_query["resume"]
    )
    assert second_track.public_name != first_track.public_name


async def test_anonymous_speakers_with_same_track_option_get_separate_tracks(open_and_close_track):
    first_track = await open_and_close_track(track="mic")
    second_track = await open_and_close_track(track="mic")
    assert second_track.public_name != first_track.public_name


@pytest.mark.usefixtures("quota_holder_websocket")
@pytest.mark.parametrize("path", ["text", "/v1/listen"])
async def test_text_track_counts_against_tenant_quota(single_speaker_client, path):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503") as error_info:
        await single_speaker_client.connect_websocket(path)
    assert "quota of 1" in error_info.value.headers["dg-error"]


@pytest.mark.usefixtures("quota_holder_websocket")
async def test_exhausted_quota_does_not_affect_another_tenant(service_client):
    await service_client.send_text_lines(GREETING)
    assert await service_client.wait_for_lines()


async def test_exhausted_quota_allows_takeover_of_same_track(
    single_speaker_client, quota_holder_websocket
):
    await single_speaker_client.send_text_lines(GREETING, track="a")
    error = await quota_holder_websocket.receive_json()
    assert "newer connection" in error["description"]


async def test_ending_meeting_stops_rtp_livekit_and_jitsi_tracks(embedded_server, api_client):
    expected_ended_tracks = {"rtp", "livekit", "jitsi"}
    # LiveKit gets its error on the WebSocket. The other two get a status event.
    expected_rejected_tracks = {"rtp", "jitsi"}
    ssrc = await register_rtp_track(api_client, "rtp")
    quiet_audio = np.full(SAMPLE_RATE, NOISE_FLOOR_AMPLITUDE)
    scheduled_packets = build_packets(quiet_audio, ssrc)

    async def send_on_all_tracks(packet):
        await send_packets([ScheduledPacket(0, packet)], embedded_server.rtp_port)
        await jitsi_websocket.send_json(build_jitsi_media_message(packet, "jitsi"))
        await livekit_websocket.send_bytes(bytes(LIVEKIT_FRAME_BYTES))

    async with (
        api_client.connect_websocket("subtitles", history="all") as viewer_websocket,
        api_client.connect_websocket("livekit", track="livekit") as livekit_websocket,
        api_client.connect_websocket("/v1/jitsi", sessionId=api_client.meeting) as jitsi_websocket,
    ):
        await send_on_all_tracks(scheduled_packets[0].packet)
        # The pong confirms that the gateway has processed the preceding media message.
        await jitsi_websocket.send_json({"event": "ping"})
        await jitsi_websocket.receive_json()
        await api_client.request("PUT", "", {"ended": True})
        await send_on_all_tracks(scheduled_packets[1].packet)

        livekit_error = await livekit_websocket.receive_json()
        ended_tracks = set()
        rejected_tracks = set()
        while ended_tracks < expected_ended_tracks or rejected_tracks < expected_rejected_tracks:
            event = await receive_until(viewer_websocket, lambda event: event.get("track"))
            if event["type"] == "flushed" and event["ended"]:
                ended_tracks.add(event["track"])
            elif event.get("message") == MEETING_ENDED_MESSAGE:
                rejected_tracks.add(event["track"])

    assert livekit_error["description"] == MEETING_ENDED_MESSAGE
    assert ended_tracks == expected_ended_tracks
    assert rejected_tracks == expected_rejected_tracks

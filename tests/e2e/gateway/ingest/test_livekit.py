"""A LiveKit track egress that is muted between two utterances."""

import asyncio
import time
from typing import NamedTuple

import pytest

from surtitle.audio.pcm import encode_s16le
from tests.support.api_client import join_committed_text, open_api_client
from tests.support.identifiers import make_meeting_name
from tests.support.rtp_packets import ScheduledPacket, replay_in_real_time
from tests.support.speech import SAMPLE_RATE, resample_audio, synthesize_speech
from tests.support.texts import GREETING, PLAN, assert_transcript_matches

EGRESS_SAMPLE_RATE = 48_000
CHANNEL_COUNT = 2
BYTES_PER_SAMPLE = 2
BYTES_PER_S = BYTES_PER_SAMPLE * CHANNEL_COUNT * EGRESS_SAMPLE_RATE
# Not a multiple of the sample size, so that chunk boundaries split samples.
CHUNK_BYTES = 3842
MUTE_DURATION_S = 1.5
TIMESTAMP_TOLERANCE_S = 0.5


class EgressResult(NamedTuple):
    """The two recognized lines, and the wall-clock time between the starts of their audio."""

    first_line: dict
    second_line: dict
    interval_s: float


async def send_speech(websocket, text):
    """Send `text` as stereo speech in real time. Return the monotonic time of its start."""
    mono_audio = resample_audio(synthesize_speech(text), SAMPLE_RATE, EGRESS_SAMPLE_RATE)
    pcm = encode_s16le(mono_audio.repeat(CHANNEL_COUNT))
    scheduled_chunks = [
        ScheduledPacket(offset / BYTES_PER_S, pcm[offset : offset + CHUNK_BYTES])
        for offset in range(0, len(pcm), CHUNK_BYTES)
    ]
    start_s = time.monotonic()
    async for chunk in replay_in_real_time(scheduled_chunks):
        await websocket.send_bytes(chunk)
    return start_s


async def run_egress(server):
    async with open_api_client(server.url, make_meeting_name()) as client:
        speaker = await client.create_client_with_role("speaker", person="p1", name="Host")
        url = f"{client.build_url('livekit')}?token={speaker.token}&language=en"
        headers = {"Content-Type": "audio/x-raw"}
        async with client.session.ws_connect(url, headers=headers) as websocket:
            first_start_s = await send_speech(websocket, GREETING)
            await websocket.send_json({"muted": True})
            await asyncio.sleep(MUTE_DURATION_S)
            await websocket.send_json({"muted": False})
            second_start_s = await send_speech(websocket, PLAN)
        first_line, second_line = await client.wait_for_lines(2)
    return EgressResult(first_line, second_line, second_start_s - first_start_s)


@pytest.fixture(scope="module")
def egress_result(embedded_server):
    return asyncio.run(run_egress(embedded_server))


def test_egress_is_transcribed(egress_result):
    text = join_committed_text(egress_result.first_line, egress_result.second_line)
    assert_transcript_matches(text, f"{GREETING} {PLAN}")


def test_egress_takes_identity_from_token_in_url(egress_result):
    assert egress_result.first_line["speaker"] == "Host"
    assert egress_result.first_line["person"] == "p1"


def test_egress_timestamps_include_mute_duration(egress_result):
    first_start_ms = egress_result.first_line["committed"][0]["start_ms"]
    second_start_ms = egress_result.second_line["committed"][0]["start_ms"]
    interval_s = (second_start_ms - first_start_ms) / 1000
    assert interval_s == pytest.approx(egress_result.interval_s, abs=TIMESTAMP_TOLERANCE_S)

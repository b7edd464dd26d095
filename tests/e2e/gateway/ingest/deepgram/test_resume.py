"""A client that resumes its track on a second connection, in the middle of an utterance."""

import asyncio
from typing import NamedTuple

import numpy as np
import pytest

from surtitle.audio.pcm import encode_s16le
from tests.support.api_client import join_committed_text, open_api_client
from tests.support.deepgram import CLOSE_STREAM, PCM_QUERY, join_final_transcripts
from tests.support.identifiers import make_meeting_name
from tests.support.speech import SAMPLE_RATE, make_silence, synthesize_speech
from tests.support.texts import BUDGET, GREETING, assert_transcript_matches
from tests.support.waiting import receive_until

BYTES_PER_SAMPLE = 2
PAUSE_S = 1
# The first connection sends this much of the second utterance.
INTERRUPTED_AFTER_S = 1.5
# The second connection repeats this much of the first connection's audio.
OVERLAP_S = 2


class ResumeResult(NamedTuple):
    """The final text that the client received, the first connection's error, and the lines."""

    client_transcript: str
    old_connection_error: dict
    lines: list[dict]


async def run_resumed_track(client):
    """Send two utterances, and switch to a second connection during the second one."""
    greeting_audio = synthesize_speech(GREETING)
    audio = np.concatenate([greeting_audio, make_silence(PAUSE_S), synthesize_speech(BUDGET)])
    pcm = encode_s16le(audio)
    sent_sample_count = len(greeting_audio) + int((PAUSE_S + INTERRUPTED_AFTER_S) * SAMPLE_RATE)
    resume_offset = sent_sample_count - OVERLAP_S * SAMPLE_RATE
    query = PCM_QUERY | {"meeting": client.meeting}

    async with client.connect_websocket("/v1/listen", **query, resumable="true") as old_websocket:
        resume_parameters = await old_websocket.receive_json()
        await old_websocket.send_bytes(pcm[: sent_sample_count * BYTES_PER_SAMPLE])
        first_result = await receive_until(old_websocket, lambda message: message.get("is_final"))
        async with client.connect_websocket(
            "/v1/listen",
            **query,
            track=resume_parameters["track"],
            resume=resume_parameters["resume"],
            offset=resume_offset,
            final_until=first_result["start"] + first_result["duration"],
        ) as new_websocket:
            await new_websocket.send_bytes(pcm[resume_offset * BYTES_PER_SAMPLE :])
            await new_websocket.send_str(CLOSE_STREAM)
            later_responses = [message.json() async for message in new_websocket]
        error = await receive_until(old_websocket, lambda message: message["type"] == "Error")

    client_transcript = join_final_transcripts([first_result, *later_responses])
    return ResumeResult(client_transcript, error, await client.wait_for_lines(2))


@pytest.fixture(scope="module")
def resume_result(module_server):
    async def run_scenario():
        async with open_api_client(module_server.url, make_meeting_name()) as client:
            return await run_resumed_track(client)

    return asyncio.run(run_scenario())


def test_resume_closes_old_connection_with_error(resume_result):
    assert "newer connection" in resume_result.old_connection_error["description"]


def test_resume_neither_loses_nor_duplicates_words(resume_result):
    assert_transcript_matches(resume_result.client_transcript, f"{GREETING} {BUDGET}")


def test_resumed_client_receives_same_words_as_viewers(resume_result):
    viewer_transcript = join_committed_text(*resume_result.lines)
    assert resume_result.client_transcript.split() == viewer_transcript.split()

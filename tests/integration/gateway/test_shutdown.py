"""The client's view of a gateway that shuts down while it receives audio."""

import asyncio
from contextlib import aclosing

import pytest

from surtitle.client import connect
from surtitle.errors import SurtitleError
from surtitle.schemas.events import Flushed
from surtitle.schemas.topics import AUDIO, SUBTITLES
from tests.support.in_process_gateway import MEETING, run_gateway

SAMPLE_RATE = 8000
BYTES_PER_SAMPLE = 2
BYTES_PER_S = BYTES_PER_SAMPLE * SAMPLE_RATE
FIRST_CHUNK_DURATION_S = 120


async def generate_throttled_recording():
    """Yield two chunks at once. The first exceeds the burst limit, so the second stays unread."""
    yield bytes(FIRST_CHUNK_DURATION_S * BYTES_PER_S)
    yield bytes(BYTES_PER_S)


async def test_client_speak_raises_if_draining_gateway_drops_audio(shared_transport):
    async with (
        run_gateway(shared_transport) as gateway,
        connect(url=gateway.client.base_url, api_key=gateway.client.token) as client,
        aclosing(shared_transport.follow([AUDIO])) as audio_frames,
    ):
        await anext(audio_frames)  # The end of the backlog.
        speak_task = asyncio.create_task(
            client.speak(
                generate_throttled_recording(), meeting=MEETING, track="t", rate=SAMPLE_RATE
            )
        )
        frame = await anext(audio_frames)
        gateway.context.lifecycle.mark_draining()
        while frame.then is None:
            frame = await anext(audio_frames)
        # No ASR stage runs, so the test acknowledges the end of the track.
        flushed = Flushed(**frame.track_ids, epoch_ms=frame.epoch_ms, end_ms=0, ended=True)
        await shared_transport.send(SUBTITLES, flushed)
        with pytest.raises(SurtitleError, match="before the audio's end"):
            await speak_task

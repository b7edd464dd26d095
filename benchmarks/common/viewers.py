"""Clients that follow a meeting's subtitles."""

import time

import msgspec

from surtitle.schemas.events import Status
from surtitle.schemas.topics import SUBTITLES
from tests.support.api_client import ApiClient
from tests.support.fault_injection import ReceivedEvent

SENT_TIME_KEY = '"sent_ms":'
UNIX_TIME_MS_DIGIT_COUNT = 13


async def record_subtitle_events(
    api_client: ApiClient, received_events: list[ReceivedEvent]
) -> None:
    """Append each event of the meeting to `received_events`, until cancelled."""
    decoder = msgspec.json.Decoder(SUBTITLES.event_union | Status)
    async with api_client.connect_websocket("subtitles") as websocket:
        async for message in websocket:
            received_events.append(ReceivedEvent(time.monotonic(), decoder.decode(message.data)))


async def record_delivery_latencies(
    api_client: ApiClient, language: str, latencies_s: list[float]
) -> None:
    """Append each update's latency from the subtitles stage to `latencies_s`, until cancelled."""
    async with api_client.connect_websocket("subtitles", language=language) as websocket:
        async for message in websocket:
            # A substring search is cheaper than decoding, and one process runs all the viewers.
            _, _, text_after_key = message.data.partition(SENT_TIME_KEY)
            if text_after_key:
                sent_ms = int(text_after_key[:UNIX_TIME_MS_DIGIT_COUNT])
                latencies_s.append(time.time() - sent_ms / 1000)

"""A WebSocket for timed text, from a client that does its own speech recognition."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import WSMsgType, web

from surtitle.errors import InvalidEventError
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.ingest.admission import (
    TrackOptions,
    admit_track,
    build_track,
    require_active_meeting,
    require_speaker_capacity,
)
from surtitle.gateway.ingest.text_track import TextMessage, TextTrack
from surtitle.gateway.ingest.token_bucket import TokenBucket
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.websocket import create_websocket, run_websocket
from surtitle.schemas.events import Event, Track, Utterance
from surtitle.schemas.topics import SETTINGS, TOKENS, UTTERANCES
from surtitle.schemas.validation import decode_json
from surtitle.streams.clock import get_time_ms
from surtitle.streams.transport import Transport, TransportError

MIN_MESSAGE_INTERVAL_S = 0.02
# The rate limit counts only final words, because each message repeats the tentative ones.
MAX_WORDS_PER_S = 20
MAX_BURST_WORDS = 5000


async def ingest_text(context: RequestContext[TrackOptions, None]) -> web.WebSocketResponse:
    """Receive timed words instead of audio."""
    gateway = context.gateway
    websocket = create_websocket()
    track = build_track(context.principal, context.get_meeting().meeting, context.query)
    require_speaker_capacity(gateway, track)
    with (
        admit_track(gateway, track, keep_settings=False) as lease,
        gateway.track_registry.register_text_track(track),
    ):
        await gateway.settings_writer.write_record(SETTINGS, track)
        await websocket.prepare(context.request)
        text_track = TextTrack(track, epoch_ms=get_time_ms())
        try:
            await run_websocket(
                context,
                websocket,
                _read_messages(gateway, websocket, track, text_track),
                lease.raise_when_revoked(),
                gateway.lifecycle.wait_until_draining(),
            )
        finally:
            with suppress(TransportError):
                await _publish_events(gateway.transport, text_track.close())
    return websocket


async def _read_messages(
    gateway: GatewayContext, websocket: web.WebSocketResponse, track: Track, text_track: TextTrack
) -> None:
    """Publish the events of each message, and throttle a client that exceeds the rate limits."""
    token_bucket = TokenBucket(MAX_WORDS_PER_S, MAX_BURST_WORDS)
    async for frame in websocket:
        if frame.type is WSMsgType.BINARY:
            raise InvalidEventError("this WebSocket accepts JSON text frames, not audio")
        require_active_meeting(gateway, track)
        if frame.type is not WSMsgType.TEXT:
            continue
        spoken_languages = gateway.views.settings.get_spoken_languages(track)
        default_language = spoken_languages[0] if len(spoken_languages) == 1 else None
        message = decode_json(TextMessage, frame.data)
        events = text_track.process_message(message, default_language)
        await _publish_events(gateway.transport, events)
        final_word_count = sum(len(event.words) for event in events if isinstance(event, Utterance))
        delay_s = token_bucket.consume_tokens(final_word_count, time.monotonic())
        await asyncio.sleep(max(MIN_MESSAGE_INTERVAL_S, delay_s))


async def _publish_events(transport: Transport, events: Sequence[Event]) -> None:
    """Send `events` to the ASR stage's output topics, and wait for their delivery."""
    deliveries = []
    for event in events:
        topic = UTTERANCES if isinstance(event, Utterance) else TOKENS
        deliveries.append(transport.send(topic, event))
    await asyncio.gather(*deliveries)

"""Handlers that deliver a meeting's subtitle and status events, in the topics' own format."""

from contextlib import aclosing
from typing import Annotated, Literal

import msgspec
from aiohttp import WSMsgType, web
from msgspec import Meta, Struct

from surtitle.gateway.api.meetings import build_ended_status
from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.meeting_feed import ORIGINALS_ONLY, matches_language_filter
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.websocket import create_websocket, run_send_only_websocket, send_json
from surtitle.schemas.events import Meeting, MeetingEvent
from surtitle.streams import metrics
from surtitle.streams.replay import follow_meeting
from surtitle.text.languages import normalize_language_code


class HistoryQuery(Struct):
    """The translations to include. An empty list selects all of them."""

    language: Annotated[list[str], Meta(max_length=4)] = []

    def build_language_filter(self) -> frozenset[str]:
        """Return the normalized language codes. `ORIGINALS_ONLY` is kept unchanged."""
        return frozenset(
            tag if tag == ORIGINALS_ONLY else normalize_language_code(tag) for tag in self.language
        )


class SubtitlesQuery(HistoryQuery):
    """The translations to include, and how much history precedes the live events."""

    history: Literal["recent", "all"] = "recent"


async def stream_subtitles(context: RequestContext[SubtitlesQuery, None]) -> web.WebSocketResponse:
    """Stream the subtitles. Each `language` is translated while a viewer requests it."""
    meeting = context.get_meeting()
    languages = context.query.build_language_filter()
    if context.query.history == "all":
        slot_type = SlotType.FULL_REPLAY
        send_events = _send_events_from_start
    else:
        slot_type = SlotType.VIEWER
        send_events = _send_events_from_feed
    with context.gateway.connection_limiter.acquire_slot(slot_type):
        websocket = create_websocket()
        await websocket.prepare(context.request)
        with metrics.VIEWERS.track_inprogress():
            sender = send_events(context, websocket, meeting, languages)
            await run_send_only_websocket(context, websocket, sender)
    return websocket


async def get_history(context: RequestContext[HistoryQuery, None]) -> list[MeetingEvent]:
    """Return the meeting so far: one update for each line, then refinements and corrections."""
    gateway = context.gateway
    languages = context.query.build_language_filter()
    with gateway.connection_limiter.acquire_slot(SlotType.VIEWER):
        async with gateway.meeting_feeds.acquire_feed(context.get_meeting()) as feed:
            transcript = await feed.load_full_transcript()
            events = transcript.to_events()
    return [event for event in events if matches_language_filter(event, languages)]


async def _send_events_from_feed(
    context: RequestContext,
    websocket: web.WebSocketResponse,
    meeting: Meeting,
    languages: frozenset[str],
) -> None:
    """Send the recent history and the live events from the feed that all viewers share."""
    async with context.gateway.meeting_feeds.acquire_feed(meeting) as feed:
        with feed.register_viewer(languages) as encoded_events:
            # The meeting may have ended while the viewer was disconnected, or the feed loading.
            if context.get_meeting().ended:
                encoded_events.put(msgspec.json.encode(build_ended_status(meeting)))
            async for encoded_event in encoded_events:
                await websocket.send_frame(encoded_event, WSMsgType.TEXT)


async def _send_events_from_start(
    context: RequestContext,
    websocket: web.WebSocketResponse,
    meeting: Meeting,
    languages: frozenset[str],
) -> None:
    """Send every event since the meeting's start, from a topic reader for this viewer alone."""
    gateway = context.gateway
    async with (
        gateway.meeting_feeds.acquire_feed(meeting) as feed,
        aclosing(follow_meeting(gateway.transport, meeting.key)) as events,
    ):
        # The viewer is registered only to keep its language subscriptions renewed.
        with feed.register_viewer(languages):
            async for event in events:
                if matches_language_filter(event, languages):
                    await send_json(websocket, event)

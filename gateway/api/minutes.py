"""Handlers that generate, edit and return a meeting's minutes."""

import asyncio
from http import HTTPStatus
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.coaching import Minutes, MinutesItem
from surtitle.schemas.topics import MINUTES
from surtitle.schemas.transcript import Line, is_in_language
from surtitle.streams.replay import read_table, read_transcript_lines
from surtitle.streams.views.erasures import ErasureIndex

DEFAULT_MINUTES_LANGUAGE = "en"


class MinutesQuery(Struct):
    """The response format: JSON or Markdown."""

    format: Literal["json", "md"] = "json"


class MinutesEditRequest(Struct):
    """The items that replace all items of the minutes."""

    items: Annotated[list[MinutesItem], Meta(max_length=300)]


async def get_minutes(context: RequestContext[MinutesQuery, None]) -> Minutes | web.Response:
    """Return the minutes as JSON or Markdown."""
    gateway = context.gateway
    with gateway.connection_limiter.acquire_slot(SlotType.REPORT):
        minutes = await _read_stored_minutes(context)
        if minutes is None:
            raise ApiError(HTTPStatus.NOT_FOUND, "the host has not generated the minutes yet")
        if context.query.format == "json":
            return minutes
        lines = await _read_original_lines(context)
        markdown = gateway.report_service.render_markdown(minutes, context.get_meeting(), lines)
    return web.Response(text=markdown, content_type="text/markdown")


async def generate_minutes(context: RequestContext) -> Minutes:
    """Generate the minutes from the transcript, replacing any earlier minutes."""
    gateway = context.gateway
    with gateway.connection_limiter.acquire_slot(SlotType.REPORT):
        lines = await _read_original_lines(context)
        if not lines:
            message = f"meeting {context.meeting_name!r} has no transcript yet"
            raise ApiError(HTTPStatus.NOT_FOUND, message)
        minutes = await asyncio.to_thread(
            gateway.report_service.write_minutes, context.get_meeting(), lines
        )
    # A language model is slow enough for an erasure to arrive during the generation.
    minutes = _remove_erased_items(minutes, gateway.views.erasures)
    await gateway.transport.send(MINUTES, minutes)
    return minutes


async def edit_minutes(context: RequestContext[None, MinutesEditRequest]) -> Minutes:
    """Replace the items of the minutes."""
    stored_minutes = await _read_stored_minutes(context)
    language = DEFAULT_MINUTES_LANGUAGE if stored_minutes is None else stored_minutes.language
    minutes = Minutes(
        **context.get_meeting().meeting_ids, items=context.body.items, language=language
    )
    await context.gateway.transport.send(MINUTES, minutes)
    return minutes


async def _read_original_lines(context: RequestContext) -> list[Line]:
    """Return the meeting's lines that have committed words, without their translations."""
    lines = await read_transcript_lines(context.gateway.transport, context.get_meeting().key)
    return [line for line in lines if line.committed and is_in_language(line.latest, None)]


async def _read_stored_minutes(context: RequestContext) -> Minutes | None:
    meeting_key = context.get_meeting().key
    minutes_by_key = await read_table(context.gateway.transport, MINUTES, meeting_key)
    return minutes_by_key.get(meeting_key)


def _remove_erased_items(minutes: Minutes, erasures: ErasureIndex) -> Minutes:
    """Return `minutes` without the items that cite an erased line."""

    def cites_erased_line(item: MinutesItem) -> bool:
        return any(
            erasures.is_speech_erased(minutes.meeting_key, citation.utterance, track=citation.track)
            for citation in item.lines
        )

    return replace(minutes, items=[item for item in minutes.items if not cites_erased_line(item)])

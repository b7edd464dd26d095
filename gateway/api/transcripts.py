"""Handlers that export a meeting's transcript and correct its lines."""

import asyncio
from http import HTTPStatus
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, structs

from surtitle.formats.subtitles import MEDIA_TYPES, ExportOptions, NoSubtitlesError, export_meeting
from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.schemas.events import MAX_CORRECTION_LENGTH, Correction, Language, Millis, Name
from surtitle.schemas.topics import CORRECTIONS
from surtitle.schemas.validation import validate_fields
from surtitle.streams.clock import get_time_ms
from surtitle.streams.replay import read_transcript_lines


class CorrectionRequest(Struct):
    """The new text of a line. `language` selects a translation, and null the original."""

    track: Name
    utterance: Millis
    text: Annotated[str, Meta(max_length=MAX_CORRECTION_LENGTH)]
    language: Language | None = None


async def export_transcript(context: RequestContext[ExportOptions, None]) -> web.Response:
    """Export the meeting so far as a text, JSON, WebVTT or SubRip file."""
    gateway = context.gateway
    options = context.query
    with gateway.connection_limiter.acquire_slot(SlotType.FULL_REPLAY):
        meeting_key = context.get_meeting().key
        lines = await read_transcript_lines(gateway.transport, meeting_key)
        try:
            text = await asyncio.to_thread(
                export_meeting, lines, meeting_key, options, gateway.cue_rules
            )
        except NoSubtitlesError as error:
            raise ApiError(HTTPStatus.NOT_FOUND, str(error)) from None
    return web.Response(text=text, content_type=MEDIA_TYPES[options.format])


async def correct_line(context: RequestContext[None, CorrectionRequest]) -> None:
    """Replace the text of a line for all viewers. With `language`, replace that translation."""
    correction = validate_fields(
        Correction,
        **context.get_meeting().meeting_ids,
        **structs.asdict(context.body),
        at_ms=get_time_ms(),
    )
    if correction.language is None:
        correction = await _add_retranslation_targets(context.gateway, correction)
    await context.gateway.transport.send(CORRECTIONS, correction)


async def _add_retranslation_targets(gateway: GatewayContext, correction: Correction) -> Correction:
    """Add the languages into which the corrected original has been translated.

    The correction is returned unchanged if its line has expired from the topics, as a line from
    the review queue may have.
    """
    async with gateway.meeting_feeds.acquire_feed(correction) as feed:
        recent_transcript = feed.recent_history.transcript
        correction_with_targets = recent_transcript.add_retranslation_targets(correction)
        if correction_with_targets is None:
            with gateway.connection_limiter.acquire_slot(SlotType.FULL_REPLAY):
                full_transcript = await feed.load_full_transcript()
            correction_with_targets = full_transcript.add_retranslation_targets(correction)
    return correction_with_targets or correction

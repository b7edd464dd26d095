"""A client connection that reads and writes the Kafka topics directly."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from typing import override

from surtitle.client.connection import Connection
from surtitle.errors import SurtitleError
from surtitle.formats.cues import CueRules
from surtitle.formats.glossary import parse_glossary
from surtitle.formats.subtitles import ExportOptions, export_meeting
from surtitle.schemas.events import (
    Audio,
    LoadLevelPin,
    LoadReport,
    Meeting,
    MeetingEvent,
    Status,
    Track,
)
from surtitle.schemas.topics import GLOSSARIES, LOAD, PINS, SETTINGS, STATUS
from surtitle.schemas.validation import validate_fields
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.replay import follow_meeting, read_transcript_lines, replay_events
from surtitle.streams.track_writer import TrackWriter
from surtitle.streams.transport import EndOfBacklog, Transport
from surtitle.streams.views.cluster_load import REPORT_TTL_MS

# Substitutes for the meeting name when only a tenant name needs validation.
PLACEHOLDER_MEETING = "any"


class KafkaConnection(Connection):
    """A connection to the topics. It subscribes to no language, so `language` is ignored."""

    def __init__(self, transport: Transport, cue_rules: CueRules) -> None:
        self._transport = transport
        self._cue_rules = cue_rules

    @override
    async def send_audio(self, track: Track, pcm: AsyncIterable[bytes], sample_rate: int) -> None:
        subscribed = asyncio.Event()
        async with run_in_background(self._raise_on_rejection(track, subscribed)):
            await subscribed.wait()
            await self._transport.send(SETTINGS, track)
            frame_template = validate_fields(
                Audio, **track.track_ids, epoch_ms=get_time_ms(), offset=0, rate=sample_rate
            )
            writer = TrackWriter(self._transport, frame_template)
            try:
                async for block in pcm:
                    await writer.write(block)
            finally:
                await writer.flush("end")

    async def _raise_on_rejection(self, track: Track, subscribed: asyncio.Event) -> None:
        """Raise `SurtitleError` on a status that is fatal for `track`.

        `subscribed` is set once no later status can be missed.
        """
        items = self._transport.follow([STATUS], key=track.meeting_key, since_ms=None)
        async with aclosing(items):
            async for item in items:
                match item:
                    case EndOfBacklog():
                        subscribed.set()
                    case Status() if item.track == track.track and item.is_fatal_for_track:
                        raise SurtitleError(item.message)

    @override
    def follow_meeting(
        self, tenant: str, meeting: str, language: str | None
    ) -> AsyncGenerator[MeetingEvent]:
        return follow_meeting(self._transport, _build_meeting_key(tenant, meeting))

    @override
    async def set_glossary(self, tenant: str, meeting: str | None, data: bytes) -> int:
        validate_fields(Meeting, tenant=tenant, meeting=meeting or PLACEHOLDER_MEETING)
        glossary = parse_glossary(data, tenant, meeting)
        await self._transport.send(GLOSSARIES, glossary)
        return len(glossary.terms)

    @override
    async def export_transcript(self, tenant: str, meeting: str, options: ExportOptions) -> str:
        meeting_key = _build_meeting_key(tenant, meeting)
        lines = await read_transcript_lines(self._transport, meeting_key)
        return await asyncio.to_thread(export_meeting, lines, meeting_key, options, self._cue_rules)

    @override
    async def get_load_reports(self) -> list[LoadReport]:
        since_ms = get_time_ms() - REPORT_TTL_MS
        latest_reports: dict[str, LoadReport] = {}
        async for event in replay_events(self._transport, [LOAD], since_ms=since_ms):
            if isinstance(event, LoadReport):
                latest_reports[event.key] = event
        return list(latest_reports.values())

    @override
    async def pin_load_level(self, stage: str, level: int | None) -> None:
        await self._transport.send(PINS, validate_fields(LoadLevelPin, stage=stage, level=level))

    @override
    async def close(self) -> None:
        await self._transport.close()


def _build_meeting_key(tenant: str, meeting: str) -> str:
    """Validate both names, and return the record key of the meeting."""
    return validate_fields(Meeting, tenant=tenant, meeting=meeting).key

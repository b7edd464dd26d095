"""Reads the stored records of topics as events, tables and transcripts."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from surtitle.schemas.events import Correction, Erasure, Event, MeetingEvent, Refinement, Update
from surtitle.schemas.topics import STATUS, SUBTITLES, Topic
from surtitle.schemas.transcript import Line, Transcript
from surtitle.streams.transport import EndOfBacklog, Tombstone, Transport


async def replay_events(
    transport: Transport, topics: Sequence[Topic], *, key: str | None = None, since_ms: int = 0
) -> AsyncGenerator[Event]:
    """Yield the events stored since `since_ms`, and stop at the end of the backlog."""
    async with aclosing(transport.follow(topics, key=key, since_ms=since_ms)) as items:
        async for item in items:
            if isinstance(item, EndOfBacklog):
                return
            if isinstance(item, Event):
                yield item


async def read_table(transport: Transport, topic: Topic, key: str | None = None) -> dict[str, Any]:
    """Return the latest event for each key of a compacted topic."""
    events_by_key: dict[str, Any] = {}
    async with aclosing(transport.follow([topic], key=key)) as items:
        async for item in items:
            if isinstance(item, EndOfBacklog):
                break
            if isinstance(item, Event):
                events_by_key[item.key] = item
            elif isinstance(item, Tombstone):
                events_by_key.pop(item.key, None)
    return events_by_key


async def read_transcript_lines(transport: Transport, meeting_key: str) -> list[Line]:
    """Return a meeting's lines in all languages, with corrections and erasures applied."""
    transcript = Transcript()
    async for event in replay_events(transport, [SUBTITLES], key=meeting_key):
        transcript.apply(event)
    return transcript.get_lines()


async def follow_meeting(transport: Transport, meeting_key: str) -> AsyncGenerator[MeetingEvent]:
    """Yield a meeting's stored subtitles and statuses without erased lines, then its live events.

    Kafka cannot delete a single record, so the backlog is buffered until all its erasures are read.
    """
    backlog: list[MeetingEvent] = []
    async with aclosing(transport.follow([SUBTITLES, STATUS], key=meeting_key)) as items:
        async for item in items:
            if isinstance(item, EndOfBacklog):
                break
            if isinstance(item, Erasure):
                backlog = _remove_erased_lines(backlog, item)
            elif isinstance(item, MeetingEvent):
                backlog.append(item)
        for event in backlog:
            yield event
        backlog.clear()
        async for item in items:
            if isinstance(item, MeetingEvent):
                yield item


def _remove_erased_lines(events: list[MeetingEvent], erasure: Erasure) -> list[MeetingEvent]:
    """Return `events` without the updates and amendments of the lines that `erasure` matches."""
    # Only updates name the person, so other events are matched by their line.
    erased_lines = {
        (event.track, event.utterance)
        for event in events
        if isinstance(event, Update) and erasure.matches(event.person)
    }

    def is_erased(event: MeetingEvent) -> bool:
        if not isinstance(event, Update | Refinement | Correction):
            return False
        return (event.track, event.utterance) in erased_lines

    return [event for event in events if not is_erased(event)]

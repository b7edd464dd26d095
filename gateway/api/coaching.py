"""Handlers for a speaker's private data: hints, ratings, personal settings and the report."""

import asyncio
from http import HTTPStatus
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, structs

from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.dispatcher import EventQueue
from surtitle.gateway.errors import ApiError
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.websocket import create_websocket, run_send_only_websocket, send_json
from surtitle.schemas.coaching import AnnotatedUtterance, HintKind, PersonSettings, Rating
from surtitle.schemas.events import Erasure, Label, MeetingEvent, Millis
from surtitle.schemas.topics import FILLERS, PEOPLE, RATINGS
from surtitle.streams.clock import get_time_ms
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import Transport


class RatingRequest(Struct):
    """Whether the hint with this time and type was helpful."""

    hint_at_ms: Millis
    hint_type: HintKind
    helpful: bool


class PersonSettingsUpdate(Struct, forbid_unknown_fields=True):
    """A partial update: a field that is null or absent keeps its value."""

    consent: bool | None = None
    coaching: bool | None = None
    fillers: Annotated[list[Label], Meta(max_length=100)] | None = None


async def stream_hints(context: RequestContext) -> web.WebSocketResponse:
    """Stream the caller's own hints."""
    gateway = context.gateway
    websocket = create_websocket()
    hints = EventQueue[MeetingEvent]()

    async def send_hints() -> None:
        async for hint in hints:
            await send_json(websocket, hint)

    with gateway.connection_limiter.acquire_slot(SlotType.VIEWER):
        meeting = context.get_meeting()
        person = context.require_person()
        with gateway.dispatcher.subscribe(meeting.key, hints.put, person=person):
            await websocket.prepare(context.request)
            await run_send_only_websocket(context, websocket, send_hints())
    return websocket


async def rate_hint(context: RequestContext[None, RatingRequest]) -> None:
    """Record whether one of the caller's hints was helpful."""
    rating = Rating(
        **context.get_meeting().meeting_ids,
        person=context.require_person(),
        hint_at_ms=context.body.hint_at_ms,
        hint_type=context.body.hint_type,
        helpful=context.body.helpful,
        at_ms=get_time_ms(),
    )
    await context.gateway.transport.send(RATINGS, rating)


async def get_person_settings(context: RequestContext) -> PersonSettings:
    """Return the caller's consent to training, coaching switch and custom filler words."""
    person = context.require_person()
    return context.gateway.views.people.get_person(context.principal.tenant, person)


async def update_person_settings(
    context: RequestContext[None, PersonSettingsUpdate],
) -> PersonSettings:
    """Update the caller's settings. They apply to all of the tenant's meetings."""
    settings_writer = context.gateway.settings_writer
    fields = structs.asdict(context.body)
    changes = {name: value for name, value in fields.items() if value is not None}
    async with settings_writer.get_lock(PEOPLE, _get_person_key(context)):
        old_settings = await get_person_settings(context)
        new_settings = structs.replace(old_settings, **changes)
        await settings_writer.write_record(PEOPLE, new_settings)
    return new_settings


async def get_report(context: RequestContext) -> object:
    """Return the caller's coaching report on the meeting so far."""
    gateway = context.gateway
    person = context.require_person()
    with gateway.connection_limiter.acquire_slot(SlotType.REPORT):
        utterances = await _read_annotated_utterances(gateway.transport, context.get_meeting().key)
        profile = gateway.views.profiles.get(_get_person_key(context))
        meeting_kind = context.get_meeting().kind
        report = await asyncio.to_thread(
            gateway.report_service.build_report, utterances, person, profile, meeting_kind
        )
    if report is None:
        message = "there is no report yet: you have not spoken with coaching enabled"
        raise ApiError(HTTPStatus.NOT_FOUND, message)
    return report


def _get_person_key(context: RequestContext) -> str:
    """Return the caller's record key on the `people` and `profiles` topics."""
    return f"{context.principal.tenant}/{context.require_person()}"


async def _read_annotated_utterances(
    transport: Transport, meeting_key: str
) -> list[AnnotatedUtterance]:
    """Replay the utterances of all of a meeting's speakers, without the erased ones."""
    utterances: list[AnnotatedUtterance] = []
    async for event in replay_events(transport, [FILLERS], key=meeting_key):
        if isinstance(event, AnnotatedUtterance):
            utterances.append(event)
        elif isinstance(event, Erasure):
            utterances = [
                utterance for utterance in utterances if not event.matches(utterance.person)
            ]
    return utterances

"""The handler of `/v1/listen`: admits the track, and sets up its glossary and its connection."""

import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from msgspec.structs import replace

from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import escape_header_value
from surtitle.gateway.ingest.admission import build_track, prefix_with_secret
from surtitle.gateway.ingest.deepgram.connection import ListenConnection
from surtitle.gateway.ingest.deepgram.options import (
    PCM_CODECS_BY_ENCODING,
    ListenOptions,
    find_ignored_options,
)
from surtitle.gateway.ingest.session import open_ingest_session
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.track_registry import TrackLease
from surtitle.gateway.websocket import create_websocket, run_websocket
from surtitle.schemas.events import Track
from surtitle.schemas.glossary import Glossary
from surtitle.schemas.topics import GLOSSARIES
from surtitle.schemas.validation import validate_fields

IGNORED_OPTIONS_HEADER = "Surtitle-Ignored-Options"
# A glossary needs a language for its one column, but the key terms come without one.
KEYTERM_LANGUAGE = "en"


async def ingest_audio(context: RequestContext[ListenOptions, None]) -> web.WebSocketResponse:
    """Receive audio and return its captions, in Deepgram's live protocol."""
    gateway = context.gateway
    principal = context.principal
    options = context.query
    websocket = create_websocket()
    ignored_options = find_ignored_options(context.request.query)
    if ignored_options:
        websocket.headers[IGNORED_OPTIONS_HEADER] = escape_header_value(",".join(ignored_options))

    is_anonymous_speaker = principal.role == "speaker" and not principal.person
    if is_anonymous_speaker and not options.resume:
        options = replace(options, track=prefix_with_secret(options.track))
    meeting_name = options.meeting or principal.meeting
    track = build_track(principal, meeting_name or uuid.uuid4().hex, options)
    # An anonymous speaker resumes with the secret name, from which the public name is derived.
    resume_track_name = options.track if is_anonymous_speaker else track.track
    keep_settings = principal.is_service and bool(meeting_name and options.track)

    async with AsyncExitStack() as exit_stack:
        if not options.is_pcm:
            exit_stack.enter_context(gateway.connection_limiter.acquire_slot(SlotType.DECODER))
        async with open_ingest_session(
            gateway, track, keep_settings=keep_settings, audio_fields=_get_audio_fields(options)
        ) as session:
            session.is_resumable = options.is_resumable
            glossary_terms = options.get_glossary_terms()
            await exit_stack.enter_async_context(
                _use_track_glossary(gateway, track, session.lease, glossary_terms)
            )
            await websocket.prepare(context.request)
            connection = ListenConnection(gateway, websocket, session, options)
            await run_websocket(
                context,
                websocket,
                connection.receive_audio(),
                connection.send_results(resume_track_name),
                session.lease.raise_when_revoked(),
            )
            if session.is_resumable and not session.has_ended and gateway.lifecycle.is_draining:
                # The client resumes at another gateway at the same time as this one deletes the
                # records of its closed tracks. Revoking the lease excludes this track's records.
                session.lease.revoke()
    return websocket


def _get_audio_fields(options: ListenOptions) -> dict[str, object]:
    """Return the `Audio` fields of PCM input. Decoded input has the default format."""
    if options.encoding not in PCM_CODECS_BY_ENCODING:
        return {}
    audio_fields: dict[str, object] = {
        "codec": PCM_CODECS_BY_ENCODING[options.encoding],
        "rate": options.sample_rate,
        "channels": options.channels,
    }
    if options.resume:
        audio_fields["epoch_ms"] = options.resume
        audio_fields["offset"] = options.offset
    return audio_fields


@asynccontextmanager
async def _use_track_glossary(
    gateway: GatewayContext, track: Track, lease: TrackLease, terms: Sequence[str]
) -> AsyncIterator[None]:
    """Make `terms` the track's glossary during the block, replacing an earlier connection's."""
    if terms:
        rows = [[term] for term in terms]
        glossary = validate_fields(
            Glossary, **track.track_ids, languages=[KEYTERM_LANGUAGE], terms=rows
        )
        await gateway.settings_writer.write_record(GLOSSARIES, glossary)
    elif track.key in gateway.views.glossaries:
        await gateway.transport.delete(GLOSSARIES, track.key)
    try:
        yield
    finally:
        if terms and not lease.is_revoked:
            gateway.settings_writer.schedule_deletion(GLOSSARIES, track)

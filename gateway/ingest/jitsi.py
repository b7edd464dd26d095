"""Jitsi Videobridge's media export: all speakers' Opus on one WebSocket, with captions returned."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import WSMsgType, web
from msgspec import Struct

from surtitle.errors import InvalidEventError
from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.errors import ApiError
from surtitle.gateway.ingest.admission import TrackOptions, build_track
from surtitle.gateway.ingest.confidence import compute_mean_confidence
from surtitle.gateway.ingest.jitter_buffer import AudioPacket
from surtitle.gateway.ingest.rtp_stream import RtpStream
from surtitle.gateway.ingest.session import (
    IngestSession,
    open_ingest_session,
    report_rejection_and_back_off,
)
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.websocket import create_websocket, run_websocket, send_json
from surtitle.schemas.events import Flushed, Track, Update
from surtitle.schemas.transcript import Line, Transcript, text_of
from surtitle.schemas.validation import validate_fields
from surtitle.streams.concurrency import run_in_background, run_until_first_completes
from surtitle.streams.transport import TransportError

IDLE_TIMEOUT_S = 30
FINAL_RESULTS_TIMEOUT_S = 5
MAX_SOURCES_PER_CONFERENCE = 1000
MAX_RETAINED_LINES = 4
# An error message can quote the input, so it is truncated.
MAX_ERROR_MESSAGE_LENGTH = 200


class JitsiOptions(Struct):
    """The query parameters of the transcription URL. `sessionId` is the meeting's name."""

    session_id: str = msgspec.field(name="sessionId")
    language: list[str] = []
    translate_to: list[str] = []


class _SourceDescription(Struct, rename="camel"):
    """The audio source that a `start` or `stop` message refers to."""

    tag: str
    custom_parameters: dict[str, Any] = {}


class _MediaChunk(Struct):
    """One Opus packet. `chunk` and `timestamp` are its RTP sequence number and timestamp."""

    tag: str
    chunk: int
    timestamp: int
    payload: bytes


class BridgeMessage(Struct):
    """A message from the Videobridge. `event` determines which other field is set."""

    event: str
    id: int | str | None = None
    start: _SourceDescription | None = None
    stop: _SourceDescription | None = None
    media: _MediaChunk | None = None


# Not strict, because the Videobridge encodes some numbers as strings.
_MESSAGE_DECODER = msgspec.json.Decoder(BridgeMessage, strict=False)


def parse_bridge_message(text: str) -> BridgeMessage:
    """Decode a text frame. Raise `InvalidEventError` if it is not a Videobridge message."""
    try:
        return _MESSAGE_DECODER.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        message = f"not a Videobridge event: {error}"
        raise InvalidEventError(message[:MAX_ERROR_MESSAGE_LENGTH]) from None


async def ingest_conference(context: RequestContext[JitsiOptions, None]) -> web.WebSocketResponse:
    """Receive a conference's audio, as Jicofo's transcription URL. `sessionId` is the meeting."""
    gateway = context.gateway
    websocket = create_websocket()
    connection = _BridgeConnection(context, websocket)
    connection.validate_options()
    with gateway.connection_limiter.acquire_slot(SlotType.VIEWER):
        await websocket.prepare(context.request)
        await run_websocket(
            context, websocket, connection.run(), gateway.lifecycle.wait_until_draining()
        )
    return websocket


class _BridgeConnection:
    """Ingests each audio source of a conference as its own track. A tag identifies a source."""

    def __init__(
        self, context: RequestContext[JitsiOptions, None], websocket: web.WebSocketResponse
    ) -> None:
        self._context = context
        self._websocket = websocket
        self._endpoint_ids_by_tag: dict[str, str] = {}
        self._streams_by_tag: dict[str, RtpStream] = {}
        self._track_tasks: set[asyncio.Task[None]] = set()

    def validate_options(self) -> None:
        """Raise the error that invalid options would cause, while it can be an HTTP response."""
        self._build_source_track(tag="placeholder")

    async def run(self) -> None:
        """Read messages until the session ends, then wait for the tracks' final results."""
        try:
            await self._read_messages()
        finally:
            for stream in self._streams_by_tag.values():
                stream.close()
        if self._track_tasks:
            await asyncio.wait(self._track_tasks)

    async def _read_messages(self) -> None:
        async for frame in self._websocket:
            if frame.type is not WSMsgType.TEXT:
                continue
            message = parse_bridge_message(frame.data)
            if message.event == "session-end":
                return
            if message.event == "ping":
                await send_json(self._websocket, {"event": "pong", "id": message.id})
            else:
                self._handle_source_message(message)

    def _handle_source_message(self, message: BridgeMessage) -> None:
        source_count = max(len(self._endpoint_ids_by_tag), len(self._streams_by_tag))
        if source_count > MAX_SOURCES_PER_CONFERENCE:
            raise InvalidEventError(
                f"a conference may have at most {MAX_SOURCES_PER_CONFERENCE} sources"
            )
        if message.start is not None:
            endpoint_id = message.start.custom_parameters.get("endpointId", "")
            self._endpoint_ids_by_tag[message.start.tag] = str(endpoint_id)
        elif message.stop is not None and message.stop.tag in self._streams_by_tag:
            self._streams_by_tag[message.stop.tag].close()
        elif message.media is not None:
            self._handle_media(message.media)

    def _handle_media(self, media: _MediaChunk) -> None:
        """Queue the packet in its source's stream. The first packet of a source opens its track."""
        if media.tag not in self._streams_by_tag:
            track = self._build_source_track(media.tag)
            self._streams_by_tag[media.tag] = RtpStream("opus")
            task = self._context.gateway.start_track_task(self._ingest_source(media.tag, track))
            self._track_tasks.add(task)
            task.add_done_callback(self._track_tasks.remove)
        packet = AudioPacket(media.chunk, media.timestamp, media.payload)
        self._streams_by_tag[media.tag].push_packet(packet)

    def _get_endpoint_id(self, tag: str) -> str:
        endpoint_id = self._endpoint_ids_by_tag.get(tag)
        if not endpoint_id:
            # No `start` message follows a reconnection, but a tag has the form `ENDPOINT-a0`.
            endpoint_id, _, _ = tag.partition("-")
        return endpoint_id

    def _build_source_track(self, tag: str) -> Track:
        principal = self._context.principal
        query = self._context.query
        options = TrackOptions(track=tag, language=query.language, translate_to=query.translate_to)
        track = build_track(principal, query.session_id, options)
        fields = msgspec.structs.asdict(track)
        endpoint_id = self._get_endpoint_id(tag)
        fields["speaker"] = endpoint_id
        # A client chooses its endpoint ID, so without the prefix it could impersonate any person.
        fields["person"] = f"jitsi-{endpoint_id}" if principal.is_service else None
        return validate_fields(Track, **fields)

    async def _ingest_source(self, tag: str, track: Track) -> None:
        """Ingest one source until it stops or is idle, and then wait for its final results."""
        gateway = self._context.gateway
        results_complete = asyncio.Event()
        try:
            async with (
                open_ingest_session(gateway, track) as session,
                run_in_background(self._send_captions(tag, session, results_complete)),
            ):
                await self._streams_by_tag[tag].write_to_session(session, IDLE_TIMEOUT_S)
                del self._streams_by_tag[tag]
                await session.end_track()
                await run_until_first_completes(
                    results_complete.wait(), asyncio.sleep(FINAL_RESULTS_TIMEOUT_S)
                )
        except (ApiError, TransportError) as error:
            await report_rejection_and_back_off(gateway, track, error)
            self._streams_by_tag.pop(tag, None)

    async def _send_captions(
        self, tag: str, session: IngestSession, results_complete: asyncio.Event
    ) -> None:
        """Send each changed line to the bridge. Set `results_complete` at the track's end."""
        transcript = Transcript(max_lines=MAX_RETAINED_LINES)
        async for event in session.results:
            if isinstance(event, Flushed) and event.ended:
                results_complete.set()
            elif isinstance(event, Update):
                line = transcript.merge(event)
                if line is not None:
                    await self._send_transcription_result(tag, line)

    async def _send_transcription_result(self, tag: str, line: Line) -> None:
        words = [*line.committed, *line.tentative]
        result = {
            "event": "transcription-result",
            "type": "transcription-result",
            "message_id": f"{tag}-{line.latest.utterance}",
            "is_interim": not line.final,
            "transcript": [{"text": text_of(words), "confidence": compute_mean_confidence(words)}],
            "participant": {"id": self._get_endpoint_id(tag), "tag": tag},
            "language": line.latest.language,
            "timestamp": line.latest.utterance,
        }
        # If the bridge has disconnected, the track must still finish for the other viewers.
        with suppress(ConnectionError):
            await send_json(self._websocket, result)

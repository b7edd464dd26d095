"""A client connection over a gateway's HTTP and WebSocket API."""

import io
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from typing import override
from urllib.parse import quote

import aiohttp
import msgspec

from surtitle.client.connection import S16LE_BYTES_PER_SAMPLE, Connection
from surtitle.errors import SurtitleError
from surtitle.formats.subtitles import ExportOptions
from surtitle.schemas.events import LoadReport, MeetingEvent, Status, Track
from surtitle.schemas.topics import SUBTITLES
from surtitle.streams.concurrency import run_in_background
from surtitle.text.sanitization import replace_control_characters

CONNECT_TIMEOUT_S = 5
# The gateway repeats an error's message in this header, because a failed WebSocket handshake
# gives the client no response body.
ERROR_HEADER = "dg-error"


class _ErrorMessage(msgspec.Struct, tag="Error", tag_field="type"):
    """The gateway's last message on a WebSocket that it closes because of an error."""

    description: str


_SUBTITLE_MESSAGE_DECODER = msgspec.json.Decoder(SUBTITLES.event_union | Status | _ErrorMessage)


class _AudioUpload:
    """Sends one track's audio over a WebSocket, and records how much was sent."""

    def __init__(self, pcm: AsyncIterable[bytes], sample_rate: int) -> None:
        self._pcm = pcm
        self._sample_rate = sample_rate
        self._sent_byte_count = 0
        self._is_complete = False

    async def send_blocks(self, websocket: aiohttp.ClientWebSocketResponse) -> None:
        # If the gateway closes the connection, the receiving task reports the reason.
        with suppress(ConnectionError):
            async for block in self._pcm:
                if block:
                    self._sent_byte_count += len(block)
                    await websocket.send_bytes(block)
            self._is_complete = True
            await websocket.send_json({"type": "CloseStream"})

    def is_fully_received(self, received_duration_s: float) -> bool:
        """Return whether all the audio was sent, and `received_duration_s` covers it."""
        sent_sample_count = self._sent_byte_count // S16LE_BYTES_PER_SAMPLE
        sent_duration_ms = sent_sample_count * 1000 // self._sample_rate
        return self._is_complete and round(received_duration_s * 1000) >= sent_duration_ms


class GatewayConnection(Connection):
    """A connection to a gateway. The API key selects the tenant, so `tenant` is ignored."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self._url = url
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Token {api_key}"} if api_key else None,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
            # Unbounded, because each track and each followed meeting occupies a connection.
            connector=aiohttp.TCPConnector(limit=0),
            raise_for_status=True,
        )

    @override
    async def send_audio(self, track: Track, pcm: AsyncIterable[bytes], sample_rate: int) -> None:
        query = _build_listen_query(track, sample_rate)
        upload = _AudioUpload(pcm, sample_rate)
        with self._translate_errors():
            async with (
                self._session.ws_connect(f"{self._url}/v1/listen", params=query) as websocket,
                run_in_background(upload.send_blocks(websocket)),
            ):
                async for message in websocket:
                    if message.type is not aiohttp.WSMsgType.TEXT:
                        continue
                    response = message.json()
                    match response.get("type"):
                        case "Error":
                            raise SurtitleError(response["description"])
                        # A gateway that is shutting down also sends Metadata, but for less audio.
                        case "Metadata" if upload.is_fully_received(response["duration"]):
                            return
        raise SurtitleError(f"{self._url} closed the connection before the audio's end")

    @override
    async def follow_meeting(
        self, tenant: str, meeting: str, language: str | None
    ) -> AsyncGenerator[MeetingEvent]:
        url = self._build_meeting_url(meeting, "subtitles")
        query = {"history": "all", "language": language or ""}
        with self._translate_errors():
            async with self._session.ws_connect(url, params=query) as websocket:
                async for message in websocket:
                    if message.type is not aiohttp.WSMsgType.TEXT:
                        continue
                    event = _SUBTITLE_MESSAGE_DECODER.decode(message.data)
                    if isinstance(event, _ErrorMessage):
                        raise SurtitleError(event.description)
                    yield event
        raise SurtitleError(f"{self._url} closed the connection")

    @override
    async def set_glossary(self, tenant: str, meeting: str | None, data: bytes) -> int:
        tenant_glossary_url = f"{self._url}/v1/glossary"
        url = self._build_meeting_url(meeting, "glossary") if meeting else tenant_glossary_url
        with self._translate_errors():
            async with self._session.put(url, data=io.BytesIO(data)) as response:
                body = await response.json()
        return int(body["n_terms"])

    @override
    async def export_transcript(self, tenant: str, meeting: str, options: ExportOptions) -> str:
        url = self._build_meeting_url(meeting, "transcript")
        fields = msgspec.structs.asdict(options)
        query = {name: str(value) for name, value in fields.items() if value}
        with self._translate_errors():
            async with self._session.get(url, params=query) as response:
                return await response.text()

    @override
    async def get_load_reports(self) -> list[LoadReport]:
        with self._translate_errors():
            async with self._session.get(f"{self._url}/v1/load") as response:
                return msgspec.json.decode(await response.read(), type=list[LoadReport])

    @override
    async def pin_load_level(self, stage: str, level: int | None) -> None:
        query = {} if level is None else {"level": level}
        with self._translate_errors():
            response = await self._session.put(f"{self._url}/v1/load/{stage}/pin", params=query)
            response.release()

    @override
    async def close(self) -> None:
        await self._session.close()

    def _build_meeting_url(self, meeting: str, resource: str) -> str:
        return f"{self._url}/v1/meetings/{quote(meeting, safe='')}/{resource}"

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert aiohttp's exceptions to `SurtitleError`."""
        try:
            yield
        except aiohttp.ClientResponseError as error:
            raise SurtitleError(f"{self._url} refused: {_read_error_message(error)}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise SurtitleError(
                f"cannot reach {self._url} ({reason}): is `surtitle serve` running there?"
            ) from None


def _build_listen_query(track: Track, sample_rate: int) -> dict[str, str]:
    query = {
        "encoding": "linear16",
        "sample_rate": str(sample_rate),
        "meeting": track.meeting,
        "track": track.track,
        "language": ",".join(track.languages),
        "translate_to": ",".join(track.translate_to),
        "shared": str(track.shared),
    }
    if track.speaker:
        query["speaker"] = track.speaker
    if track.person:
        query["person"] = track.person
    return query


def _read_error_message(error: aiohttp.ClientResponseError) -> str:
    """Decode the backslash-escaped message in `ERROR_HEADER`, or fall back to the HTTP status."""
    escaped_message = error.headers.get(ERROR_HEADER) if error.headers else None
    if not escaped_message:
        return f"HTTP {error.status}"
    message = escaped_message.encode(errors="replace").decode("unicode_escape", errors="ignore")
    return replace_control_characters(message)

"""The two directions of a `/v1/listen` WebSocket."""

import asyncio
from contextlib import aclosing
from http import HTTPStatus
from typing import Literal

from aiohttp import WSMsgType, web
from msgspec import Struct

from surtitle.audio.decoding import StreamingMediaDecoder
from surtitle.errors import InvalidEventError, MediaError
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.gateway.ingest.deepgram.options import G711_ENCODINGS, ListenOptions
from surtitle.gateway.ingest.deepgram.responses import ResponseBuilder
from surtitle.gateway.ingest.session import IngestSession, raise_if_fatal_status
from surtitle.gateway.websocket import send_json
from surtitle.schemas.events import Flushed, Status, Update
from surtitle.schemas.validation import decode_json
from surtitle.streams.concurrency import run_in_background, run_until_first_completes

FINAL_RESULTS_TIMEOUT_S = 120
SHUTDOWN_FINAL_RESULTS_TIMEOUT_S = 5


class _ControlMessage(Struct):
    """A text message from the client."""

    type: Literal["KeepAlive", "Finalize", "CloseStream"]


class ListenConnection:
    """Passes a client's audio to an `IngestSession`, and the session's results to the client.

    `receive_audio` and `send_results` run concurrently. In a normal close, `send_results`
    returns first, after the track's last result.
    """

    def __init__(
        self,
        gateway: GatewayContext,
        websocket: web.WebSocketResponse,
        session: IngestSession,
        options: ListenOptions,
    ) -> None:
        self._gateway = gateway
        self._websocket = websocket
        self._session = session
        self._options = options
        self._decoder = _create_decoder(options)
        self._response_builder = ResponseBuilder(options, session.writer.template.epoch_ms)
        self._pending_finalize_count = 0
        self._has_received_audio = False
        self._is_closed_by_client = False

    async def receive_audio(self) -> None:
        """Read audio until the client stops or the gateway drains, then end the track."""
        lifecycle = self._gateway.lifecycle
        if self._decoder is None:
            reader = self._read_messages()
        else:
            reader = self._read_and_decode_messages(self._decoder)
        await run_until_first_completes(reader, lifecycle.wait_until_draining())
        if self._session.is_resumable and not self._is_closed_by_client:
            message = "the connection is closing: reconnect and resume the track"
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, message)
        await self._session.end_track()
        if self._websocket.closed:
            return
        if lifecycle.is_draining:
            timeout_s = SHUTDOWN_FINAL_RESULTS_TIMEOUT_S
        else:
            timeout_s = FINAL_RESULTS_TIMEOUT_S
        # This sleep is cancelled when `send_results` returns.
        await asyncio.sleep(timeout_s)
        message = f"the final results did not arrive within {timeout_s} s"
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, message)

    async def send_results(self, resume_track_name: str | None) -> None:
        """Send results until the track has ended.

        `resume_track_name` is the `track` option with which the client can resume.
        """
        session = self._session
        if session.is_resumable:
            await self._send_resume_parameters(resume_track_name)
        if self._options.resume:
            await self._send_missed_results()
        async for event in session.results:
            raise_if_fatal_status(event)
            match event:
                case Update():
                    await self._send_update(event)
                case Flushed(ended=True) if session.has_ended:
                    await self._send_metadata()
                    return
                case Flushed() if self._pending_finalize_count > 0:
                    await self._acknowledge_finalize()
                case Status():
                    warning = {"type": "Warning", "description": event.message}
                    await send_json(self._websocket, warning)

    async def _read_messages(self) -> None:
        """Handle frames until the client closes the stream, and then close the decoder's input."""
        try:
            async for message in self._websocket:
                if message.type is WSMsgType.TEXT:
                    await self._handle_control_message(decode_json(_ControlMessage, message.data))
                elif message.type is not WSMsgType.BINARY:
                    return
                elif message.data:
                    await self._handle_audio(message.data)
                else:
                    # Older Deepgram clients close the stream with an empty binary frame.
                    self._is_closed_by_client = True
                if self._is_closed_by_client:
                    return
        finally:
            if self._decoder is not None:
                self._decoder.close()

    async def _read_and_decode_messages(self, decoder: StreamingMediaDecoder) -> None:
        """Read frames in a background task, and write the output of `decoder` to the session."""
        try:
            async with (
                run_in_background(self._read_messages()),
                aclosing(decoder.read()) as pcm_blocks,
            ):
                async for pcm in pcm_blocks:
                    await self._session.write_audio(pcm)
        except MediaError as error:
            # The decoder also fails on an empty stream, which is not an error of the client.
            if self._has_received_audio:
                raise InvalidEventError(
                    f"cannot decode the stream: {error}; "
                    "for raw audio, set encoding and sample_rate"
                ) from None

    async def _handle_audio(self, chunk: bytes) -> None:
        self._has_received_audio = True
        self._response_builder.record_audio(chunk)
        if self._decoder is None:
            await self._session.write_audio(chunk)
        else:
            await self._decoder.write(chunk)

    async def _handle_control_message(self, message: _ControlMessage) -> None:
        if message.type == "CloseStream":
            self._is_closed_by_client = True
        elif message.type == "Finalize":
            self._pending_finalize_count += 1
            await self._session.writer.flush()

    async def _send_resume_parameters(self, track_name: str | None) -> None:
        template = self._session.writer.template
        response = {
            "type": "Resumable",
            "meeting": template.meeting,
            "track": track_name,
            "resume": template.epoch_ms,
        }
        await send_json(self._websocket, response)

    async def _send_missed_results(self) -> None:
        """Send the results that were produced while the client was disconnected."""
        async with self._gateway.meeting_feeds.acquire_feed(self._session.writer.template) as feed:
            for event in feed.recent_history.transcript.to_events():
                if isinstance(event, Update) and self._session.is_own_result(event):
                    await self._send_update(event)

    async def _send_update(self, update: Update) -> None:
        for response in self._response_builder.build_update_responses(update):
            await send_json(self._websocket, response)

    async def _acknowledge_finalize(self) -> None:
        self._pending_finalize_count -= 1
        await send_json(self._websocket, self._response_builder.build_finalize_response())

    async def _send_metadata(self) -> None:
        duration_ms = self._session.writer.duration_ms
        response = self._response_builder.build_metadata_response(duration_ms)
        await send_json(self._websocket, response)


def _create_decoder(options: ListenOptions) -> StreamingMediaDecoder | None:
    """Return a decoder for G.711 or a container format, or None for PCM."""
    if options.is_pcm:
        return None
    if options.encoding in G711_ENCODINGS:
        return StreamingMediaDecoder(
            options.encoding,
            sample_rate=str(options.sample_rate),
            ch_layout=f"{options.channels}c",
        )
    return StreamingMediaDecoder()

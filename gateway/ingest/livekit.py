"""LiveKit's track egress: one WebSocket for each track, with raw PCM and no timestamps."""

from enum import Enum, auto
from typing import Annotated

import av
import numpy as np
from aiohttp import WSMsgType, web
from msgspec import Meta, Struct

from surtitle.audio.decoding import MonoResampler
from surtitle.gateway.ingest.admission import TrackOptions, build_track
from surtitle.gateway.ingest.session import IngestSession, open_ingest_session
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.websocket import create_websocket, run_websocket
from surtitle.schemas.validation import decode_json
from surtitle.streams.clock import get_time_ms

SAMPLE_DTYPE = np.dtype("<i2")
# Audio in flight may follow a mute message. A longer gap between frames is the mute itself.
MIN_MUTE_GAP_MS = 100


class LiveKitOptions(TrackOptions):
    """The track options, and the format of the s16le audio."""

    sample_rate: Annotated[int, Meta(ge=8000, le=192_000)] = 48_000
    channels: Annotated[int, Meta(ge=1, le=2)] = 2


class _MuteMessage(Struct):
    """The text message that LiveKit sends when a track is muted or unmuted."""

    muted: bool = False


class _EgressState(Enum):
    """Determines whether the next frame continues the audio or follows a gap."""

    AWAITING_FIRST_FRAME = auto()
    STREAMING = auto()
    MUTED = auto()


async def ingest_track_egress(
    context: RequestContext[LiveKitOptions, None],
) -> web.WebSocketResponse:
    """Receive a LiveKit track egress. Pass the token in the query parameter `token`."""
    websocket = create_websocket()
    track = build_track(context.principal, context.get_meeting().meeting, context.query)
    async with open_ingest_session(context.gateway, track) as session:
        await websocket.prepare(context.request)
        # An egress never reconnects, so a worker's temporary rejection does not close the socket.
        await run_websocket(
            context,
            websocket,
            _EgressReader(session, context.query).read_messages(websocket),
            context.gateway.lifecycle.wait_until_draining(),
            session.lease.raise_when_revoked(),
        )
    return websocket


class _EgressReader:
    """Resamples an egress's audio, and keeps the track's clock correct across mutes."""

    def __init__(self, session: IngestSession, options: LiveKitOptions) -> None:
        self._session = session
        self._sample_rate = options.sample_rate
        self._layout = "mono" if options.channels == 1 else "stereo"
        self._bytes_per_sample = SAMPLE_DTYPE.itemsize * options.channels
        self._resampler = MonoResampler()
        self._partial_sample = b""
        self._state = _EgressState.AWAITING_FIRST_FRAME
        self._last_frame_at_ms = get_time_ms()

    async def read_messages(self, websocket: web.WebSocketResponse) -> None:
        """Handle audio frames and mute messages until `websocket` closes."""
        async for message in websocket:
            if message.type is WSMsgType.BINARY:
                await self._handle_audio(message.data)
            elif message.type is WSMsgType.TEXT and decode_json(_MuteMessage, message.data).muted:
                await self._handle_mute()

    async def _handle_mute(self) -> None:
        await self._session.writer.flush()
        if self._state is _EgressState.STREAMING:
            self._state = _EgressState.MUTED

    async def _handle_audio(self, chunk: bytes) -> None:
        frame = self._assemble_frame(chunk)
        if frame is None:
            return
        if self._is_after_gap():
            # LiveKit sends nothing during a mute, so only the wall clock has its duration.
            frame_duration_ms = 1000 * frame.samples // frame.sample_rate
            gap_ms = self._session.lag_ms - frame_duration_ms
            await self._session.writer.skip(gap_ms)
            self._state = _EgressState.STREAMING
        await self._session.write_audio(self._resampler.resample(frame))
        self._last_frame_at_ms = get_time_ms()

    def _is_after_gap(self) -> bool:
        if self._state is _EgressState.MUTED:
            return get_time_ms() - self._last_frame_at_ms > MIN_MUTE_GAP_MS
        return self._state is _EgressState.AWAITING_FIRST_FRAME

    def _assemble_frame(self, chunk: bytes) -> av.AudioFrame | None:
        """Return the complete samples so far, and keep a partial sample for the next chunk."""
        pcm = self._partial_sample + chunk
        complete_byte_count = len(pcm) - len(pcm) % self._bytes_per_sample
        self._partial_sample = pcm[complete_byte_count:]
        if complete_byte_count == 0:
            return None
        value_count = complete_byte_count // SAMPLE_DTYPE.itemsize
        samples = np.frombuffer(pcm, SAMPLE_DTYPE, value_count)
        frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "s16", self._layout)
        frame.sample_rate = self._sample_rate
        return frame

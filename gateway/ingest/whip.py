"""WHIP ingestion (RFC 9725). aiortc handles ICE, DTLS and SRTP, and `RtpStream` the packets."""

import asyncio
import re
import secrets
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

import aioice.ice
from aiohttp import web
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.rtp import RtpPacket
from aiortc.sdp import SessionDescription

from surtitle.gateway.auth import is_loopback
from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.errors import ApiError
from surtitle.gateway.ingest.admission import TrackOptions, build_track
from surtitle.gateway.ingest.jitter_buffer import AudioPacket
from surtitle.gateway.ingest.rtp_stream import RtpStream
from surtitle.gateway.ingest.session import IngestSession, open_ingest_session
from surtitle.gateway.request_context import RequestContext
from surtitle.gateway.websocket import raise_when_expired
from surtitle.streams.concurrency import run_until_first_completes

CONNECT_TIMEOUT_S = 20
MAX_OFFER_BYTES = 65_536
# One for audio, and one for video, which is discarded.
MAX_MEDIA_SECTIONS = 2
SESSION_ID_BYTES = 16
SDP_MEDIA_TYPE = "application/sdp"
ICE_CANDIDATE_LINE_PATTERN = re.compile(r"^a=(candidate:|end-of-candidates).*\n?", re.MULTILINE)

# The local address to which the current task's peer connections bind. None means all addresses.
MEDIA_ADDRESS: ContextVar[str | None] = ContextVar("media_address", default=None)

_get_default_host_addresses = aioice.ice.get_host_addresses


def _get_host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    """Return `MEDIA_ADDRESS` if it is set, and otherwise all addresses including loopback."""
    media_address = MEDIA_ADDRESS.get()
    if media_address:
        return [media_address]
    return [*_get_default_host_addresses(use_ipv4, use_ipv6), "127.0.0.1"]


# aioice binds to every interface except loopback, and has no option to change that.
aioice.ice.get_host_addresses = _get_host_addresses


def select_media_address(
    local_address: str, public_address: str | None, *, is_open: bool
) -> str | None:
    """Return the address at which to receive media, or None for each of the host's addresses.

    This is `local_address`, at which the offer arrived, unless a proxy on loopback may have
    forwarded the offer from a remote peer. An open gateway serves no remote peers.
    """
    if is_open or not is_loopback(local_address):
        return local_address
    if not public_address:
        return None
    is_ipv6 = ":" in public_address
    return "::" if is_ipv6 else "0.0.0.0"


async def create_session(context: RequestContext[TrackOptions, bytes]) -> web.Response:
    """Start receiving audio over WebRTC. A DELETE on the response's `Location` stops it."""
    gateway = context.gateway
    meeting = context.get_meeting()
    if context.request.content_type != SDP_MEDIA_TYPE or len(context.body) > MAX_OFFER_BYTES:
        message = f"send an SDP offer of at most {MAX_OFFER_BYTES} bytes, as {SDP_MEDIA_TYPE}"
        raise ApiError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
    track = build_track(context.principal, meeting.meeting, context.query)
    stream = RtpStream("opus")
    local_address = context.request.get_extra_info("sockname")[0]
    media_address = select_media_address(
        local_address, gateway.public_address, is_open=gateway.authenticator.is_open
    )
    MEDIA_ADDRESS.set(media_address)
    session_id = secrets.token_hex(SESSION_ID_BYTES)

    async with AsyncExitStack() as resources:
        resources.enter_context(gateway.connection_limiter.acquire_slot(SlotType.WEBRTC_PEER))
        peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        resources.push_async_callback(peer.close)
        answer_sdp = await _negotiate_answer(peer, context.body, stream)
        session = await resources.enter_async_context(open_ingest_session(gateway, track))
        stop_event = resources.enter_context(
            gateway.track_registry.register_whip_session(meeting.key, session_id)
        )
        connect_timer = _close_stream_on_disconnect(peer, stream)
        resources.callback(connect_timer.cancel)
        # The task takes over the resources, because the session outlives this request.
        gateway.start_track_task(
            _ingest_stream(context, resources.pop_all(), stream, session, stop_event)
        )

    if gateway.public_address:
        answer_sdp = answer_sdp.replace(f" {media_address} ", f" {gateway.public_address} ")
    base_url = (gateway.public_url or "").rstrip("/")
    headers = {
        "Location": f"{base_url}{context.request.rel_url.raw_path}/{session_id}",
        "Content-Type": SDP_MEDIA_TYPE,
    }
    return web.Response(status=HTTPStatus.CREATED, body=answer_sdp.encode(), headers=headers)


async def delete_session(context: RequestContext) -> web.Response:
    """End a WHIP session."""
    session_id = context.request.match_info["session"]
    context.gateway.track_registry.stop_whip_session(context.get_meeting().key, session_id)
    return web.Response()


async def _negotiate_answer(peer: RTCPeerConnection, offer: bytes, stream: RtpStream) -> str:
    """Apply `offer` to `peer`, route its Opus packets to `stream`, and return the answer's SDP."""
    try:
        # The gateway must not send to addresses that a client names. It learns the peer's address
        # from the peer's own connectivity checks, as a peer-reflexive candidate.
        offer_sdp = ICE_CANDIDATE_LINE_PATTERN.sub("", offer.decode())
        opus_payload_types = _parse_opus_payload_types(offer_sdp)
        await peer.setRemoteDescription(RTCSessionDescription(offer_sdp, "offer"))
    except Exception:
        # aiortc's parser raises arbitrary exception types for malformed input.
        message = "send an SDP offer with one Opus audio track and at most one video track"
        raise ApiError(HTTPStatus.BAD_REQUEST, message) from None

    async def handle_audio_packet(packet: RtpPacket, arrival_time_ms: int) -> None:
        payload = packet.payload if packet.payload_type in opus_payload_types else b""
        stream.push_packet(AudioPacket(packet.sequence_number, packet.timestamp, payload))

    async def discard_packet(packet: RtpPacket, arrival_time_ms: int) -> None:
        pass

    for transceiver in peer.getTransceivers():
        # Bypass aiortc's jitter buffer, which delays four packets and stalls after a loss.
        receiver: Any = transceiver.receiver
        is_audio = transceiver.kind == "audio"
        receiver._handle_rtp_packet = handle_audio_packet if is_audio else discard_packet
        transceiver.direction = "recvonly"
    await peer.setLocalDescription(await peer.createAnswer())
    return str(peer.localDescription.sdp)


def _parse_opus_payload_types(offer_sdp: str) -> list[int | None]:
    """Return the Opus payload types of the only audio section, or raise `ValueError`."""
    media_sections = SessionDescription.parse(offer_sdp).media
    audio_sections = [section for section in media_sections if section.kind == "audio"]
    if len(audio_sections) != 1 or len(media_sections) > MAX_MEDIA_SECTIONS:
        raise ValueError(f"{len(audio_sections)} of {len(media_sections)} sections are audio")
    codecs = audio_sections[0].rtp.codecs
    opus_codecs = [codec for codec in codecs if codec.mimeType.lower() == "audio/opus"]
    if not opus_codecs:
        raise ValueError("the audio section does not offer Opus")
    return [codec.payloadType for codec in opus_codecs]


def _close_stream_on_disconnect(peer: RTCPeerConnection, stream: RtpStream) -> asyncio.TimerHandle:
    """Close `stream` when `peer` disconnects or fails to connect. Return the connect timer."""

    def handle_state_change() -> None:
        if peer.connectionState in ("failed", "closed"):
            stream.close()

    def handle_connect_timeout() -> None:
        if peer.connectionState != "connected":
            stream.close()

    peer.on("connectionstatechange", handle_state_change)
    return asyncio.get_running_loop().call_later(CONNECT_TIMEOUT_S, handle_connect_timeout)


async def _ingest_stream(
    context: RequestContext,
    resources: AsyncExitStack,
    stream: RtpStream,
    session: IngestSession,
    stop_event: asyncio.Event,
) -> None:
    """Write `stream` to `session` until either ends, then release `resources`."""
    async with resources:
        # WHIP has no channel for an error after the answer, so the connection is only closed.
        with suppress(ApiError):
            await run_until_first_completes(
                stream.write_to_session(session),
                stop_event.wait(),
                context.gateway.lifecycle.wait_until_draining(),
                session.raise_when_rejected(),
                session.lease.raise_when_revoked(),
                raise_when_expired(context.principal),
            )

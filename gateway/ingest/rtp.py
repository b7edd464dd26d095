"""Plain RTP on one UDP port, as Janus and mediasoup forward it. The SSRC selects the track."""

import asyncio
import socket
import struct
from typing import Any, NamedTuple, override

from aiortc.rtp import RtpPacket, is_rtcp

from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import ApiError
from surtitle.gateway.ingest.jitter_buffer import AudioPacket
from surtitle.gateway.ingest.rtp_stream import RtpStream
from surtitle.gateway.ingest.session import open_ingest_session, report_rejection_and_back_off
from surtitle.schemas.events import RtpConfig, Track
from surtitle.streams import metrics
from surtitle.streams.concurrency import run_until_first_completes
from surtitle.streams.transport import TransportError

IDLE_TIMEOUT_S = 30
# All tracks share the socket, and Linux's default buffer holds only about 250 packets.
RECEIVE_BUFFER_BYTES = 8 * 2**20
# The payload types of RFC 3551, section 6.
STATIC_PAYLOAD_TYPES = {"pcmu": 0, "pcma": 8}
MIN_DYNAMIC_PAYLOAD_TYPE = 96


class _RtpSource(NamedTuple):
    """An active SSRC, bound to the host and the payload type of its first audio packet."""

    track_key: str
    host: str
    payload_type: int
    stream: RtpStream


def parse_rtp_packet(datagram: bytes) -> RtpPacket | None:
    """Return the packet in `datagram`, or None if the datagram is RTCP or malformed."""
    if is_rtcp(datagram):
        return None
    try:
        return RtpPacket.parse(datagram)
    except ValueError, struct.error:
        return None


class RtpReceiver(asyncio.DatagramProtocol):
    """Demultiplexes datagrams by SSRC, and opens a registered track at its first packet."""

    def __init__(self, gateway: GatewayContext) -> None:
        self._gateway = gateway
        self._sources_by_ssrc: dict[int, _RtpSource] = {}

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        udp_socket = transport.get_extra_info("socket")
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)

    @override
    def datagram_received(self, data: bytes, address: tuple[Any, ...]) -> None:
        packet = parse_rtp_packet(data)
        if packet is None:
            return
        host = address[0]
        track = self._gateway.views.settings.get_track_by_ssrc(packet.ssrc)
        source = self._sources_by_ssrc.get(packet.ssrc)
        if source is None and track is not None and track.rtp is not None:
            source = self._open_source(track, track.rtp, packet.payload_type, host)

        if source is None:
            metrics.UNKNOWN_PACKETS.inc()
        elif track is None or track.key != source.track_key:
            # The SSRC has been deleted, or registered for another track.
            source.stream.close()
        elif host != source.host:
            metrics.UNKNOWN_PACKETS.inc()
        else:
            # A packet of another payload type has no audio, but it uses a sequence number.
            payload = packet.payload if packet.payload_type == source.payload_type else b""
            audio_packet = AudioPacket(packet.sequence_number, packet.timestamp, payload)
            source.stream.push_packet(audio_packet)

    def _open_source(
        self, track: Track, rtp_config: RtpConfig, payload_type: int, host: str
    ) -> _RtpSource | None:
        """Start ingesting `track`. Return None if `payload_type` cannot be the track's codec."""
        is_dynamic = payload_type >= MIN_DYNAMIC_PAYLOAD_TYPE
        if not is_dynamic and payload_type != STATIC_PAYLOAD_TYPES.get(rtp_config.codec):
            return None
        source = _RtpSource(track.key, host, payload_type, RtpStream(rtp_config.codec))
        self._sources_by_ssrc[rtp_config.ssrc] = source
        self._gateway.start_track_task(self._ingest_stream(track, rtp_config.ssrc, source.stream))
        return source

    async def _ingest_stream(self, track: Track, ssrc: int, stream: RtpStream) -> None:
        gateway = self._gateway
        try:
            async with open_ingest_session(gateway, track, keep_settings=True) as session:
                await run_until_first_completes(
                    stream.write_to_session(session, IDLE_TIMEOUT_S),
                    gateway.lifecycle.wait_until_draining(),
                )
        except (ApiError, TransportError) as error:
            await report_rejection_and_back_off(gateway, track, error)
        finally:
            del self._sources_by_ssrc[ssrc]

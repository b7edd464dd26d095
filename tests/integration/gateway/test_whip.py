"""The lifetime of a WHIP session, with aiortc as the publisher."""

import asyncio
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple

from aiortc import AudioStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from surtitle.gateway.connection_limiter import SlotType
from surtitle.gateway.ingest import whip
from tests.support.in_process_gateway import run_gateway
from tests.support.waiting import wait_until

# Shorter than `whip.CONNECT_TIMEOUT_S`, which would also end a session.
SESSION_END_TIMEOUT_S = 10


class Publisher(NamedTuple):
    """A peer connection, and the gateway's answer to its offer."""

    peer: RTCPeerConnection
    answer: RTCSessionDescription


@asynccontextmanager
async def create_publisher(gateway):
    """Yield a publisher on loopback whose offer the gateway has answered."""
    whip.MEDIA_ADDRESS.set("127.0.0.1")
    gateway.context.public_address = "127.0.0.1"
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    try:
        peer.addTrack(AudioStreamTrack())
        await peer.setLocalDescription(await peer.createOffer())
        response = await gateway.client.send_whip_offer(peer.localDescription.sdp)
        assert response.status == HTTPStatus.CREATED
        yield Publisher(peer, RTCSessionDescription(response.body, "answer"))
    finally:
        await peer.close()


async def wait_for_session_end(gateway):
    async with asyncio.timeout(SESSION_END_TIMEOUT_S):
        await gateway.context.connection_limiter.wait_until_released(SlotType.WEBRTC_PEER)


async def test_session_ends_when_publisher_disconnects(shared_transport):
    async with run_gateway(shared_transport) as gateway:
        async with create_publisher(gateway) as publisher:
            await publisher.peer.setRemoteDescription(publisher.answer)
            await wait_until(lambda: publisher.peer.connectionState == "connected")
            assert gateway.context.track_registry.lease_count == 1
        await wait_for_session_end(gateway)
        assert gateway.context.track_registry.lease_count == 0


async def test_session_ends_if_publisher_never_connects(shared_transport, monkeypatch):
    monkeypatch.setattr(whip, "CONNECT_TIMEOUT_S", 0.01)
    async with run_gateway(shared_transport) as gateway, create_publisher(gateway):
        await wait_for_session_end(gateway)
        assert gateway.context.track_registry.lease_count == 0

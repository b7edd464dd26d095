"""The validation of WHIP offers, and the media address in the answer."""

import asyncio
import re
import socket
from http import HTTPStatus

import pytest
from aioice import stun
from aiortc import RTCConfiguration, RTCPeerConnection

from tests.support.secured_gateway import PUBLIC_ADDRESS

HOST_CANDIDATE_PATTERN = re.compile(r"a=candidate:.* (\S+) (\d+) typ host")
MAX_DATAGRAM_BYTES = 1500
STUN_TIMEOUT_S = 20


@pytest.fixture
async def host_candidates(service_client):
    """The address and port of each host candidate in the answer to an offer from loopback."""
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    peer.addTransceiver("audio", "sendonly")
    offer = await peer.createOffer()
    response = await service_client.send_whip_offer(offer.sdp)
    await peer.close()
    matches = HOST_CANDIDATE_PATTERN.findall(response.body)
    return [(address, int(port)) for address, port in matches]


@pytest.mark.parametrize(
    "offer", [b"", b"\xff", b"v=0\r\nm=audio x\r\n", b"v=0\r\nm=video 9 RTP/AVP 96\r\n"]
)
async def test_invalid_offer_returns_400_with_reason(api_client, offer):
    response = await api_client.send_whip_offer(offer)
    assert response.status == HTTPStatus.BAD_REQUEST
    assert "Opus" in response.body


async def test_answer_behind_local_proxy_has_only_public_address(host_candidates):
    assert [address for address, _port in host_candidates] == [PUBLIC_ADDRESS]


async def test_candidate_behind_local_proxy_answers_stun_request(host_candidates):
    ((_address, port),) = host_candidates
    request = stun.Message(stun.Method.BINDING, stun.Class.REQUEST)
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.bind(("127.0.0.1", 0))
        udp_socket.settimeout(STUN_TIMEOUT_S)
        udp_socket.sendto(bytes(request), (PUBLIC_ADDRESS, port))
        datagram = await asyncio.to_thread(udp_socket.recv, MAX_DATAGRAM_BYTES)
    assert stun.parse_message(datagram).transaction_id == request.transaction_id

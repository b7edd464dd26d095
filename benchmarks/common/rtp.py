"""A client that sends a track over RTP."""

import time
from collections.abc import Sequence

from tests.support.api_client import ApiClient
from tests.support.rtp_packets import ScheduledPacket, send_packets


async def stream_rtp_track(
    api_client: ApiClient, scheduled_packets: Sequence[ScheduledPacket], rtp_port: int
) -> float:
    """Register an English track, send its packets in real time, and return the start time."""
    ssrc = scheduled_packets[0].packet.ssrc
    await api_client.request("PUT", "tracks/rtp", {"languages": ["en"], "rtp": {"ssrc": ssrc}})
    started_at_s = time.monotonic()
    await send_packets(scheduled_packets, rtp_port)
    return started_at_s

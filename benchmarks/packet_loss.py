"""The error rate of captions over RTP, on a clean link and with packet loss and jitter.

All streams are sent over both links at once.
"""

import asyncio
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import click

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.references import Reference, compute_error_rate_pct
from benchmarks.common.results import record_result
from benchmarks.common.rtp import stream_rtp_track
from benchmarks.common.servers import open_embedded_server
from benchmarks.common.streams import read_streams
from infra.kafka import find_free_port
from surtitle.audio.pcm import decode_s16le
from tests.support.api_client import ApiClient, join_committed_text
from tests.support.rtp_packets import ScheduledPacket, build_packets, simulate_network

# Pinned, so that the server's load does not affect the error rate.
ASR_LOAD_LEVEL = 2
# A constant offset, because `build_packets` omits digital silence.
DC_OFFSET = 1e-5
FINAL_CAPTION_DELAY_S = 3


class Link(NamedTuple):
    """A simulated network path."""

    name: str
    loss_rate: float
    max_jitter_s: float


class RtpTrack(NamedTuple):
    """One stream on one link, in a separate meeting."""

    link: Link
    reference: Reference
    api_client: ApiClient
    packets: list[ScheduledPacket]


LINKS = (
    Link("clean", loss_rate=0, max_jitter_s=0),
    Link("lossy", loss_rate=0.05, max_jitter_s=0.1),
)


def create_tracks(api_client, streams):
    tracks = []
    for ssrc, (link, stream) in enumerate(product(LINKS, streams)):
        sent_packets = build_packets(decode_s16le(stream.pcm) + DC_OFFSET, ssrc)
        packets = simulate_network(sent_packets, link.loss_rate, link.max_jitter_s, seed=ssrc)
        meeting_client = replace(api_client, meeting=f"m{ssrc}")
        tracks.append(RtpTrack(link, stream.reference, meeting_client, packets))
    return tracks


async def measure_error_rates(streams):
    """Return the error rate by link name."""
    rtp_port = find_free_port()
    transcripts_by_link = {link: [] for link in LINKS}
    async with open_embedded_server("gateway", "asr", "subtitles", rtp_port=rtp_port) as api_client:
        await api_client.request("PUT", "/v1/load/asr/pin", level=ASR_LOAD_LEVEL)
        tracks = create_tracks(api_client, streams)
        await asyncio.gather(
            *(stream_rtp_track(track.api_client, track.packets, rtp_port) for track in tracks)
        )
        await asyncio.sleep(FINAL_CAPTION_DELAY_S)
        for track in tracks:
            final_updates = await track.api_client.wait_for_lines()
            hypothesis = join_committed_text(*final_updates)
            transcripts_by_link[track.link].append((hypothesis, track.reference))
    return {
        link.name: compute_error_rate_pct(transcripts)
        for link, transcripts in transcripts_by_link.items()
    }


@click.command(help=__doc__)
@stream_directory_argument
def main(stream_directory):
    error_rates = asyncio.run(measure_error_rates(read_streams(stream_directory)))
    record_result("packet_loss:error_pct", error_rates)


if __name__ == "__main__":
    main()

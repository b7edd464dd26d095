"""The delivery latency of one translated track's updates to 1,000 WebSocket viewers."""

import asyncio

import click

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.percentiles import compute_percentile_ms
from benchmarks.common.results import record_result
from benchmarks.common.servers import MEETING, open_embedded_server
from benchmarks.common.streams import concatenate_streams, read_streams
from benchmarks.common.viewers import record_delivery_latencies
from surtitle.client import connect, in_real_time
from surtitle.streams.concurrency import run_in_background

VIEWER_COUNT = 1000
VIEWER_CONNECT_DELAY_S = 3
SPEECH_DURATION_S = 30


async def measure_delivery_latencies(stream):
    latencies_s = []
    async with (
        open_embedded_server(preload=["en-de"]) as api_client,
        connect(url=api_client.base_url) as client,
    ):
        viewers = [
            record_delivery_latencies(api_client, "de", latencies_s) for _ in range(VIEWER_COUNT)
        ]
        async with run_in_background(*viewers):
            await asyncio.sleep(VIEWER_CONNECT_DELAY_S)
            pcm_blocks = in_real_time([stream.pcm])
            await client.speak(pcm_blocks, meeting=MEETING, track="t", languages=["en"])
    return latencies_s


@click.command(help=__doc__)
@stream_directory_argument
def main(stream_directory):
    stream = concatenate_streams(read_streams(stream_directory), max_duration_s=SPEECH_DURATION_S)
    latencies_s = asyncio.run(measure_delivery_latencies(stream))
    metrics = {
        "p50_ms": compute_percentile_ms(latencies_s, 50),
        "p95_ms": compute_percentile_ms(latencies_s, 95),
        "updates_per_viewer": len(latencies_s) // VIEWER_COUNT,
    }
    record_result("viewer_fanout", metrics)


if __name__ == "__main__":
    main()

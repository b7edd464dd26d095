"""The time from a speaker receiving a final line until they receive the hint that it triggers.

The gateway and the other stages are separate processes on Kafka.
"""

import asyncio
import time
from dataclasses import replace

import click

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.percentiles import summarize_latencies
from benchmarks.common.results import record_result
from benchmarks.common.servers import open_split_deployment
from benchmarks.common.speakers import Speaker, run_staggered
from benchmarks.common.streams import concatenate_streams, read_streams
from surtitle.streams.concurrency import run_in_background

SPEAKER_COUNT = 5
SPEECH_DURATION_S = 90


async def run_coached_speaker(api_client, stream, latencies_s):
    """Stream as the meeting's only speaker, and append each hint's latency to `latencies_s`."""
    person = api_client.meeting
    speaker_client = await api_client.create_client_with_role("speaker", person=person)
    final_line_times_s = []

    async def record_final_lines(websocket):
        async for message in websocket:
            if message.json().get("final"):
                final_line_times_s.append(time.monotonic())

    async def record_hints(websocket):
        async for _ in websocket:
            latencies_s.append(time.monotonic() - final_line_times_s[-1])

    async with (
        speaker_client.connect_websocket("subtitles") as subtitle_websocket,
        speaker_client.connect_websocket("hints") as hint_websocket,
        run_in_background(record_final_lines(subtitle_websocket), record_hints(hint_websocket)),
    ):
        speaker = Speaker(stream, api_client.meeting)
        await speaker.stream_to_surtitle(api_client.session, api_client.base_url, person=person)


async def measure_hint_latencies(streams):
    latencies_s = []
    async with open_split_deployment() as api_client:
        speaker_runs = []
        for index in range(SPEAKER_COUNT):
            meeting_client = replace(api_client, meeting=f"m{index}")
            stream = concatenate_streams(streams, index, SPEECH_DURATION_S)
            speaker_runs.append(run_coached_speaker(meeting_client, stream, latencies_s))
        await run_staggered(speaker_runs)
    return latencies_s


@click.command(help=__doc__)
@stream_directory_argument
def main(stream_directory):
    latencies_s = asyncio.run(measure_hint_latencies(read_streams(stream_directory)))
    record_result("hint_latency", summarize_latencies(latencies_s))


if __name__ == "__main__":
    main()

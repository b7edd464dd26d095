"""Admission control, degradation and recovery at three times a server's speaker capacity."""

import asyncio
import json
import time
from operator import attrgetter
from typing import NamedTuple

import click
import psutil
import uvloop

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.caption_metrics import score_captions
from benchmarks.common.results import record_result
from benchmarks.common.servers import get_resident_memory_mb, open_http_session, run_deployment
from benchmarks.common.speakers import Speaker, run_staggered
from benchmarks.common.streams import concatenate_streams, read_streams
from surtitle.streams.concurrency import run_in_background
from tests.support.processes import fetch_text

SAMPLE_INTERVAL_S = 1
# Only every nth sample is reported.
MEMORY_SAMPLE_STEP = 20
LOAD_LEVEL_SAMPLE_STEP = 3
RECOVERY_POLL_INTERVAL_S = 0.2


class LoadSample(NamedTuple):
    """The state of the server at one time."""

    memory_mb: int
    asr_load_level: int


class OverloadResult(NamedTuple):
    """The server's state under load, and the time that it then took to reach load level 0."""

    samples: list[LoadSample]
    recovery_s: float


def fetch_asr_load_level(base_url):
    reports = json.loads(fetch_text(f"{base_url}/v1/load"))
    return next(report["level"] for report in reports if report["stage"] == "asr")


async def run_overload(server, speakers, follow_up_speaker):
    """Run `speakers` concurrently, wait for the server to recover, and run `follow_up_speaker`."""
    process = psutil.Process(server.process.pid)
    samples = []

    async def sample_load():
        while True:
            await asyncio.sleep(SAMPLE_INTERVAL_S)
            load_level = await asyncio.to_thread(fetch_asr_load_level, server.url)
            samples.append(LoadSample(get_resident_memory_mb(process), load_level))

    async with open_http_session() as session:
        async with run_in_background(sample_load()):
            await run_staggered(
                speaker.stream_to_surtitle(session, server.url) for speaker in speakers
            )
        load_ended_at_s = time.monotonic()
        while fetch_asr_load_level(server.url) > 0:
            await asyncio.sleep(RECOVERY_POLL_INTERVAL_S)
        recovery_s = time.monotonic() - load_ended_at_s
        await follow_up_speaker.stream_to_surtitle(session, server.url)
    return OverloadResult(samples, recovery_s)


@click.command(help=__doc__)
@stream_directory_argument
@click.option("--speakers", "speaker_count", default=75, show_default=True)
@click.option(
    "--seconds",
    "duration_s",
    default=120.0,
    show_default=True,
    help="The duration of each speaker's audio.",
)
def main(stream_directory, speaker_count, duration_s):
    streams = read_streams(stream_directory)
    speakers = [
        Speaker(concatenate_streams(streams, index, duration_s), f"m{index}")
        for index in range(speaker_count)
    ]
    shortest_stream = min(streams, key=attrgetter("duration_s"))
    follow_up_speaker = Speaker(shortest_stream, "follow-up")
    with run_deployment(use_kafka=True) as server:
        samples, recovery_s = uvloop.run(run_overload(server, speakers, follow_up_speaker))

    admitted_speakers = [speaker for speaker in speakers if not speaker.is_rejected]
    interrupted_speakers = [
        speaker for speaker in speakers if speaker.is_rejected and speaker.committed_text
    ]
    full_load_sample_count = int(duration_s / SAMPLE_INTERVAL_S)
    memory_samples = samples[:full_load_sample_count:MEMORY_SAMPLE_STEP]
    load_level_samples = samples[::LOAD_LEVEL_SAMPLE_STEP]
    follow_up_metrics = score_captions([follow_up_speaker.caption_history])
    metrics = score_captions(speaker.caption_history for speaker in admitted_speakers)
    metrics |= {
        "offered": speaker_count,
        "admitted": len(admitted_speakers),
        "rejected_after_first_word": len(interrupted_speakers),
        "memory_mb_every_20_s": [sample.memory_mb for sample in memory_samples],
        "load_levels": "".join(str(sample.asr_load_level) for sample in load_level_samples),
        "recovery_s": round(recovery_s, 1),
        "word_p50_ms_after_recovery": follow_up_metrics["word_p50_ms"],
    }
    record_result("overload", metrics)


if __name__ == "__main__":
    main()

"""Latency and cost with every stage running on Kafka.

Several meetings run at once. Their participants take turns, and viewers follow two translations.
"""

import asyncio
from itertools import pairwise
from typing import NamedTuple

import click
import psutil
import uvloop

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.caption_metrics import score_captions
from benchmarks.common.percentiles import compute_percentile_ms
from benchmarks.common.references import Reference
from benchmarks.common.results import record_result
from benchmarks.common.servers import (
    fetch_metric_by_stage,
    get_resident_memory_mb,
    open_http_session,
    run_deployment,
)
from benchmarks.common.speakers import Speaker, run_staggered
from benchmarks.common.streams import (
    Stream,
    compute_byte_offset,
    concatenate_streams,
    read_streams,
)
from benchmarks.common.viewers import record_delivery_latencies
from surtitle.streams.concurrency import run_in_background
from tests.support.api_client import ApiClient

MEETINGS = ("m0", "m1", "m2", "m3")
MEETING_DURATION_S = 120
PARTICIPANTS_PER_MEETING = 5
VIEWER_COUNT = 200
TARGET_LANGUAGES = ("de", "fr")
# Each meeting starts this many streams after the previous one, so that their speech differs.
STREAM_INDEX_STEP = 2
MIN_TURN_DURATION_S = 10
MIN_TURN_PAUSE_S = 0.4
VIEWER_CONNECT_DELAY_S = 1
SPEAKER_START_INTERVAL_S = 0.037
SINK_FLUSH_DELAY_S = 6


class Turn(NamedTuple):
    """The interval of a stream in which one participant speaks."""

    start_s: float
    end_s: float


def find_turns(stream):
    """Split `stream` into turns, each ending at the first pause after `MIN_TURN_DURATION_S`."""
    boundaries_s = [0.0]
    for word, next_word in pairwise(stream.reference.words):
        is_pause = next_word.start_s - word.end_s > MIN_TURN_PAUSE_S
        if is_pause and word.end_s - boundaries_s[-1] > MIN_TURN_DURATION_S:
            pause_midpoint_s = (word.end_s + next_word.start_s) / 2
            boundaries_s.append(pause_midpoint_s)
    boundaries_s.append(stream.duration_s)
    return [Turn(start_s, end_s) for start_s, end_s in pairwise(boundaries_s)]


def split_among_participants(stream):
    """Assign the turns round-robin, and yield a track that is otherwise silent for each person."""
    turns = find_turns(stream)
    for participant_index in range(PARTICIPANTS_PER_MEETING):
        pcm = bytearray(len(stream.pcm))
        words = []
        for start_s, end_s in turns[participant_index::PARTICIPANTS_PER_MEETING]:
            byte_range = slice(compute_byte_offset(start_s), compute_byte_offset(end_s))
            pcm[byte_range] = stream.pcm[byte_range]
            words += [word for word in stream.reference.words if start_s <= word.start_s < end_s]
        yield Stream(bytes(pcm), Reference.from_words("en", words))


def create_speakers(streams):
    speakers = []
    for index, meeting in enumerate(MEETINGS):
        stream = concatenate_streams(streams, index * STREAM_INDEX_STEP, MEETING_DURATION_S)
        speakers.extend(Speaker(track, meeting) for track in split_among_participants(stream))
    return speakers


def create_viewers(api_clients, delivery_latencies_s):
    """Return viewer coroutines, spread evenly over the meetings and the target languages."""
    viewers = []
    for viewer_index in range(VIEWER_COUNT):
        index_in_meeting, meeting_index = divmod(viewer_index, len(api_clients))
        language = TARGET_LANGUAGES[index_in_meeting % len(TARGET_LANGUAGES)]
        api_client = api_clients[meeting_index]
        viewers.append(record_delivery_latencies(api_client, language, delivery_latencies_s))
    return viewers


async def run_meetings(base_url, speakers):
    """Run the meetings, and return the viewers' latency and the dashboard's statistics."""
    delivery_latencies_s = []
    async with open_http_session() as session:
        api_clients = [ApiClient(session, base_url, meeting) for meeting in MEETINGS]
        for api_client in api_clients:
            await api_client.request("PUT", "", {"translate_to": TARGET_LANGUAGES})
        uploads = [
            speaker.stream_to_surtitle(session, base_url, person=f"p{index}")
            for index, speaker in enumerate(speakers)
        ]
        async with run_in_background(*create_viewers(api_clients, delivery_latencies_s)):
            await run_staggered(
                uploads, SPEAKER_START_INTERVAL_S, initial_delay_s=VIEWER_CONNECT_DELAY_S
            )
        await asyncio.sleep(SINK_FLUSH_DELAY_S)
        dashboard = await api_clients[0].request("GET", "/v1/dashboard")
    return {
        "delivery_p95_ms": compute_percentile_ms(delivery_latencies_s, 95),
        "lines": dashboard["models"],
        "hints": dashboard["hints"],
        "max_load_levels": {row["stage"]: row["level"] for row in dashboard["load"]},
    }


@click.command(help=__doc__)
@stream_directory_argument
def main(stream_directory):
    speakers = create_speakers(read_streams(stream_directory))
    preloaded_pairs = [f"en-{language}" for language in TARGET_LANGUAGES]
    with run_deployment(use_kafka=True, preload=preloaded_pairs) as server:
        meeting_metrics = uvloop.run(run_meetings(server.url, speakers))
        inference_s_by_stage = fetch_metric_by_stage(server.url, "surtitle_inference_seconds_total")
        memory_mb = get_resident_memory_mb(psutil.Process(server.process.pid))
    metrics = score_captions(speaker.caption_history for speaker in speakers) | meeting_metrics
    metrics["rejected"] = len([speaker for speaker in speakers if speaker.is_rejected])
    metrics["memory_mb"] = memory_mb
    metrics["cores"] = {
        stage: round(inference_s / MEETING_DURATION_S, 3)
        for stage, inference_s in inference_s_by_stage.items()
    }
    record_result("full_pipeline", metrics)


if __name__ == "__main__":
    main()

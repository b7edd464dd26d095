"""Caption integrity and recovery time on Kafka, while workers and the broker fail.

Two workers run every stage but the gateway. Speakers write to the topics, and a viewer reads them.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import cycle, islice

import click

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.percentiles import summarize_latencies
from benchmarks.common.references import compute_error_rate_pct
from benchmarks.common.results import record_result
from benchmarks.common.servers import create_scratch_directory, run_kafka_broker
from benchmarks.common.streams import concatenate_streams, read_streams
from surtitle.schemas.events import Update
from tests.support.fault_injection import (
    Fault,
    WorkerCluster,
    count_violations,
    get_track_texts,
    run_meeting_with_faults,
)

FAULT_CYCLE = (
    Fault.KILL,
    Fault.REBALANCE,
    Fault.KILL,
    Fault.REBALANCE,
    Fault.WORKER_HANG,
    Fault.BROKER_HANG,
    Fault.BROKER_RESTART,
)
# The streams are repeated, because a track lasts longer than all of them together.
STREAM_REPETITION_COUNT = 20
# Each track starts this many streams after the previous one, so that their speech differs.
STREAM_INDEX_STEP = 2
# An update that arrives this soon after a fault may have been sent before it.
MAX_IN_FLIGHT_DURATION_S = 1.5
# A track has caught up at its first update that lags the speech by less than this.
MAX_CAUGHT_UP_LAG_S = 2


def count_uncovered_words(streams, original_updates):
    """Count the reference words whose midpoint is in no final utterance of their track."""
    uncovered_count = 0
    for track_index, stream in enumerate(streams):
        final_updates = [
            update
            for _, update in original_updates
            if update.track == str(track_index) and update.final
        ]
        epoch_ms = final_updates[0].epoch_ms
        for word in stream.reference.words:
            midpoint_offset_ms = 1000 * (word.start_s + word.end_s) / 2
            midpoint_ms = epoch_ms + midpoint_offset_ms
            if not any(update.utterance <= midpoint_ms < update.end_ms for update in final_updates):
                uncovered_count += 1
    return uncovered_count


def measure_recovery_times(injected_faults, original_updates, track_count):
    """Return, by fault type, how long the slowest track took to resume and to catch up.

    A fault is skipped unless every track catches up after it, which excludes those that occur
    after the speech has ended.
    """
    monotonic_to_unix_s = time.time() - time.monotonic()
    resume_times_s = defaultdict(list)
    catch_up_times_s = defaultdict(list)
    for fault, recoverable_at_s in injected_faults:
        resume_s_by_track = {}
        catch_up_s_by_track = {}
        for received_at_s, update in original_updates:
            elapsed_s = received_at_s - recoverable_at_s
            if elapsed_s <= MAX_IN_FLIGHT_DURATION_S:
                continue
            resume_s_by_track.setdefault(update.track, elapsed_s)
            lag_s = received_at_s + monotonic_to_unix_s - update.end_ms / 1000
            if lag_s < MAX_CAUGHT_UP_LAG_S:
                catch_up_s_by_track.setdefault(update.track, elapsed_s)
        if len(catch_up_s_by_track) == track_count:
            resume_times_s[fault].append(max(resume_s_by_track.values()))
            catch_up_times_s[fault].append(max(catch_up_s_by_track.values()))
    return {
        "resume": summarize_by_fault(resume_times_s),
        "catch_up": summarize_by_fault(catch_up_times_s),
    }


def summarize_by_fault(durations_s_by_fault):
    return {
        fault: summarize_latencies(durations_s)
        for fault, durations_s in durations_s_by_fault.items()
    }


def score_recording(streams, recording):
    """Return the accuracy, integrity and recovery metrics of one recorded meeting."""
    original_updates = [
        received
        for received in recording.received_events
        if isinstance(received.event, Update) and not received.event.source_language
    ]
    track_texts = get_track_texts(recording.events, len(streams))
    references = [stream.reference for stream in streams]
    return {
        "error_pct": compute_error_rate_pct(zip(track_texts, references, strict=True)),
        "reference_word_count": sum(len(reference.words) for reference in references),
        "uncovered_word_count": count_uncovered_words(streams, original_updates),
        "violations": count_violations(recording.events),
        **measure_recovery_times(recording.injected_faults, original_updates, len(streams)),
    }


def measure_meeting(streams, faults):
    """Run one meeting on a new cluster, with a track for each of `streams`."""
    with ExitStack() as exit_stack:
        directory = exit_stack.enter_context(create_scratch_directory())
        broker = exit_stack.enter_context(run_kafka_broker())
        cluster = WorkerCluster(exit_stack, directory, broker)
        track_pcms = [stream.pcm for stream in streams]
        recording = asyncio.run(run_meeting_with_faults(cluster, track_pcms, faults))
    return score_recording(streams, recording)


@click.command(help=__doc__)
@stream_directory_argument
@click.option("--faults", "fault_count", default=50, show_default=True)
@click.option("--tracks", "track_count", default=3, show_default=True)
@click.option(
    "--seconds", "duration_s", default=760.0, show_default=True, help="The duration of each track."
)
@click.option(
    "--baseline/--no-baseline", "run_baseline", default=True, help="Also run without faults."
)
def main(stream_directory, fault_count, track_count, duration_s, run_baseline):
    source_streams = read_streams(stream_directory) * STREAM_REPETITION_COUNT
    streams = [
        concatenate_streams(source_streams, track_index * STREAM_INDEX_STEP, duration_s)
        for track_index in range(track_count)
    ]
    faults = list(islice(cycle(FAULT_CYCLE), fault_count))
    record_result("fault_recovery", measure_meeting(streams, faults))
    if run_baseline:
        record_result("fault_recovery:baseline", measure_meeting(streams, faults=[]))


if __name__ == "__main__":
    main()

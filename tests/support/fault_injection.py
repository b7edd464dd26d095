"""Runs a meeting on two Kafka workers while killing or suspending them and the broker."""

import asyncio
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import aclosing
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from surtitle.app.stage_registry import STAGE_NAMES
from surtitle.client import connect, in_real_time
from surtitle.schemas.events import Event, Flushed, Update
from surtitle.schemas.transcript import get_line_id, is_in_language, text_of
from surtitle.streams.concurrency import run_in_background
from tests.support.events import merge_transcript
from tests.support.kafka_topics import make_isolated_topic_settings
from tests.support.processes import start_server

WORKER_COUNT = 2
WORKER_STAGES = tuple(name for name in STAGE_NAMES if name != "gateway")
WORKER_SETTINGS = {"preload": ["en-de"], "asr_model": "openai/whisper-base"}
MEETING = "m"
SOURCE_LANGUAGE = "en"
TARGET_LANGUAGE = "de"
# Longer than the consumer group's session timeout.
SUSPENSION_S = 10
FAULT_INTERVAL_RANGE_S = (1, 3)
# A track counts as captioned if it had an update this recently.
RECENT_UPDATE_S = 1.5
POLL_INTERVAL_S = 0.2
# How long to keep reading after the last line, to detect duplicates.
TRAILING_READ_S = 1


class Fault(StrEnum):
    """A failure of a worker or of the broker."""

    KILL = "kill"
    REBALANCE = "rebalance"
    WORKER_HANG = "worker hang"
    BROKER_HANG = "broker hang"
    BROKER_RESTART = "broker restart"


class ReceivedEvent(NamedTuple):
    """An event, and the monotonic time at which the viewer received it."""

    received_at_s: float
    event: Event


class InjectedFault(NamedTuple):
    """A fault that has been applied."""

    fault: Fault
    recoverable_at_s: float
    """The monotonic time from which captions could resume."""


class MeetingRecording(NamedTuple):
    """What a viewer received, and the faults that occurred meanwhile."""

    received_events: list[ReceivedEvent]
    injected_faults: list[InjectedFault]

    @property
    def events(self):
        return [received.event for received in self.received_events]


class WorkerCluster:
    """Two ready workers on isolated topics. `exit_stack` kills them when it closes."""

    def __init__(self, exit_stack, directory, kafka_broker, stages=WORKER_STAGES, **settings):
        self.kafka_broker = kafka_broker
        self.topic_settings = make_isolated_topic_settings(kafka_broker)
        settings |= WORKER_SETTINGS | self.topic_settings
        self.workers = [
            exit_stack.enter_context(start_server(directory, *stages, **settings))
            for _ in range(WORKER_COUNT)
        ]
        self.wait_until_ready()

    def wait_until_ready(self):
        for worker in self.workers:
            worker.wait_until_ready()

    def inject_fault(self, fault, worker):
        """Apply `fault` to `worker` or to the broker, and undo it."""
        match fault:
            case Fault.KILL | Fault.REBALANCE:
                # The other worker can take over as soon as this one stops.
                stopped_at_s = time.monotonic()
                worker.stop(signal.SIGKILL if fault is Fault.KILL else signal.SIGTERM)
                worker.start()
                return InjectedFault(fault, stopped_at_s)
            case Fault.WORKER_HANG:
                _suspend_process(worker.process)
            case Fault.BROKER_HANG:
                _suspend_process(self.kafka_broker.process)
            case Fault.BROKER_RESTART:
                self.kafka_broker.stop(signal.SIGKILL)
                self.kafka_broker.start()
        return InjectedFault(fault, time.monotonic())


async def run_meeting_with_faults(cluster, track_pcms, faults, seed=0):
    """Stream each of `track_pcms` as a track while injecting `faults`, and record a viewer."""
    recording = MeetingRecording(received_events=[], injected_faults=[])
    random_generator = random.Random(seed)
    track_count = len(track_pcms)

    async def record_events(client):
        async with aclosing(client.follow(MEETING)) as events:
            async for event in events:
                recording.received_events.append(ReceivedEvent(time.monotonic(), event))

    async def inject_faults():
        for fault in faults:
            await asyncio.sleep(random_generator.uniform(*FAULT_INTERVAL_RANGE_S))
            worker = random_generator.choice(cluster.workers)
            injected_fault = await asyncio.to_thread(cluster.inject_fault, fault, worker)
            recording.injected_faults.append(injected_fault)
            await asyncio.to_thread(cluster.wait_until_ready)
            while _count_recovered_tracks(recording) < track_count:
                await asyncio.sleep(POLL_INTERVAL_S)

    async with (
        connect(**cluster.topic_settings) as client,
        run_in_background(record_events(client)),
    ):
        speakers = [
            client.speak(
                in_real_time([pcm]),
                meeting=MEETING,
                track=str(track_index),
                languages=[SOURCE_LANGUAGE],
                translate_to=[TARGET_LANGUAGE],
            )
            for track_index, pcm in enumerate(track_pcms)
        ]
        await asyncio.gather(inject_faults(), *speakers)
        while not _is_meeting_complete(recording.events, track_count):
            await asyncio.sleep(POLL_INTERVAL_S)
        await asyncio.sleep(TRAILING_READ_S)
    return recording


def count_violations(events):
    """Count each violation of the subtitle stream's guarantees, zero counts included."""
    violations = Counter({"updates of an ended utterance": 0})
    word_counts = Counter()
    final_line_ids = set()
    final_originals_by_track = defaultdict(list)
    for update in events:
        if not isinstance(update, Update):
            continue
        line_id = get_line_id(update)
        if line_id in final_line_ids:
            violations["updates of an ended utterance"] += 1
        violations["words doubled or changed"] += max(0, word_counts[line_id] - update.index)
        violations["words lost"] += max(0, update.index - word_counts[line_id])
        word_counts[line_id] = update.index + len(update.committed)
        if update.final:
            final_line_ids.add(line_id)
            if update.source_language is None:
                final_originals_by_track[update.track].append(update)
    violations["utterances left open"] = len(word_counts.keys() - final_line_ids)
    overlap_counts = [_count_overlaps(updates) for updates in final_originals_by_track.values()]
    violations["overlapping utterances"] = sum(overlap_counts)
    return dict(violations)


def get_track_texts(events, track_count):
    """Return the text of each track in its original language."""
    line_texts_by_track = defaultdict(list)
    for line in merge_transcript(events).get_lines():
        if is_in_language(line.latest, None):
            line_texts_by_track[line.latest.track].append(text_of(line.committed))
    return [" ".join(line_texts_by_track[str(index)]) for index in range(track_count)]


def _suspend_process(process):
    process.send_signal(signal.SIGSTOP)
    time.sleep(SUSPENSION_S)
    process.send_signal(signal.SIGCONT)


def _count_recovered_tracks(recording):
    """Count the tracks that have ended or have a recent update."""
    cutoff_s = time.monotonic() - RECENT_UPDATE_S
    tracks = set()
    for received_at_s, event in recording.received_events:
        is_recent_update = isinstance(event, Update) and received_at_s > cutoff_s
        if is_recent_update or isinstance(event, Flushed):
            tracks.add(event.track)
    return len(tracks)


def _is_meeting_complete(events, track_count):
    """Return whether every track has ended, and every line is final and translated."""
    ended_tracks = {event.track for event in events if isinstance(event, Flushed) and event.ended}
    if len(ended_tracks) < track_count:
        return False
    lines = merge_transcript(events).get_lines()
    line_counts = Counter(line.latest.language for line in lines)
    is_translated = line_counts[SOURCE_LANGUAGE] == line_counts[TARGET_LANGUAGE]
    return is_translated and all(line.final for line in lines)


def _count_overlaps(final_updates):
    """Count the utterances of one track that start before the previous one ends."""
    ordered_updates = sorted(final_updates, key=lambda update: (update.utterance, update.end_ms))
    overlap_count = 0
    for earlier, later in pairwise(ordered_updates):
        if earlier.end_ms > later.utterance:
            overlap_count += 1
    return overlap_count

"""Drives a stage through the real runner and scheduler on a virtual clock."""

from collections import deque
from concurrent.futures import Future
from typing import Any, NamedTuple

from surtitle.schemas.events import DeadLetter, Event
from surtitle.schemas.topics import CATALOGUE
from surtitle.schemas.transcript import text_of
from surtitle.streams.offsets import TopicPartition
from surtitle.streams.runner import TICK_INTERVAL_S, StageError, StageRunner
from surtitle.streams.scheduler import JobOutcome, OutcomeCallback, Scheduler, execute_job
from surtitle.streams.stage import Job, StageSpec
from surtitle.streams.transport import InputRecord
from surtitle.streams.views.registry import Views
from surtitle.streams.worker import WorkerContext
from tests.support.events import EPOCH_MS, merge_transcript

TICK_MS = round(TICK_INTERVAL_S * 1000)
DRIVER_SPEC = StageSpec("driver", input_topics=CATALOGUE, output_topics=CATALOGUE)


class TimedEvent(NamedTuple):
    """An output event, and the virtual time at which the stage sent it."""

    at_ms: int
    event: Event


class _RunningJob(NamedTuple):
    """A submitted job whose outcome is delivered at `completes_at_ms`."""

    completes_at_ms: int
    job: Job[Any]
    on_outcome: OutcomeCallback


class _RecordingTransport:
    """Records the stage's output and acknowledges it immediately."""

    def __init__(self, driver):
        self._driver = driver
        self._delivered = Future()
        self._delivered.set_result(None)

    def send(self, topic, event):
        if isinstance(event, DeadLetter):
            self._driver.dead_letters.append(event)
        else:
            self._driver.timed_events.append(TimedEvent(self._driver.now_ms, event))
        return self._delivered


class _VirtualExecutor:
    """Holds jobs and callbacks until the driver runs them."""

    def __init__(self, driver):
        self._driver = driver
        self.running_jobs = []
        self.callbacks = deque()

    def submit_job(self, job, on_outcome):
        completes_at_ms = self._driver.now_ms + self._driver.job_ms
        self.running_jobs.append(_RunningJob(completes_at_ms, job, on_outcome))
        self.running_jobs.sort(key=lambda running_job: running_job.completes_at_ms)

    def call_soon(self, callback):
        self.callbacks.append(callback)


class StageDriver:
    """Runs `stage` on one inference thread, with every job taking `job_ms` of virtual time.

    The driver replaces only the transport, the threads and the timers. It sends no load reports,
    so a test can set `stage.load_level`. An unexpected error in the stage fails the test.
    """

    def __init__(self, stage, job_ms=30, now_ms=EPOCH_MS):
        self.stage = stage
        self.job_ms = job_ms
        self.now_ms = now_ms
        self.timed_events = []
        self.dead_letters = []
        self.handles = []
        self._next_tick_ms = now_ms
        self._unread_records = deque()
        self._next_offset = 0
        self._executor = _VirtualExecutor(self)
        scheduler = Scheduler(thread_count=1, executor=self._executor)
        context = WorkerContext(_RecordingTransport(self), scheduler, Views())
        self._runner = StageRunner(DRIVER_SPEC, lambda: stage, context, lambda: self.now_ms)
        scheduler.add_source(self._runner)
        self._runner.start_processing({}, is_leader=True)

    @property
    def events(self):
        return [timed_event.event for timed_event in self.timed_events]

    @property
    def retained_count(self):
        return len([handle for handle in self.handles if handle.is_retained])

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def get_text(self, track=None):
        """Return the committed text of `track`, or of all tracks."""
        lines = merge_transcript(self.events).get_lines()
        if track is not None:
            lines = [line for line in lines if line.latest.track == track]
        return " ".join(text_of(line.committed) for line in lines)

    def get_words(self):
        """Return the committed words of all lines."""
        words = []
        for line in merge_transcript(self.events).get_lines():
            words.extend(line.committed)
        return words

    def restore(self, events):
        for event in events:
            self.stage.restore(event)

    def send(self, event, *, topic=None, is_after_gap=False):
        """Deliver `event` from `topic`, by default the first topic that carries its type."""
        if topic is None:
            topic = next(topic for topic in CATALOGUE if isinstance(event, topic.event_types))
        partition = TopicPartition(topic.name, 0)
        record = InputRecord(topic, partition, self._next_offset, event, is_after_gap)
        self._next_offset += 1
        self._unread_records.append(record)
        self._run_until_idle()

    def play(self, *tracks, frame_ms=40):
        """Send one event of each track every `frame_ms`."""
        for index in range(max(map(len, tracks))):
            self.advance(frame_ms)
            for track in tracks:
                if index < len(track):
                    self.send(track[index])

    def drain(self):
        """Tell the stage that its input has ended. Jobs that this starts need `advance`."""
        self._runner.drain_stage()
        self._run_until_idle()

    def advance(self, duration_ms):
        """Advance the clock, running the ticks and job completions that become due."""
        end_ms = self.now_ms + duration_ms
        running_jobs = self._executor.running_jobs
        while True:
            next_ms = self._next_tick_ms
            if running_jobs:
                next_ms = min(next_ms, running_jobs[0].completes_at_ms)
            if next_ms > end_ms:
                break
            self.now_ms = max(self.now_ms, next_ms)
            if next_ms < self._next_tick_ms:
                running_job = running_jobs.pop(0)
                result = execute_job(running_job.job).result
                running_job.on_outcome(JobOutcome(result, self.job_ms))
            else:
                self._next_tick_ms += TICK_MS
                self._runner.tick()
            self._run_until_idle()
        self.now_ms = end_ms

    def _run_until_idle(self):
        """Deliver the unread records and run the callbacks, without advancing the clock."""
        dead_letter_count = len(self.dead_letters)
        while self._unread_records and self._runner.can_accept_input():
            self.handles.append(self._runner.process_record(self._unread_records.popleft()))
        while self._executor.callbacks:
            callback = self._executor.callbacks.popleft()
            callback()
        self._runner.pop_released_records()

        if isinstance(self._runner.error, StageError):
            raise self._runner.error.__cause__
        for dead_letter in self.dead_letters[dead_letter_count:]:
            assert not dead_letter.reason.startswith("internal error"), dead_letter.reason

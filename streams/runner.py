"""Connects one stage to a transport and the scheduler.

The synchronous methods hold the logic and read only the injected clock. The coroutines add the
timers and the waits around them. `supervisor.py` has the error policy.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import structlog

from surtitle.errors import InvalidEventError
from surtitle.schemas.events import DeadLetter, Erasure, Event, Status
from surtitle.schemas.topics import DEAD_LETTERS, LOAD, STATUS, Record, Topic
from surtitle.streams import metrics
from surtitle.streams.clock import Clock, get_time_ms
from surtitle.streams.concurrency import (
    ChangeNotifier,
    run_in_background,
    run_until_first_completes,
)
from surtitle.streams.load_control import LagTracker
from surtitle.streams.load_reporter import LoadReporter
from surtitle.streams.offsets import OffsetRanges, Offsets, OffsetTracker, TrackedRecord
from surtitle.streams.quarantine import QUARANTINE_REASON, Quarantine
from surtitle.streams.replay import replay_events
from surtitle.streams.scheduler import JobOutcome, StartedJob
from surtitle.streams.stage import Job, RecordHandle, Stage, StageSpec
from surtitle.streams.transport import InputRecord, RecordTooLargeError, TransportError
from surtitle.streams.worker import WorkerContext

TICK_INTERVAL_S = 0.05
COMMIT_INTERVAL_S = 0.1
LOAD_REPORT_INTERVAL_S = 0.5
# If the end offsets take longer than this to arrive, the broker counts as unresponsive.
END_OFFSETS_TIMEOUT_S = 0.2
MAX_PENDING_DELIVERIES = 10_000
# The clocks of the brokers in one cluster may differ.
MAX_CLOCK_SKEW_MS = 2000

type EndOffsetFetcher = Callable[[], Awaitable[Offsets]]
type CommitCallback = Callable[[Offsets], None]

logger = structlog.get_logger()


class RunnerState(Enum):
    """A runner's lifecycle state. The stage is called only in `RUNNING`, or to restore."""

    RECOVERING = auto()
    """Waiting for partitions, or restoring the stage's state."""
    RUNNING = auto()
    ABORTED = auto()
    """An error occurred, and the supervisor has yet to act on it."""
    FAILED = auto()
    """The supervisor has exhausted its restarts. This state is final."""


class StageError(Exception):
    """An exception escaped from a stage, whose state is therefore unreliable.

    The original exception is the `__cause__`. Its message could quote speech, so it is left out.
    """

    def __init__(self, operation: str, cause: Exception, uncommitted_ranges: OffsetRanges) -> None:
        super().__init__(f"{operation} raised {type(cause).__name__}")
        self.__cause__ = cause
        self.uncommitted_ranges = uncommitted_ranges


class StageRunner:
    """Runs one stage: its input, jobs, output, commits and load reports.

    Each rebalance or error starts a new generation. Records, job outcomes and delivery reports
    of an earlier generation are ignored, because its uncommitted input is delivered again.
    """

    def __init__(
        self,
        spec: StageSpec,
        create_stage: Callable[[], Stage],
        context: WorkerContext,
        clock: Clock = get_time_ms,
    ) -> None:
        self.spec = spec
        self.context = context
        self.clock = clock
        self.stage = create_stage()
        self.state = RunnerState.RECOVERING
        self.error: Exception | None = None
        """Why the runner is aborted."""
        self.offsets = OffsetTracker()
        self.send_output = context.transport.send
        """The Kafka transport replaces it with a producer that is fenced by a lease."""
        self.pending_deliveries: set[asyncio.Future[None]] = set()

        self._create_stage = create_stage
        self._generation = 0
        self._has_leader_partition = False
        self._is_input_behind = False
        self._quarantine = Quarantine(spec.name)
        self._lag_tracker = LagTracker()
        self._load_reporter = LoadReporter(spec, context, clock())
        self._changes = ChangeNotifier()
        self._aborted = asyncio.Event()
        self._fetch_end_offsets: EndOffsetFetcher | None = None
        self._on_commit: CommitCallback | None = None
        self._topics_by_event_type: dict[type[Event], Topic] = {}
        for topic in (*spec.output_topics, STATUS, DEAD_LETTERS):
            self._topics_by_event_type |= dict.fromkeys(topic.event_types, topic)
        metrics.initialize_stage_series(spec.name)

    # Lifecycle

    @property
    def is_ready(self) -> bool:
        return self.state is RunnerState.RUNNING

    @property
    def is_failed(self) -> bool:
        """Whether the stage has stopped permanently, which fails the liveness check."""
        return self.state is RunnerState.FAILED

    @property
    def is_leader(self) -> bool:
        """Whether the stage is running and owns partition 0 of its first input topic."""
        return self.is_ready and self._has_leader_partition

    async def wait_until_started(self) -> None:
        """Wait until the stage is either ready or permanently failed."""
        await self._changes.wait_until(lambda: self.is_ready or self.is_failed)

    def replace_stage(self) -> None:
        """Discard the stage's state by creating a new instance."""
        self.stage = self._create_stage()

    async def restore_stage(self, oldest_input_ms: int | None) -> None:
        """Create a new stage and replay its earlier output to it.

        `oldest_input_ms` is the timestamp of the oldest uncommitted input record, if any.
        """
        self.replace_stage()
        reference_ms = self.clock() if oldest_input_ms is None else oldest_input_ms
        for topic, lookback_ms in self.spec.restore_lookback_ms.items():
            if oldest_input_ms is not None or lookback_ms > 0:
                since_ms = reference_ms - lookback_ms - MAX_CLOCK_SKEW_MS
                await self._restore_from_topic(topic, since_ms)

    def start_processing(self, start_offsets: Offsets, *, is_leader: bool) -> None:
        """End recovery. The transport then delivers each partition from its start offset."""
        if self.state is not RunnerState.RECOVERING:
            return
        self.offsets = OffsetTracker(start_offsets)
        self._quarantine.prepare_redelivery(start_offsets)
        self._lag_tracker = LagTracker()
        self._is_input_behind = False
        self._has_leader_partition = is_leader
        self.state = RunnerState.RUNNING
        self._changes.notify_all()

    def stop_processing(self) -> None:
        """Discard in-flight work without committing it. The partitions' next owner rereads it."""
        if self.is_ready:
            self._start_generation(RunnerState.RECOVERING)

    def abort(self, error: Exception) -> None:
        """Stop processing, and make `run` raise `error`. Only the first error is kept."""
        if self.state in (RunnerState.RECOVERING, RunnerState.RUNNING):
            self.error = error
            self._aborted.set()
            self._start_generation(RunnerState.ABORTED)

    def prepare_restart(self) -> None:
        """Clear the error, so that the transport can restore and start the stage again."""
        self.error = None
        self._aborted.clear()
        self._start_generation(RunnerState.RECOVERING)

    def mark_failed(self) -> None:
        self._start_generation(RunnerState.FAILED)

    def quarantine_records(self, offset_ranges: OffsetRanges) -> None:
        """Turn the records in `offset_ranges` into dead letters when they are redelivered."""
        self._quarantine.add_ranges(offset_ranges)

    def _start_generation(self, state: RunnerState) -> None:
        """Enter `state`, and invalidate the records, jobs and deliveries that are in flight."""
        self._generation += 1
        self.state = state
        self.offsets = OffsetTracker()
        self._changes.notify_all()

    def _abort_operation(self, operation: str, error: Exception) -> None:
        """Abort after `error` escaped from a call to the stage or from sending its output.

        Oversized output counts as the stage's error, so that its input can be quarantined.
        """
        if isinstance(error, TransportError) and not isinstance(error, RecordTooLargeError):
            self.abort(error)
        else:
            self.abort(StageError(operation, error, self.offsets.get_uncommitted_ranges()))

    async def _restore_from_topic(self, topic: Topic, since_ms: int) -> None:
        """Replay `topic` from `since_ms`. An event that raises is skipped and counted."""
        first_error = None
        skipped_count = 0
        async for event in replay_events(self.context.transport, [topic], since_ms=since_ms):
            try:
                self.stage.restore(event)
            except Exception as error:
                skipped_count += 1
                if first_error is None:
                    first_error = error
        if first_error is not None:
            metrics.STAGE_ERRORS.labels(self.spec.name).inc()
            logger.error(
                "events were skipped during restore",
                stage=self.spec.name,
                topic=topic.name,
                skipped_count=skipped_count,
                exc_info=first_error,
            )

    # Input

    def can_accept_input(self) -> bool:
        """Return whether the stage is running, and neither its buffers nor its output are full."""
        if not self.is_ready or self._is_output_full:
            return False
        try:
            return not self.stage.is_saturated
        except Exception as error:
            self._abort_operation("is_saturated", error)
            return False

    async def deliver_record(self, record: InputRecord) -> None:
        """Process `record` once there is capacity. If the generation ends first, drop it."""
        generation = self._generation
        await self._changes.wait_until(
            lambda: generation != self._generation or self.can_accept_input()
        )
        if generation != self._generation:
            return
        try:
            self.process_record(record)
        except Exception as error:
            # Faust would restart the agent, and the record would be lost.
            self.abort(error)

    def process_record(self, record: InputRecord) -> RecordHandle:
        """Pass `record` to the stage. If that fails, the record becomes a dead letter."""
        payload = record.payload
        key = payload.key if isinstance(payload, Record) else payload.key.encode()
        handle = RecordHandle(record.topic, record.is_after_gap)
        tracked_record = TrackedRecord(record.partition, record.offset, key, handle)
        self.offsets.add_record(tracked_record)
        try:
            event = record.topic.decode(payload) if isinstance(payload, Record) else payload
            self._process_event(record.topic, event, tracked_record)
        except TransportError as error:
            self.abort(error)
        except InvalidEventError as error:
            self._send_dead_letter(tracked_record, str(error))
        except Exception as error:
            logger.error("an event could not be handled", stage=self.spec.name, exc_info=error)
            # The error's message could quote speech.
            self._send_dead_letter(tracked_record, f"internal error: {type(error).__name__}")
        self._notify_progress()
        return handle

    def _process_event(self, topic: Topic, event: Event, record: TrackedRecord) -> None:
        """Pass `event` to the stage and send its output, unless it is erased or quarantined."""
        if self.context.trace is not None:
            self.context.trace(self.spec.name, event, ())
        if isinstance(event, Erasure):
            # It can arrive here before the views have read it from the `erasures` topic.
            self.context.views.erasures.add(event)
        if self._is_erased(topic, event):
            return
        if self._quarantine.should_skip(record.partition, record.offset, event):
            self._send_events(self._quarantine.report_gap(event))
            self._send_dead_letter(record, QUARANTINE_REASON)
            return
        self._send_events(self.stage.receive(event, record.handle, self.clock()))

    def _is_erased(self, topic: Topic, event: Event) -> bool:
        """Filter only topics that carry erasures: earlier stages need each line up to its end."""
        return Erasure in topic.event_types and self.context.views.erasures.is_event_erased(event)

    # Timers and jobs

    def tick(self) -> None:
        """Run the stage's timers, unless unread input could make their timeouts spurious."""
        if self.context.is_live and not self._is_input_behind and self.can_accept_input():
            try:
                self._send_events(self.stage.tick(self.clock()))
            except Exception as error:
                self._abort_operation("tick", error)
        self._notify_progress()

    def drain_stage(self) -> None:
        """Tell the stage that its input has ended."""
        if not self.is_ready:
            return
        try:
            self._send_events(self.stage.drain(self.clock()))
        except Exception as error:
            self._abort_operation("drain", error)
        self._notify_progress()

    def get_deadline_ms(self) -> int | None:
        if not self.is_ready or self._is_output_full:
            return None
        try:
            return self.stage.get_deadline_ms(self.clock())
        except Exception as error:
            self._abort_operation("get_deadline_ms", error)
            return None

    def start_job(self) -> StartedJob | None:
        try:
            job = self.stage.start_job(self.clock())
        except Exception as error:
            self._abort_operation("start_job", error)
            return None
        return StartedJob(job, partial(self._complete_job, job, self._generation))

    def _complete_job(self, job: Job[Any], generation: int, outcome: JobOutcome) -> None:
        if not job.is_io_bound:
            metrics.INFERENCE_SECONDS.labels(self.spec.name).inc(outcome.elapsed_ms / 1000)
        if generation != self._generation:
            return
        try:
            self._send_events(job.on_complete(outcome.result, outcome.elapsed_ms, self.clock()))
        except Exception as error:
            self._abort_operation("on_complete", error)
        self._changes.notify_all()

    def _notify_progress(self) -> None:
        self._changes.notify_all()
        self.context.scheduler.request_dispatch()

    # Output and commits

    @property
    def _is_output_full(self) -> bool:
        return len(self.pending_deliveries) > MAX_PENDING_DELIVERIES

    def _send_events(self, events: Sequence[Event]) -> None:
        """Send each event to the output topic of its type, and track its delivery."""
        if not events:
            return
        if self.context.trace is not None:
            self.context.trace(self.spec.name, None, events)
        generation = self._generation
        on_delivery = partial(self._complete_delivery, generation)
        for event in events:
            if generation != self._generation:
                # A send failed or the producer lease expired. Recovery resumes after the last
                # stored event, so a later event would make it skip the lost one.
                return
            if isinstance(event, Status):
                logger.warning(event.kind, meeting=event.meeting_key, reason=event.message)
            topic = self._topics_by_event_type[type(event)]
            if self._is_erased(topic, event):
                continue
            delivery = self.send_output(topic, event)
            if delivery.done():
                on_delivery(delivery)
            else:
                self.pending_deliveries.add(delivery)
                delivery.add_done_callback(on_delivery)

    def _complete_delivery(self, generation: int, delivery: asyncio.Future[None]) -> None:
        """Abort if output was lost, so that the input which produced it is delivered again."""
        self.pending_deliveries.discard(delivery)
        if delivery.cancelled():
            return
        error = delivery.exception()
        if isinstance(error, Exception) and generation == self._generation:
            self._abort_operation("the delivery of output", error)

    def _send_dead_letter(self, record: TrackedRecord, reason: str) -> None:
        record.handle.release()
        metrics.DEAD_LETTERS.labels(self.spec.name).inc()
        dead_letter = DeadLetter.from_record(*record.partition, record.offset, record.key, reason)
        try:
            self._send_events([dead_letter])
        except Exception as error:
            self.abort(error)

    def pop_released_records(self) -> list[TrackedRecord]:
        """Stop tracking the released records, and send dead letters for the rejected ones."""
        released_records = self.offsets.pop_released_records()
        for record in released_records:
            if record.handle.rejection_reason is not None:
                self._send_dead_letter(record, record.handle.rejection_reason)
        return released_records

    async def _commit_released_records(self) -> None:
        generation = self._generation
        # 1. Take each partition's records up to the first that the stage retains.
        released_records = self.pop_released_records()
        if not released_records:
            return
        # 2. Wait for all output sent so far, which includes the output of those records.
        await self._flush_output()
        # 3. Commit, unless a failed delivery, an error or a rebalance has ended the generation.
        if generation != self._generation:
            return
        self.offsets.mark_committable(released_records)
        if self._on_commit is not None:
            self._on_commit(self.offsets.committable_offsets)

    async def _flush_output(self) -> None:
        if self.pending_deliveries:
            await asyncio.wait(self.pending_deliveries)

    # Background tasks

    async def run(
        self, fetch_end_offsets: EndOffsetFetcher, on_commit: CommitCallback | None = None
    ) -> None:
        """Run the timers and offer jobs until the runner aborts, then raise its error.

        `on_commit` is called whenever the committable offsets advance.
        """
        self._fetch_end_offsets = fetch_end_offsets
        self._on_commit = on_commit
        loops = [self._run_tick_loop(), self._run_commit_loop()]
        if self.context.is_live:
            loops.append(self._run_load_report_loop(fetch_end_offsets))
        self.context.scheduler.add_source(self)
        try:
            async with run_in_background(*loops):
                await self._aborted.wait()
        finally:
            self.context.scheduler.remove_source(self)
            self.stop_processing()
        assert self.error is not None
        raise self.error

    async def drain(self) -> None:
        """Process the remaining input and finish all pending work, across restarts if necessary."""
        while True:
            await self.wait_until_started()
            if self.is_failed:
                return
            generation = self._generation
            await run_until_first_completes(
                self._drain_generation(), self._wait_for_generation_end(generation)
            )
            if generation == self._generation:
                return

    async def _wait_for_generation_end(self, generation: int) -> None:
        await self._changes.wait_until(lambda: generation != self._generation)

    async def _drain_generation(self) -> None:
        """Read up to the end offsets, drain the stage, and commit once it retains no record."""
        offsets = self.offsets
        while self._fetch_end_offsets is not None:
            end_offsets = await self._fetch_end_offsets()
            if offsets.has_read_up_to(end_offsets):
                break
            await self._changes.wait_until(partial(offsets.has_read_up_to, end_offsets))
        self.drain_stage()
        await self._changes.wait_until(lambda: not offsets.has_retained_records)
        await self._commit_released_records()
        await self._flush_output()

    async def _run_tick_loop(self) -> None:
        while True:
            await asyncio.sleep(TICK_INTERVAL_S)
            self.tick()

    async def _run_commit_loop(self) -> None:
        while True:
            await asyncio.sleep(COMMIT_INTERVAL_S)
            await self._commit_released_records()

    async def _run_load_report_loop(self, fetch_end_offsets: EndOffsetFetcher) -> None:
        while True:
            await asyncio.sleep(LOAD_REPORT_INTERVAL_S)
            await self._changes.wait_until(lambda: self.is_ready)
            generation = self._generation
            end_offsets = await self._fetch_with_stall_detection(fetch_end_offsets)
            if generation == self._generation:
                await self._report_load(end_offsets)

    async def _fetch_with_stall_detection(self, fetch_end_offsets: EndOffsetFetcher) -> Offsets:
        """Return the end offsets. Suspend `tick` if the fetch exceeds `END_OFFSETS_TIMEOUT_S`."""
        request = asyncio.ensure_future(fetch_end_offsets())
        try:
            await asyncio.wait([request], timeout=END_OFFSETS_TIMEOUT_S)
            if not request.done():
                # While the broker is unresponsive, the absence of records is not silence.
                self._is_input_behind = True
            return await request
        finally:
            request.cancel()

    async def _report_load(self, end_offsets: Offsets) -> None:
        now_ms = self.clock()
        consumer_lag = self._lag_tracker.measure_lag(now_ms, end_offsets, self.offsets.read_offsets)
        self._is_input_behind = consumer_lag.duration_ms > 0
        try:
            report = self._load_reporter.update_load(self.stage, consumer_lag, now_ms)
        except Exception as error:
            self._abort_operation("the load report", error)
            return
        await self.context.transport.send(LOAD, report)

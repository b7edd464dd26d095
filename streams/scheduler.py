"""Earliest-deadline-first scheduling of the jobs of all stages in a process."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

from surtitle.streams.concurrency import run_in_daemon_thread
from surtitle.streams.stage import Job

INFERENCE_NICENESS = 5


class JobOutcome(NamedTuple):
    """What a job returned or raised, and how long it ran."""

    result: Any
    elapsed_ms: float


type OutcomeCallback = Callable[[JobOutcome], None]


class StartedJob(NamedTuple):
    """A job, and the callback through which its source receives the outcome."""

    job: Job[Any]
    on_outcome: OutcomeCallback


class JobSource(Protocol):
    """The scheduler's interface to a stage. It handles its own errors, so no method raises."""

    def get_deadline_ms(self) -> int | None:
        """Return the deadline of the most urgent runnable job, or None if there is none."""

    def start_job(self) -> StartedJob | None:
        """Build that job. After returning None, the source must report no deadline."""


class JobExecutor(Protocol):
    """The scheduler's access to threads and the event loop, which tests run on a virtual clock."""

    def submit_job(self, job: Job[Any], on_outcome: OutcomeCallback) -> None:
        """Execute `job`, and call `on_outcome` later on the event loop."""

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Call `callback` after the event loop's current callbacks."""

    def close(self) -> None:
        """Wait for the running CPU-bound jobs."""


def lower_thread_priority() -> None:
    """Deprioritize the calling thread, so that audio and subtitle I/O preempts inference."""
    # On other systems, niceness applies to the whole process.
    if sys.platform == "linux":
        os.nice(INFERENCE_NICENESS)


def execute_job(job: Job[Any]) -> JobOutcome:
    """Run and time `job` on the calling thread. An exception becomes its result."""
    start_s = time.perf_counter()
    try:
        result = job.execute()
    except Exception as error:
        result = error
    except BaseException as error:
        # A panic in a Rust extension, such as a tokenizer, does not derive from `Exception`.
        result = RuntimeError(f"the job raised {type(error).__name__}")
        result.__cause__ = error
    elapsed_ms = (time.perf_counter() - start_s) * 1000
    return JobOutcome(result, elapsed_ms)


class ThreadJobExecutor:
    """Runs CPU-bound jobs on a thread pool, and each I/O-bound job on its own daemon thread."""

    def __init__(self, thread_count: int) -> None:
        self._pool = ThreadPoolExecutor(
            thread_count, thread_name_prefix="inference", initializer=lower_thread_priority
        )

    def submit_job(self, job: Job[Any], on_outcome: OutcomeCallback) -> None:
        def forward_outcome(future: asyncio.Future[JobOutcome]) -> None:
            if not future.cancelled():
                on_outcome(future.result())

        loop = asyncio.get_running_loop()
        if job.is_io_bound:
            future = run_in_daemon_thread(partial(execute_job, job))
        else:
            future = loop.run_in_executor(self._pool, execute_job, job)
        future.add_done_callback(forward_outcome)

    def call_soon(self, callback: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_soon(callback)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Scheduler:
    """A pull scheduler: it requests a job only when a thread is free, so no job has stale input."""

    def __init__(self, thread_count: int, executor: JobExecutor | None = None) -> None:
        self.thread_count = thread_count
        self.busy_ms = 0.0
        """The total duration of the completed CPU-bound jobs."""
        self._executor = ThreadJobExecutor(thread_count) if executor is None else executor
        self._sources: list[JobSource] = []
        self._busy_thread_count = 0
        self._is_dispatch_pending = False

    def add_source(self, source: JobSource) -> None:
        self._sources.append(source)

    def remove_source(self, source: JobSource) -> None:
        self._sources.remove(source)

    def request_dispatch(self) -> None:
        """Schedule a dispatch of jobs. Requests in one event loop iteration are coalesced."""
        if not self._is_dispatch_pending and self._busy_thread_count < self.thread_count:
            self._is_dispatch_pending = True
            self._executor.call_soon(self._dispatch_jobs)

    def close(self) -> None:
        self._executor.close()

    def _dispatch_jobs(self) -> None:
        self._is_dispatch_pending = False
        while self._busy_thread_count < self.thread_count:
            source = self._find_most_urgent_source()
            if source is None:
                return
            started_job = source.start_job()
            if started_job is not None:
                self._submit_job(started_job)

    def _find_most_urgent_source(self) -> JobSource | None:
        most_urgent_source = None
        earliest_deadline_ms = None
        for source in self._sources:
            deadline_ms = source.get_deadline_ms()
            if deadline_ms is None:
                continue
            if earliest_deadline_ms is None or deadline_ms < earliest_deadline_ms:
                most_urgent_source = source
                earliest_deadline_ms = deadline_ms
        return most_urgent_source

    def _submit_job(self, started_job: StartedJob) -> None:
        if not started_job.job.is_io_bound:
            self._busy_thread_count += 1
        on_outcome = partial(self._complete_job, started_job)
        try:
            self._executor.submit_job(started_job.job, on_outcome)
        except RuntimeError as error:
            # No thread could be started. The stage must still receive the job's outcome.
            self._executor.call_soon(partial(on_outcome, JobOutcome(error, elapsed_ms=0.0)))

    def _complete_job(self, started_job: StartedJob, outcome: JobOutcome) -> None:
        if not started_job.job.is_io_bound:
            self._busy_thread_count -= 1
            self.busy_ms += outcome.elapsed_ms
        self.request_dispatch()
        started_job.on_outcome(outcome)

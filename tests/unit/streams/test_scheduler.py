"""Tests of the scheduler with real threads."""

import asyncio
import threading
from collections import deque

import pytest

from surtitle.streams.scheduler import Scheduler, StartedJob
from surtitle.streams.stage import Job

TIMEOUT_S = 10
EARLY_DEADLINE_MS = 100
LATE_DEADLINE_MS = 200


class FakeSource:
    """Offers one job for each of `functions`, and queues their results."""

    def __init__(self, deadline_ms, *functions, is_io_bound=False):
        self.pending_functions = deque(functions)
        self._deadline_ms = deadline_ms
        self._is_io_bound = is_io_bound
        self._outcomes = asyncio.Queue()

    def get_deadline_ms(self):
        return self._deadline_ms if self.pending_functions else None

    def start_job(self):
        job = Job(self.pending_functions.popleft(), lambda *_: (), self._is_io_bound)
        return StartedJob(job, self._outcomes.put_nowait)

    async def wait_for_result(self):
        outcome = await asyncio.wait_for(self._outcomes.get(), TIMEOUT_S)
        return outcome.result


class AbortingSource(FakeSource):
    """Behaves as a runner does when its stage's `start_job` raises."""

    def start_job(self):
        self.pending_functions.clear()


class ExtensionPanic(BaseException):
    """Like a Rust panic, it does not derive from `Exception`."""


def raise_panic():
    raise ExtensionPanic


@pytest.fixture
def scheduler():
    single_thread_scheduler = Scheduler(thread_count=1)
    yield single_thread_scheduler
    single_thread_scheduler.close()


def dispatch_sources(scheduler, *sources):
    for source in sources:
        scheduler.add_source(source)
    scheduler.request_dispatch()


async def test_earliest_deadline_runs_first(scheduler):
    execution_order = []
    late_source = FakeSource(LATE_DEADLINE_MS, lambda: execution_order.append("late"))
    early_source = FakeSource(EARLY_DEADLINE_MS, lambda: execution_order.append("early"))
    dispatch_sources(scheduler, late_source, early_source)
    await late_source.wait_for_result()
    assert execution_order == ["early", "late"]


async def test_next_job_is_not_built_until_a_thread_is_free(scheduler):
    may_return = threading.Event()
    source = FakeSource(EARLY_DEADLINE_MS, lambda: may_return.wait(TIMEOUT_S), lambda: "second")
    dispatch_sources(scheduler, source)
    await asyncio.sleep(0)
    pending_count = len(source.pending_functions)
    may_return.set()
    await source.wait_for_result()
    assert pending_count == 1
    assert await source.wait_for_result() == "second"


async def test_io_bound_job_does_not_occupy_an_inference_thread(scheduler):
    inference_ran = threading.Event()
    io_bound_source = FakeSource(
        EARLY_DEADLINE_MS, lambda: inference_ran.wait(TIMEOUT_S), is_io_bound=True
    )
    dispatch_sources(scheduler, io_bound_source, FakeSource(LATE_DEADLINE_MS, inference_ran.set))
    assert await io_bound_source.wait_for_result() is True


async def test_exception_in_job_becomes_its_result(scheduler):
    source = FakeSource(EARLY_DEADLINE_MS, lambda: 1 / 0)
    dispatch_sources(scheduler, source)
    assert isinstance(await source.wait_for_result(), ZeroDivisionError)


async def test_base_exception_in_job_frees_its_thread(scheduler):
    source = FakeSource(EARLY_DEADLINE_MS, raise_panic, lambda: "second")
    dispatch_sources(scheduler, source)
    assert isinstance(await source.wait_for_result(), RuntimeError)
    assert await source.wait_for_result() == "second"


async def test_source_that_fails_to_start_a_job_does_not_block_other_sources(scheduler):
    healthy_source = FakeSource(LATE_DEADLINE_MS, lambda: "result")
    dispatch_sources(scheduler, AbortingSource(EARLY_DEADLINE_MS, lambda: None), healthy_source)
    assert await healthy_source.wait_for_result() == "result"


async def test_job_completes_with_error_when_no_thread_can_start(scheduler):
    scheduler.close()
    source = FakeSource(EARLY_DEADLINE_MS, lambda: "result")
    dispatch_sources(scheduler, source)
    assert isinstance(await source.wait_for_result(), RuntimeError)

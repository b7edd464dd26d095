"""Tests of the restart policy, with attempts that raise a scripted sequence of errors."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

import pytest
from structlog.testing import capture_logs

from surtitle.streams import supervisor
from surtitle.streams.offsets import TopicPartition
from surtitle.streams.runner import StageError, StageRunner
from surtitle.streams.scheduler import Scheduler
from surtitle.streams.supervisor import FAILURE_WINDOW_MS, MAX_RESTARTS, Supervisor
from surtitle.streams.transport import TopicAccessError, Transport, TransportError
from surtitle.streams.views.registry import Views
from surtitle.streams.worker import WorkerContext
from tests.support.events import EPOCH_MS
from tests.support.faulty_stage import (
    ECHO_SPEC,
    SECRET_MESSAGE,
    EchoStage,
    FaultPlan,
    InjectedError,
)

PARTITION = TopicPartition("words", 0)
FAILURE_COUNT = 3 * MAX_RESTARTS


class SupervisorDriver:
    """Runs a supervisor with scripted attempts on a virtual clock."""

    def __init__(self, spec=ECHO_SPEC, is_live=True):
        self.attempt_count = 0
        self._now_ms = EPOCH_MS
        context = WorkerContext(Mock(Transport), Scheduler(1), Views(), is_live)
        self.runner = StageRunner(
            spec, lambda: EchoStage(FaultPlan()), context, lambda: self._now_ms
        )
        self.runner.quarantine_records = Mock()

    async def run_attempts(self, errors, attempt_duration_ms=0):
        """Raise each of `errors` from one attempt, then cancel the supervisor."""

        async def run_attempt():
            if self.attempt_count == len(errors):
                raise asyncio.CancelledError
            self.attempt_count += 1
            self._now_ms += attempt_duration_ms
            raise errors[self.attempt_count - 1]

        with suppress(asyncio.CancelledError):
            await Supervisor(self.runner).run(run_attempt)


@pytest.fixture(autouse=True)
def disable_restart_delay(monkeypatch):
    monkeypatch.setattr(supervisor, "RESTART_DELAY_S", 0)


@pytest.fixture(autouse=True)
def log_entries():
    """The captured log. Rendering each traceback would make the tests slow."""
    with capture_logs() as entries:
        yield entries


def make_stage_error(uncommitted_offsets=range(0)):
    return StageError("tick", InjectedError(), {PARTITION: uncommitted_offsets})


@pytest.mark.parametrize(
    "error", [make_stage_error(), InjectedError(), TopicAccessError("denied")], ids=repr
)
async def test_stage_fails_after_max_restarts(error):
    driver = SupervisorDriver()
    await driver.run_attempts([error] * FAILURE_COUNT)
    assert driver.runner.is_failed
    assert driver.attempt_count == MAX_RESTARTS + 1


async def test_broker_outage_is_retried_without_limit():
    driver = SupervisorDriver()
    await driver.run_attempts([TransportError("no broker")] * FAILURE_COUNT)
    assert not driver.runner.is_failed
    assert driver.attempt_count == FAILURE_COUNT


async def test_infrequent_errors_do_not_exhaust_restarts():
    driver = SupervisorDriver()
    await driver.run_attempts([make_stage_error()] * FAILURE_COUNT, FAILURE_WINDOW_MS + 1)
    assert not driver.runner.is_failed


async def test_infrequent_errors_on_same_records_exhaust_restarts():
    driver = SupervisorDriver()
    await driver.run_attempts([make_stage_error(range(5))] * FAILURE_COUNT, FAILURE_WINDOW_MS + 1)
    assert driver.runner.is_failed


async def test_records_in_flight_during_two_failures_are_quarantined():
    driver = SupervisorDriver()
    await driver.run_attempts([make_stage_error(range(3, 8)), make_stage_error(range(5, 12))])
    driver.runner.quarantine_records.assert_called_once_with({PARTITION: range(5, 8)})


async def test_failures_on_different_records_quarantine_nothing():
    driver = SupervisorDriver()
    await driver.run_attempts([make_stage_error(range(3, 8)), make_stage_error(range(8, 12))])
    driver.runner.quarantine_records.assert_not_called()


async def test_input_of_stage_that_may_lag_is_never_quarantined():
    driver = SupervisorDriver(replace(ECHO_SPEC, may_lag=True))
    await driver.run_attempts([make_stage_error(range(5))] * FAILURE_COUNT)
    driver.runner.quarantine_records.assert_not_called()


async def test_restart_is_logged_without_message_of_unexpected_error(log_entries):
    await SupervisorDriver().run_attempts([InjectedError(SECRET_MESSAGE)])
    (entry,) = log_entries
    assert entry["event"] == "restarting"
    assert entry["reason"] is None


async def test_stage_is_not_restarted_when_cleanup_suppresses_cancellation():
    attempt_count = 0

    async def run_attempt():
        nonlocal attempt_count
        attempt_count += 1
        if attempt_count == 1:
            supervisor_task.cancel()
            # Faust does this while an app stops.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
        raise make_stage_error()

    supervisor_task = asyncio.create_task(Supervisor(SupervisorDriver().runner).run(run_attempt))
    await asyncio.wait([supervisor_task])
    assert supervisor_task.cancelled()
    assert attempt_count == 1


async def test_first_error_of_a_recording_is_raised():
    driver = SupervisorDriver(is_live=False)
    with pytest.raises(InjectedError):
        await driver.run_attempts([make_stage_error()])

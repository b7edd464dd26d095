"""Tests of the stage runner, with the test in the role of the transport and the scheduler."""

import asyncio
from unittest.mock import Mock

import pytest

from surtitle.schemas.events import DeadLetter, Flushed, Status
from surtitle.schemas.topics import WORDS, Record
from surtitle.streams import runner as runner_module
from surtitle.streams.offsets import TopicPartition
from surtitle.streams.runner import RunnerState, StageError, StageRunner
from surtitle.streams.scheduler import Scheduler, execute_job
from surtitle.streams.transport import EndOfBacklog, InputRecord, TransportError
from surtitle.streams.views.registry import Views
from surtitle.streams.worker import WorkerContext
from tests.support.events import EPOCH_MS
from tests.support.faulty_stage import (
    ECHO_SPEC,
    SECRET_MESSAGE,
    EchoStage,
    FaultPlan,
    InjectedError,
    make_input_event,
)

PARTITION = TopicPartition("words", 0)
# Enough event loop iterations for a commit loop without a delay to finish a pass.
EVENT_LOOP_ITERATION_COUNT = 20


class FakeTransport:
    """Records sent events, and leaves their deliveries for the test to resolve."""

    def __init__(self):
        self.stored_events = []
        self.sent_events = []
        self.deliveries = []

    def send(self, topic, event):
        self.sent_events.append(event)
        self.deliveries.append(asyncio.get_running_loop().create_future())
        return self.deliveries[-1]

    async def follow(self, topics, *, key=None, since_ms=0):
        for event in self.stored_events:
            yield event
        yield EndOfBacklog()

    def get_sent_events(self, event_type):
        return [event for event in self.sent_events if isinstance(event, event_type)]


@pytest.fixture
def fault_plan():
    return FaultPlan()


@pytest.fixture
def fake_transport():
    return FakeTransport()


@pytest.fixture
def recovering_runner(fake_transport, fault_plan):
    scheduler = Mock(Scheduler, busy_ms=0.0, thread_count=1)
    context = WorkerContext(fake_transport, scheduler, Views())
    return StageRunner(ECHO_SPEC, lambda: EchoStage(fault_plan), context, clock=lambda: EPOCH_MS)


@pytest.fixture
def runner(recovering_runner):
    recovering_runner.start_processing({PARTITION: 0}, is_leader=True)
    return recovering_runner


@pytest.fixture
async def runner_task(runner, monkeypatch):
    """The task of `runner.run`, which commits on every event loop iteration."""
    monkeypatch.setattr(runner_module, "COMMIT_INTERVAL_S", 0)

    async def fetch_end_offsets():
        return {}

    task = asyncio.create_task(runner.run(fetch_end_offsets))
    await run_pending_callbacks()
    yield task
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def run_pending_callbacks():
    for _ in range(EVENT_LOOP_ITERATION_COUNT):
        await asyncio.sleep(0)


def process_event(runner, offset, payload=None):
    """Deliver `payload`, by default input event number `offset`, and return its handle."""
    if payload is None:
        payload = make_input_event(offset)
    return runner.process_record(InputRecord(WORDS, PARTITION, offset, payload))


def run_next_job(runner):
    started_job = runner.start_job()
    started_job.on_outcome(execute_job(started_job.job))


def restart_runner(runner):
    runner.prepare_restart()
    runner.start_processing({PARTITION: 0}, is_leader=True)


def test_tick_does_not_reach_stage_before_ready(recovering_runner):
    recovering_runner.tick()
    assert recovering_runner.stage.tick_times_ms == []


def test_tick_passes_time_of_injected_clock(runner):
    runner.tick()
    assert runner.stage.tick_times_ms == [EPOCH_MS]


def test_runner_offers_no_job_after_partitions_are_revoked(runner):
    process_event(runner, 0)
    runner.stop_processing()
    assert runner.get_deadline_ms() is None


def test_leadership_ends_when_partitions_are_revoked(runner):
    assert runner.is_leader
    runner.stop_processing()
    assert not runner.is_leader


async def test_job_outcome_is_ignored_after_rebalance(runner, fake_transport):
    process_event(runner, 0)
    started_job = runner.start_job()
    runner.stop_processing()
    runner.start_processing({PARTITION: 0}, is_leader=True)
    started_job.on_outcome(execute_job(started_job.job))
    assert fake_transport.sent_events == []


async def test_malformed_record_becomes_dead_letter(runner, fake_transport):
    process_event(runner, 0, Record(b"key", b"not JSON", []))
    (dead_letter,) = fake_transport.sent_events
    assert dead_letter.record_key == "key"
    assert runner.is_ready


async def test_error_in_receive_releases_record_as_dead_letter(runner, fake_transport, fault_plan):
    fault_plan.error_counts["receive"] = 1
    handle = process_event(runner, 0)
    (dead_letter,) = fake_transport.sent_events
    assert dead_letter.reason == "internal error: InjectedError"
    assert not handle.is_retained
    assert runner.is_ready


async def test_rejected_record_becomes_dead_letter_on_release(runner, fake_transport):
    handle = process_event(runner, 0)
    handle.reject("not Opus")
    handle.release()
    runner.pop_released_records()
    assert [dead_letter.reason for dead_letter in fake_transport.sent_events] == ["not Opus"]


async def test_error_in_restore_skips_only_that_event(
    recovering_runner, fake_transport, fault_plan
):
    fake_transport.stored_events = [make_input_event(0), make_input_event(1)]
    fault_plan.error_counts["restore"] = 1
    await recovering_runner.restore_stage(oldest_input_ms=None)
    assert recovering_runner.stage.restored_events == [make_input_event(1)]


@pytest.mark.parametrize(
    ("operation", "call_operation"),
    [
        ("tick", StageRunner.tick),
        ("drain", StageRunner.drain_stage),
        ("is_saturated", StageRunner.can_accept_input),
        ("get_deadline_ms", StageRunner.get_deadline_ms),
        ("start_job", StageRunner.start_job),
        ("on_complete", run_next_job),
    ],
)
async def test_error_in_stage_makes_run_raise_stage_error(
    runner, runner_task, fault_plan, operation, call_operation
):
    process_event(runner, 0)
    fault_plan.error_counts[operation] = 1
    call_operation(runner)
    with pytest.raises(StageError, match=f"^{operation} raised InjectedError$") as error_info:
        await runner_task
    assert isinstance(error_info.value.__cause__, InjectedError)
    assert error_info.value.uncommitted_ranges == {PARTITION: range(1)}


def test_stage_error_omits_message_of_its_cause(runner, fault_plan):
    fault_plan.error_counts["tick"] = 1
    runner.tick()
    assert SECRET_MESSAGE not in str(runner.error)


def test_rebalance_does_not_resume_aborted_runner(runner):
    runner.abort(InjectedError())
    runner.stop_processing()
    runner.start_processing({PARTITION: 0}, is_leader=True)
    assert runner.state is RunnerState.ABORTED


@pytest.mark.usefixtures("runner_task")
async def test_offset_is_committable_only_after_output_is_delivered(runner, fake_transport):
    process_event(runner, 0)
    run_next_job(runner)
    await run_pending_callbacks()
    assert runner.offsets.committable_offsets == {}
    fake_transport.deliveries[0].set_result(None)
    await run_pending_callbacks()
    assert runner.offsets.committable_offsets == {PARTITION: 1}


async def test_failed_delivery_aborts_without_commit(runner, runner_task, fake_transport):
    offsets = runner.offsets
    process_event(runner, 0)
    run_next_job(runner)
    await run_pending_callbacks()
    fake_transport.deliveries[0].set_exception(TransportError("lost"))
    with pytest.raises(TransportError, match="lost"):
        await runner_task
    assert offsets.committable_offsets == {}


async def test_output_after_a_failed_send_is_not_sent(runner):
    failed_delivery = asyncio.get_running_loop().create_future()
    failed_delivery.set_exception(TransportError("the queue is full"))
    runner.send_output = Mock(return_value=failed_delivery)
    runner.stage.tick = Mock(return_value=[make_input_event(0), make_input_event(1)])
    runner.tick()
    assert runner.send_output.call_count == 1


async def test_quarantined_records_become_dead_letters(runner, fake_transport):
    runner.quarantine_records({PARTITION: range(2)})
    handles = [process_event(runner, offset) for offset in range(3)]
    dead_letters = fake_transport.get_sent_events(DeadLetter)
    assert [dead_letter.offset for dead_letter in dead_letters] == [0, 1]
    assert [handle.is_retained for handle in handles] == [False, False, True]


async def test_quarantine_reports_one_gap_for_each_track(runner, fake_transport):
    runner.quarantine_records({PARTITION: range(2)})
    process_event(runner, 0)
    process_event(runner, 1)
    (status,) = fake_transport.get_sent_events(Status)
    assert status.kind == "gap"
    assert status.track == "t"


async def test_second_quarantine_keeps_uncommitted_records_of_first(runner, fake_transport):
    runner.quarantine_records({PARTITION: range(1)})
    runner.quarantine_records({PARTITION: range(2, 3)})
    restart_runner(runner)
    for offset in range(3):
        process_event(runner, offset)
    dead_letters = fake_transport.get_sent_events(DeadLetter)
    assert [dead_letter.offset for dead_letter in dead_letters] == [0, 2]


async def test_gap_is_reported_again_after_its_delivery_fails(runner, fake_transport):
    runner.quarantine_records({PARTITION: range(1)})
    process_event(runner, 0)
    fake_transport.deliveries[0].set_exception(TransportError("lost"))
    await run_pending_callbacks()
    restart_runner(runner)
    process_event(runner, 0)
    assert len(fake_transport.get_sent_events(Status)) == 2


async def test_quarantine_delivers_control_events(runner):
    runner.quarantine_records({PARTITION: range(1)})
    flushed = Flushed(meeting="m", track="t", epoch_ms=0, end_ms=0, ended=True)
    assert process_event(runner, 0, flushed).is_retained

"""The error policy, with the real runner, scheduler and supervisor on both transports."""

import asyncio
import math
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import pytest
from msgspec import structs

from surtitle.schemas.events import Event
from surtitle.schemas.topics import DEAD_LETTERS, MINUTE_MS, SUBTITLES, WORDS
from surtitle.streams import supervisor
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.embedded.faust_agent import CHANNEL_CAPACITY
from surtitle.streams.kafka.producer import PRODUCER_PROPERTIES
from surtitle.streams.replay import replay_events
from surtitle.streams.runner import StageRunner
from surtitle.streams.scheduler import Scheduler
from surtitle.streams.views.registry import Views
from surtitle.streams.worker import WorkerContext
from tests.support.faulty_stage import (
    ECHO_SPEC,
    EchoStage,
    FaultPlan,
    InjectedError,
    make_input_event,
)
from tests.support.waiting import collect_until, wait_until

MAX_MESSAGE_BYTES = 1000

pytestmark = pytest.mark.timeout(120)
embedded_only = pytest.mark.parametrize("transport", ["embedded"], indirect=True)
kafka_only = pytest.mark.parametrize("transport", ["kafka"], indirect=True)


@pytest.fixture(autouse=True)
def shorten_restart_policy(monkeypatch):
    monkeypatch.setattr(supervisor, "RESTART_DELAY_S", 0.01)
    monkeypatch.setattr(supervisor, "MAX_RESTARTS", 2)


@asynccontextmanager
async def run_echo_stage(transport, fault_plan, spec=ECHO_SPEC, is_live=True):
    """Yield the runner of a supervised `EchoStage` once it is ready or has failed."""
    with closing(Scheduler(thread_count=1)) as scheduler:
        context = WorkerContext(transport, scheduler, Views(), is_live)
        runner = StageRunner(spec, lambda: EchoStage(fault_plan), context)
        async with run_in_background(transport.consume(runner)):
            await runner.wait_until_started()
            yield runner


async def send_inputs(transport, numbers):
    deliveries = [transport.send(WORDS, make_input_event(number)) for number in numbers]
    await asyncio.gather(*deliveries)


async def collect_outputs(transport, last_number):
    """Return the distinct numbers that the stage has echoed, once `last_number` is among them."""
    last_event = make_input_event(last_number)
    stream = transport.follow([SUBTITLES])
    items = await collect_until(stream, lambda items: items[-1] == last_event)
    return {item.utterance for item in items if isinstance(item, Event)}


async def read_dead_letters(transport):
    return [dead_letter async for dead_letter in replay_events(transport, [DEAD_LETTERS])]


def inject_recovery_errors(monkeypatch, failure_count):
    """Make the runtime's own part of the next `failure_count` restores raise."""
    fault_plan = FaultPlan()
    fault_plan.error_counts["recovery"] = failure_count
    restore_stage = StageRunner.restore_stage

    async def restore_stage_with_faults(runner, oldest_input_ms):
        fault_plan.raise_if_planned("recovery")
        await restore_stage(runner, oldest_input_ms)

    monkeypatch.setattr(StageRunner, "restore_stage", restore_stage_with_faults)


@pytest.mark.parametrize("operation", ["on_complete", "start_job", "tick"])
async def test_transient_error_restarts_stage_without_losing_input(transport, operation):
    fault_plan = FaultPlan()
    async with run_echo_stage(transport, fault_plan) as runner:
        first_stage = runner.stage
        fault_plan.error_counts[operation] = 1
        await send_inputs(transport, range(3))
        await wait_until(lambda: runner.stage is not first_stage)
        await send_inputs(transport, [3])
        assert await collect_outputs(transport, last_number=3) == {0, 1, 2, 3}


@embedded_only
async def test_error_in_load_report_restarts_stage(transport):
    fault_plan = FaultPlan()
    fault_plan.error_counts["get_lag_ms"] = 1
    async with run_echo_stage(transport, fault_plan) as runner:
        first_stage = runner.stage
        assert await wait_until(lambda: runner.stage is not first_stage and runner.is_ready)


@embedded_only
async def test_stage_that_reads_the_log_resumes_from_committed_offset(transport):
    fault_plan = FaultPlan()
    fault_plan.error_counts["on_complete"] = 1
    async with run_echo_stage(transport, fault_plan, replace(ECHO_SPEC, may_lag=True)):
        await send_inputs(transport, range(3))
        assert await collect_outputs(transport, last_number=2) == {0, 1, 2}


async def test_poison_record_is_dead_lettered_without_blocking_later_input(transport):
    async with run_echo_stage(transport, FaultPlan(poison_number=0)):
        await send_inputs(transport, [0])
        (dead_letter,) = await wait_until(lambda: read_dead_letters(transport))
        await send_inputs(transport, [1])
        assert await collect_outputs(transport, last_number=1) == {1}
    assert dead_letter.offset == 0


@kafka_only
async def test_input_of_oversized_output_becomes_dead_letter(transport, monkeypatch):
    # The limit applies to the stage's producer only, because the transport's already exists.
    monkeypatch.setitem(PRODUCER_PROPERTIES, "message.max.bytes", MAX_MESSAGE_BYTES)
    oversized_speaker = "x" * (2 * MAX_MESSAGE_BYTES)
    async with run_echo_stage(transport, FaultPlan()):
        await transport.send(WORDS, structs.replace(make_input_event(0), speaker=oversized_speaker))
        await wait_until(lambda: read_dead_letters(transport))
        await send_inputs(transport, [1])
        assert await collect_outputs(transport, last_number=1) == {1}


@kafka_only
async def test_exactly_one_group_member_is_leader(transport):
    async with (
        run_echo_stage(transport, FaultPlan()) as first_runner,
        run_echo_stage(transport, FaultPlan()) as second_runner,
    ):
        await wait_until(lambda: first_runner.is_ready and second_runner.is_ready)
        assert {first_runner.is_leader, second_runner.is_leader} == {True, False}


async def test_error_in_restore_does_not_prevent_processing(transport):
    await transport.send(SUBTITLES, make_input_event(0))
    fault_plan = FaultPlan()
    fault_plan.error_counts["restore"] = math.inf
    async with run_echo_stage(transport, fault_plan):
        await send_inputs(transport, [1])
        assert await collect_outputs(transport, last_number=1) == {0, 1}


async def test_failed_recovery_is_retried(transport, monkeypatch):
    inject_recovery_errors(monkeypatch, failure_count=1)
    async with run_echo_stage(transport, FaultPlan()):
        await send_inputs(transport, [0])
        assert await collect_outputs(transport, last_number=0) == {0}


@embedded_only
async def test_persistent_error_marks_stage_failed_without_raising(transport):
    fault_plan = FaultPlan()
    fault_plan.error_counts["tick"] = math.inf
    async with run_echo_stage(transport, fault_plan) as runner:
        await wait_until(lambda: runner.is_failed)
    assert not runner.is_ready


@embedded_only
async def test_failed_stage_blocks_neither_producers_nor_drain(transport, monkeypatch):
    inject_recovery_errors(monkeypatch, failure_count=math.inf)
    async with run_echo_stage(transport, FaultPlan()) as runner:
        await send_inputs(transport, range(CHANNEL_CAPACITY + 1))
        await runner.drain()
    assert runner.is_failed


@kafka_only
async def test_stage_that_cannot_recover_gives_its_partitions_to_another_worker(
    transport, monkeypatch
):
    inject_recovery_errors(monkeypatch, failure_count=supervisor.MAX_RESTARTS + 1)
    await send_inputs(transport, [0])
    async with run_echo_stage(transport, FaultPlan()) as failed_runner:
        assert failed_runner.is_failed
        async with run_echo_stage(transport, FaultPlan()) as healthy_runner:
            assert await collect_outputs(transport, last_number=0) == {0}
            assert healthy_runner.is_leader


@kafka_only
async def test_stage_fails_when_its_restore_topic_is_missing(transport, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_RESTARTS", 0)
    missing_topic = replace(SUBTITLES, name="missing")
    spec = replace(ECHO_SPEC, restore_lookback_ms={missing_topic: MINUTE_MS})
    async with run_echo_stage(transport, FaultPlan(), spec) as runner:
        assert runner.is_failed


@embedded_only
async def test_drain_completes_across_a_restart(transport):
    fault_plan = FaultPlan()
    fault_plan.error_counts["on_complete"] = 1
    async with run_echo_stage(transport, fault_plan) as runner:
        await send_inputs(transport, range(3))
        await runner.drain()
    outputs = [event async for event in replay_events(transport, [SUBTITLES])]
    assert outputs == [make_input_event(number) for number in range(3)]


@embedded_only
async def test_error_while_processing_a_recording_is_raised(transport):
    with pytest.raises(InjectedError):
        async with run_echo_stage(transport, FaultPlan(poison_number=0), is_live=False) as runner:
            await send_inputs(transport, [0])
            await runner.drain()

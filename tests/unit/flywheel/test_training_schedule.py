"""Tests of the daily training schedule, on a virtual clock."""

from datetime import datetime, time, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from surtitle.flywheel import training_schedule
from surtitle.flywheel.training_schedule import (
    LEADERSHIP_TIMEOUT_S,
    get_next_run_time,
    run_daily_training,
)

TRAIN_AT = time(hour=3)
START_TIME = datetime(2030, 1, 1)
END_TIME = datetime(2030, 1, 3)
FIRST_RUN_TIME = datetime(2030, 1, 1, hour=3)
SECOND_RUN_TIME = datetime(2030, 1, 2, hour=3)


class EndTimeReachedError(Exception):
    """Stops the schedule's infinite loop."""


class VirtualClock:
    """A wall clock that only `sleep` advances, up to `END_TIME`."""

    def __init__(self):
        self.now = START_TIME

    async def sleep(self, duration_s):
        self.now += timedelta(seconds=max(0, duration_s))
        if self.now >= END_TIME:
            raise EndTimeReachedError


@pytest.fixture
def clock(monkeypatch):
    virtual_clock = VirtualClock()
    fake_datetime = SimpleNamespace(now=lambda tz: virtual_clock.now, combine=datetime.combine)
    monkeypatch.setattr(training_schedule, "datetime", fake_datetime)
    monkeypatch.setattr(training_schedule, "asyncio", SimpleNamespace(sleep=virtual_clock.sleep))
    return virtual_clock


async def collect_run_times(clock, is_leader, run_duration=timedelta(minutes=10)):
    """Run the schedule until `END_TIME`, and return the start time of each training run."""
    run_times = []

    async def record_run(*arguments):
        assert arguments == ("run", "--format", "json")
        assert clock.now not in run_times
        run_times.append(clock.now)
        clock.now += run_duration

    with pytest.raises(EndTimeReachedError):
        await run_daily_training(TRAIN_AT, is_leader, record_run)
    return run_times


@pytest.mark.parametrize(
    ("now", "expected_run_time"),
    [
        (datetime(2030, 1, 1, hour=2), FIRST_RUN_TIME),
        (datetime(2030, 1, 1, hour=3), FIRST_RUN_TIME),
        (datetime(2030, 1, 1, hour=4), SECOND_RUN_TIME),
    ],
)
def test_get_next_run_time_returns_next_occurrence(now, expected_run_time):
    assert get_next_run_time(now, TRAIN_AT) == expected_run_time


async def test_leader_starts_one_run_per_day(clock):
    assert await collect_run_times(clock, lambda: True) == [FIRST_RUN_TIME, SECOND_RUN_TIME]


async def test_follower_starts_no_run(clock):
    assert await collect_run_times(clock, lambda: False) == []


async def test_rebalance_at_train_at_delays_run(clock):
    rebalance_end_time = FIRST_RUN_TIME + timedelta(seconds=20)

    run_times = await collect_run_times(clock, lambda: clock.now >= rebalance_end_time)

    assert run_times == [rebalance_end_time, SECOND_RUN_TIME]


async def test_leadership_after_timeout_starts_run_on_next_day(clock):
    takeover_time = FIRST_RUN_TIME + timedelta(seconds=LEADERSHIP_TIMEOUT_S + 1)

    assert await collect_run_times(clock, lambda: clock.now >= takeover_time) == [SECOND_RUN_TIME]


async def test_clock_set_back_during_run_does_not_repeat_run(clock):
    run_times = await collect_run_times(clock, lambda: True, run_duration=timedelta(hours=-1))

    assert run_times == [FIRST_RUN_TIME, SECOND_RUN_TIME]


async def test_schedule_without_train_at_starts_no_run():
    run_command = AsyncMock()

    await run_daily_training(None, lambda: True, run_command)

    run_command.assert_not_awaited()

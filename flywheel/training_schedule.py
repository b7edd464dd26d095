"""Starts the daily training run on the leader: the process that owns the sink's partition 0."""

import asyncio
from collections.abc import Callable
from datetime import datetime, time, timedelta

from surtitle.flywheel.child_process import CommandRunner

RUN_INTERVAL = timedelta(days=1)
# A stage has no leader during a rebalance or a restart. This timeout covers Kafka's session and
# rebalance timeouts. It is short, because a second sink that takes over within it also trains.
LEADERSHIP_TIMEOUT_S = 60
LEADERSHIP_POLL_INTERVAL_S = 1


def get_next_run_time(now: datetime, train_at: time) -> datetime:
    """Return the first occurrence of the time of day `train_at` at or after `now`."""
    run_time = datetime.combine(now.date(), train_at)
    if run_time < now:
        run_time += RUN_INTERVAL
    return run_time


async def run_daily_training(
    train_at: time | None, is_leader: Callable[[], bool], run_command: CommandRunner
) -> None:
    """Run `surtitle flywheel run` every day at `train_at`, if this process is the leader.

    A process that becomes the leader within `LEADERSHIP_TIMEOUT_S` of `train_at` starts the run
    then. Return immediately if `train_at` is None, and otherwise run until cancelled.
    """
    if train_at is None:
        return
    earliest_run_time = datetime.now(train_at.tzinfo)
    while True:
        now = datetime.now(train_at.tzinfo)
        run_time = get_next_run_time(max(now, earliest_run_time), train_at)
        # Unlike a difference of naive datetimes, timestamps account for a daylight saving change.
        await asyncio.sleep(run_time.timestamp() - now.timestamp())
        if await _wait_for_leadership(is_leader):
            await run_command("run", "--format", "json")
        # The run must not repeat if the clock is set back, as at the end of daylight saving time.
        earliest_run_time = run_time + RUN_INTERVAL


async def _wait_for_leadership(is_leader: Callable[[], bool]) -> bool:
    """Return whether `is_leader()` is true now or becomes true within `LEADERSHIP_TIMEOUT_S`."""
    for _ in range(LEADERSHIP_TIMEOUT_S // LEADERSHIP_POLL_INTERVAL_S):
        if is_leader():
            return True
        await asyncio.sleep(LEADERSHIP_POLL_INTERVAL_S)
    return is_leader()

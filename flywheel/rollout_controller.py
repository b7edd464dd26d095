"""The control loop that applies the rollout policy in each sink process."""

import asyncio
import itertools
from collections.abc import Mapping

import structlog

from surtitle.errors import StoreError
from surtitle.flywheel.child_process import CommandRunner
from surtitle.flywheel.clickhouse import Store
from surtitle.flywheel.rollout_policy import decide_transition
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.schemas.rollouts import Rollout
from surtitle.schemas.topics import ROLLOUTS
from surtitle.streams import metrics
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.replay import read_table
from surtitle.streams.transport import Transport, TransportError

CHECK_INTERVAL_S = 5
# A champion's queries scan up to a week of its lines, so they run less often than a challenger's.
ITERATIONS_PER_CHAMPION_CHECK = 6

logger = structlog.get_logger()


class RolloutController:
    """Evaluates each rollout periodically, and publishes the transitions that the policy makes."""

    def __init__(
        self,
        store: Store,
        transport: Transport,
        rollouts: Mapping[str, Rollout],
        settings: FlywheelSettings,
        run_command: CommandRunner,
    ) -> None:
        """`rollouts` is a live view of the `rollouts` topic."""
        self._store = store
        self._transport = transport
        self._rollouts = rollouts
        self._settings = settings
        self._run_command = run_command
        self._aliases_outdated = asyncio.Event()

    async def run(self) -> None:
        """Run until cancelled."""
        # A separate task syncs the aliases, as an unreachable registry takes minutes to time out.
        async with run_in_background(self._run_alias_sync_loop()):
            for iteration in itertools.count():
                await asyncio.sleep(CHECK_INTERVAL_S)
                includes_champions = iteration % ITERATIONS_PER_CHAMPION_CHECK == 0
                for rollout in list(self._rollouts.values()):
                    if rollout.challenger is not None or includes_champions:
                        await self._check_rollout(rollout)

    async def _run_alias_sync_loop(self) -> None:
        while True:
            await self._aliases_outdated.wait()
            self._aliases_outdated.clear()
            await self._run_command("status", "--sync")

    async def _check_rollout(self, rollout: Rollout) -> None:
        try:
            decision = await asyncio.to_thread(
                decide_transition, self._store, rollout, self._settings, get_time_ms()
            )
            if decision is None or not await self._is_current(rollout):
                return
            await self._transport.send(ROLLOUTS, decision.rollout)
        except StoreError, TransportError:
            # A later iteration evaluates the rollout again.
            return
        logger.warning("rollout changed", rollout=rollout.key, reason=decision.reason)
        if decision.is_rollback:
            metrics.ROLLBACKS.inc()
        self._aliases_outdated.set()

    async def _is_current(self, rollout: Rollout) -> bool:
        """Return whether `rollout` is unchanged, as a command may have replaced it.

        The view can lag behind the topic, so the topic is read as well.
        """
        published_rollouts = await read_table(self._transport, ROLLOUTS)
        if published_rollouts.get(rollout.key) != rollout:
            return False
        return self._rollouts.get(rollout.key) == rollout

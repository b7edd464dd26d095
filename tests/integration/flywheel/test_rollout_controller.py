"""Tests of the rollout controller's concurrency, with a stub policy."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from surtitle.flywheel import rollout_controller
from surtitle.flywheel.rollout_controller import RolloutController
from surtitle.flywheel.rollout_policy import RolloutDecision
from surtitle.flywheel.rollout_transitions import roll_back
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.schemas.rollouts import ModelVersion, Rollout
from surtitle.schemas.topics import ROLLOUTS
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.replay import read_table
from surtitle.streams.views.registry import Views
from tests.support.waiting import wait_until

CHAMPION = ModelVersion("model/1", uri="", hashes=(), tokenizer="")
CHALLENGER = ModelVersion("model/2", uri="", hashes=(), tokenizer="")


def roll_back_any_challenger(store, rollout, settings, now_ms):
    if rollout.challenger is None:
        return None
    return RolloutDecision(roll_back(rollout, now_ms), "regression", is_rollback=True)


def create_controller(transport, views, run_command):
    unused_store = None
    return RolloutController(
        unused_store, transport, views.rollouts, FlywheelSettings(), run_command
    )


@pytest.fixture(autouse=True)
def policy(monkeypatch):
    """A mock policy that rolls back every challenger, and that the controller calls frequently."""
    mock_policy = Mock(side_effect=roll_back_any_challenger)
    monkeypatch.setattr(rollout_controller, "decide_transition", mock_policy)
    monkeypatch.setattr(rollout_controller, "CHECK_INTERVAL_S", 0.01)
    return mock_policy


async def test_controller_with_stale_view_does_not_overwrite_rollback(transport, policy):
    stale_rollout = Rollout(task="en>de", champion=CHAMPION, challenger=CHALLENGER)
    views = Views()
    views.apply(stale_rollout, now_ms=0)
    rollout_without_challenger = roll_back(stale_rollout, now_ms=1)
    base_model_rollout = roll_back(rollout_without_challenger, now_ms=2)
    await transport.send(ROLLOUTS, base_model_rollout)

    async with run_in_background(create_controller(transport, views, AsyncMock()).run()):
        await wait_until(lambda: policy.call_count > 1)

    assert await read_table(transport, ROLLOUTS) == {stale_rollout.key: base_model_rollout}


async def test_controller_rolls_back_while_alias_sync_is_blocked():
    transport = EmbeddedTransport(None)
    views = Views()
    # Each started command adds the event that lets it exit.
    exit_events = asyncio.Queue()

    async def run_blocking_command(*arguments):
        exit_event = asyncio.Event()
        await exit_events.put(exit_event)
        await exit_event.wait()

    def is_rolled_back(rollout_key):
        current_rollout = views.rollouts.get(rollout_key)
        return current_rollout is not None and current_rollout.challenger is None

    async def publish_challenger_and_wait_for_rollback(task):
        rollout = Rollout(task=task, challenger=CHALLENGER)
        await transport.send(ROLLOUTS, rollout)
        await wait_until(lambda: is_rolled_back(rollout.key))

    controller = create_controller(transport, views, run_blocking_command)
    async with run_in_background(views.follow(transport), controller.run()):
        await publish_challenger_and_wait_for_rollback("en>de")
        first_exit_event = await exit_events.get()
        await publish_challenger_and_wait_for_rollback("en>fr")
        first_exit_event.set()

        # The first sync may have missed the second rollback, so another one must start.
        await wait_until(lambda: exit_events.qsize() == 1)

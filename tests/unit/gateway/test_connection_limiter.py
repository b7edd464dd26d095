"""Slot limits, and their dependence on the gateway's lifecycle."""

import asyncio
from contextlib import ExitStack

import pytest

from surtitle.gateway.connection_limiter import SLOT_LIMITS, ConnectionLimiter, SlotType
from surtitle.gateway.errors import ApiError
from surtitle.gateway.lifecycle import Lifecycle


@pytest.fixture
def lifecycle():
    ready_lifecycle = Lifecycle()
    ready_lifecycle.mark_ready()
    return ready_lifecycle


@pytest.fixture
def limiter(lifecycle):
    return ConnectionLimiter(lifecycle)


def test_acquire_slot_at_limit_raises_retryable_error(limiter):
    limit = SLOT_LIMITS[SlotType.UPLOAD]
    with ExitStack() as slots:
        for _ in range(limit):
            slots.enter_context(limiter.acquire_slot(SlotType.UPLOAD))
        with pytest.raises(ApiError, match=f"limit of {limit} uploads") as error_info:
            slots.enter_context(limiter.acquire_slot(SlotType.UPLOAD))
    assert error_info.value.is_retryable


def test_acquire_slot_during_startup_raises():
    limiter = ConnectionLimiter(Lifecycle())
    with pytest.raises(ApiError, match="starting"), limiter.acquire_slot(SlotType.VIEWER):
        pass


def test_acquire_slot_while_draining_raises(lifecycle, limiter):
    lifecycle.mark_draining()
    with pytest.raises(ApiError, match="shutting down"), limiter.acquire_slot(SlotType.VIEWER):
        pass


async def test_wait_until_released_returns_after_last_slot_of_its_type(limiter):
    with limiter.acquire_slot(SlotType.VIEWER):
        with limiter.acquire_slot(SlotType.SPEAKER):
            with limiter.acquire_slot(SlotType.SPEAKER):
                waiter = asyncio.create_task(limiter.wait_until_released(SlotType.SPEAKER))
                await asyncio.sleep(0)
            await asyncio.sleep(0)
            assert not waiter.done()
        await asyncio.sleep(0)
        assert waiter.done()

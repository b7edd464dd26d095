"""Coroutines that wait for a condition or for an event in a stream."""

import asyncio
import inspect
from contextlib import aclosing

POLL_INTERVAL_S = 0.05
CONDITION_TIMEOUT_S = 40
RECEIVE_TIMEOUT_S = 60


async def wait_until(condition, timeout_s=CONDITION_TIMEOUT_S):
    """Poll the sync or async callable `condition`, and return its first truthy result."""
    async with asyncio.timeout(timeout_s):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(POLL_INTERVAL_S)


async def collect_until(stream, is_complete):
    """Collect items from the async generator `stream` until `is_complete(items)` is true.

    Only the test's timeout limits the wait.
    """
    items = []
    async with aclosing(stream):
        async for item in stream:
            items.append(item)
            if is_complete(items):
                return items
    raise AssertionError(f"the stream ended after {items}")


async def receive_until(websocket, predicate):
    """Return the first JSON message from `websocket` that satisfies `predicate`."""
    async with asyncio.timeout(RECEIVE_TIMEOUT_S):
        while True:
            message = await websocket.receive_json()
            if predicate(message):
                return message

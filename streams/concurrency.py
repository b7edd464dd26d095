"""Structured concurrency on asyncio, a condition variable, and daemon threads."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any

type AnyCoroutine = Coroutine[Any, Any, Any]


class ChangeNotifier:
    """A condition variable that, unlike `asyncio.Condition`, synchronous code can notify."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify_all(self) -> None:
        """Make every waiter evaluate its predicate again."""
        self._changed.set()

    async def wait_until(self, predicate: Callable[[], bool]) -> None:
        while not predicate():
            self._changed.clear()
            await self._changed.wait()


@asynccontextmanager
async def run_in_background(*coroutines: AnyCoroutine) -> AsyncIterator[None]:
    """Run `coroutines` until the block exits.

    The first exception cancels the other coroutines and the block, and is raised without an
    exception group.
    """
    try:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(coroutine) for coroutine in coroutines]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as error_group:
        first_error = error_group.exceptions[0]
        raise first_error from first_error.__cause__


async def run_until_first_completes(*coroutines: AnyCoroutine) -> None:
    """Run `coroutines` until one returns or raises, then cancel the others."""
    completed = asyncio.Event()

    async def run_and_signal(coroutine: AnyCoroutine) -> None:
        await coroutine
        completed.set()

    try:
        async with run_in_background(*map(run_and_signal, coroutines)):
            await completed.wait()
    finally:
        # A coroutine whose task was cancelled before it started would warn that it was not awaited.
        for coroutine in coroutines:
            coroutine.close()


def start_daemon_thread[Result](function: Callable[[], Result]) -> Future[Result]:
    """Call `function` on a daemon thread, so that a long download cannot delay process exit."""
    future: Future[Result] = Future()

    def resolve_future() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


def run_in_daemon_thread[Result](function: Callable[[], Result]) -> asyncio.Future[Result]:
    """Like `start_daemon_thread`, but return an awaitable."""
    return asyncio.wrap_future(start_daemon_thread(function))

"""`surtitle translate`: processes a stream of lines in parallel, preserving their order."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Queue

from surtitle.streams.concurrency import start_daemon_thread

MAX_LINES_IN_FLIGHT = 64


def map_lines_in_order(
    transform: Callable[[str], str], lines: Iterable[str], thread_count: int
) -> Iterator[str]:
    """Apply `transform` to `lines` in parallel, and yield the results in input order.

    Unlike `Executor.map`, this reads `lines` on a separate thread, so that finished results are
    yielded while an interactive input blocks.
    """
    # None marks the end of the input.
    futures: Queue[Future[str] | None] = Queue(MAX_LINES_IN_FLIGHT)

    def submit_lines(executor: ThreadPoolExecutor) -> None:
        try:
            for line in lines:
                futures.put(executor.submit(transform, line))
        finally:
            futures.put(None)

    with ThreadPoolExecutor(thread_count) as executor:
        reader_future = start_daemon_thread(partial(submit_lines, executor))
        while (future := futures.get()) is not None:
            yield future.result()
        # Propagates an error from reading `lines`.
        reader_future.result()

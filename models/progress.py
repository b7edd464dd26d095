"""Progress messages for model downloads and conversions.

Progress is logged as whole lines, without cursor movement, so that concurrent operations can share
a terminal with live captions, and so that it is readable in a log file.
"""

import io
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

REPORT_INTERVAL_S = 5
BYTES_PER_MEGABYTE = 10**6

progress_logger = logging.getLogger("surtitle.progress")


@contextmanager
def _report_periodically(report: Callable[[], None]) -> Iterator[None]:
    """Call `report` on another thread every `REPORT_INTERVAL_S` while the block runs."""
    finished = threading.Event()

    def report_until_finished() -> None:
        while not finished.wait(REPORT_INTERVAL_S):
            report()

    thread = threading.Thread(target=report_until_finished, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def report_conversion(display_name: str) -> Iterator[None]:
    """Log the start, the elapsed time and the successful end of a model's conversion."""
    start_s = time.monotonic()

    def report_elapsed_time() -> None:
        progress_logger.info("Converting %s: %.0f s", display_name, time.monotonic() - start_s)

    progress_logger.info("Converting %s for this machine (only once)", display_name)
    with _report_periodically(report_elapsed_time):
        yield
    progress_logger.info("Converted %s in %.0f s", display_name, time.monotonic() - start_s)


@contextmanager
def report_download(model_name: str) -> Iterator[type[Any]]:
    """Yield a `tqdm_class` for `snapshot_download`, and log the bytes that it counts.

    Nothing is logged if every file is in the Hub's cache.
    """
    from tqdm import tqdm

    byte_counters: list[tqdm[Any]] = []

    class SilentProgressBar(tqdm):  # type: ignore[type-arg]
        """Counts without drawing. The Hub client creates one bar for files and one for bytes."""

        # By default, tqdm starts a monitor thread for each subclass and never stops it.
        monitor_interval = 0

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs["file"] = io.StringIO()
            # Overrides TQDM_DISABLE, because a disabled bar has no unit and does not count.
            kwargs["disable"] = False
            super().__init__(*args, **kwargs)
            if self.unit == "B":
                byte_counters.append(self)

    def report_bytes() -> None:
        total_bytes = sum(counter.total for counter in byte_counters if counter.total is not None)
        if total_bytes:
            received_bytes = sum(counter.n for counter in byte_counters)
            progress_logger.info(
                "Downloading %s: %.0f of %.0f MB",
                model_name,
                received_bytes / BYTES_PER_MEGABYTE,
                total_bytes / BYTES_PER_MEGABYTE,
            )

    with _report_periodically(report_bytes):
        yield SilentProgressBar
    report_bytes()

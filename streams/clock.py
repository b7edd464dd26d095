"""The wall clock, in the unit that events use."""

import time
from collections.abc import Callable

NANOSECONDS_PER_MS = 1_000_000

type Clock = Callable[[], int]


def get_time_ms() -> int:
    """Return the Unix time in milliseconds."""
    return time.time_ns() // NANOSECONDS_PER_MS

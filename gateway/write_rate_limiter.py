"""A fixed-window rate limit for requests that change state."""

import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus

from surtitle.gateway.auth import Principal
from surtitle.gateway.errors import ApiError

MAX_WRITES_PER_WINDOW = 600
WINDOW_S = 10


class WriteRateLimiter:
    """Counts writes separately for each tenant, meeting and role."""

    def __init__(self, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self._get_time_s = get_time_s
        self._window_index = 0
        self._write_counts = Counter[str]()

    def record_write(self, principal: Principal, meeting: str | None) -> None:
        """Count one write, and raise 429 if it exceeds the limit of the current window."""
        window_index = int(self._get_time_s() / WINDOW_S)
        if window_index != self._window_index:
            self._window_index = window_index
            self._write_counts.clear()
        key = f"{principal.tenant}/{meeting}/{principal.role}"
        self._write_counts[key] += 1
        if self._write_counts[key] > MAX_WRITES_PER_WINDOW:
            message = (
                f"more than {MAX_WRITES_PER_WINDOW} write requests in {WINDOW_S} s: retry later"
            )
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, message)

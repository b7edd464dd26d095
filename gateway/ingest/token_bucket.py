"""A token bucket that throttles a sender instead of rejecting its data."""

import math


class TokenBucket:
    """Starts with `capacity` tokens, and refills at `rate_per_s` up to that capacity."""

    def __init__(self, rate_per_s: float, capacity: float) -> None:
        self._rate_per_s = rate_per_s
        self._capacity = capacity
        self._token_count = capacity
        self._refilled_at_s = -math.inf

    def consume_tokens(self, token_count: float, now_s: float) -> float:
        """Remove `token_count` tokens, even if that leaves a deficit.

        Return the delay in seconds until the deficit is refilled, or 0 if there is none.
        """
        refill_count = (now_s - self._refilled_at_s) * self._rate_per_s
        available_count = min(self._capacity, self._token_count + refill_count)
        self._token_count = available_count - token_count
        self._refilled_at_s = now_s
        return max(0, -self._token_count / self._rate_per_s)

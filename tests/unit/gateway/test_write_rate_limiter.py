"""The fixed-window limit on write requests."""

from http import HTTPStatus
from unittest.mock import Mock

import pytest

from surtitle.gateway.auth import Principal
from surtitle.gateway.errors import ApiError
from surtitle.gateway.write_rate_limiter import MAX_WRITES_PER_WINDOW, WINDOW_S, WriteRateLimiter

VIEWER = Principal("tenant", "viewer", "m")
HOST = Principal("tenant", "host", "m")


def count_accepted_writes(limiter, principal):
    """Record writes until one is rejected, and return the number that were accepted."""
    attempt_count = 2 * MAX_WRITES_PER_WINDOW
    for accepted_count in range(attempt_count):
        try:
            limiter.record_write(principal, "m")
        except ApiError:
            return accepted_count
    return attempt_count


@pytest.fixture
def clock():
    return Mock(return_value=0.0)


@pytest.fixture
def exhausted_limiter(clock):
    """A limiter in which `VIEWER` has used all of the current window's writes."""
    limiter = WriteRateLimiter(clock)
    for _ in range(MAX_WRITES_PER_WINDOW):
        limiter.record_write(VIEWER, "m")
    return limiter


def test_record_write_over_limit_raises_429(exhausted_limiter):
    with pytest.raises(ApiError) as error_info:
        exhausted_limiter.record_write(VIEWER, "m")
    assert error_info.value.status == HTTPStatus.TOO_MANY_REQUESTS


def test_other_role_has_separate_limit(exhausted_limiter):
    assert count_accepted_writes(exhausted_limiter, HOST) == MAX_WRITES_PER_WINDOW


def test_next_window_resets_write_count(exhausted_limiter, clock):
    clock.return_value = WINDOW_S
    assert count_accepted_writes(exhausted_limiter, VIEWER) == MAX_WRITES_PER_WINDOW

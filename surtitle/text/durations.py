"""Formats durations for readers."""

SECONDS_PER_MINUTE = 60


def format_duration(duration_ms: int) -> str:
    """Return `duration_ms` as `M:SS`, rounded down to a whole second."""
    minutes, seconds = divmod(duration_ms // 1000, SECONDS_PER_MINUTE)
    return f"{minutes}:{seconds:02}"

"""Percentiles of latency samples."""

from collections.abc import Sequence

import numpy as np


def compute_percentile_ms(durations_s: Sequence[float], percentile: int) -> int | None:
    """Return the `percentile` of `durations_s` in milliseconds, or None without samples."""
    if not durations_s:
        return None
    percentile_s = float(np.percentile(durations_s, percentile))
    return round(percentile_s * 1000)


def summarize_latencies(latencies_s: Sequence[float]) -> dict[str, int | None]:
    """Return the sample count, the median and the maximum."""
    return {
        "count": len(latencies_s),
        "p50_ms": compute_percentile_ms(latencies_s, 50),
        "max_ms": compute_percentile_ms(latencies_s, 100),
    }

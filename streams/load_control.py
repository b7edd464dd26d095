"""Measures a stage's consumer lag and derives its load level."""

from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from surtitle.schemas.events import MAX_LEVEL
from surtitle.streams.offsets import Offsets

# Indexed by the current level. Levels 3 and 4 cost accuracy, so they need more lag for longer.
RAISE_THRESHOLDS_MS = (300, 400, 900, 1200, 1200)
RAISE_DELAYS_MS = (500, 500, 3000, 3000, 3000)
LOWER_THRESHOLD_MS = 150
LOWER_DELAY_MS = 3000
# A lower level does more work, so it needs idle inference threads.
MAX_UTILIZATION_TO_LOWER = 0.7
GPU_MEMORY_HIGH_WATERMARK = 0.9
GPU_MEMORY_LOW_WATERMARK = 0.7
# The first level that uses a smaller model, and therefore less memory.
GPU_MEMORY_PRESSURE_LEVEL = 3
# One hour of samples at two load reports per second.
MAX_OFFSET_SAMPLES = 7200


class _Trend(Enum):
    """The direction in which the load level should change."""

    RAISE = auto()
    HOLD = auto()
    LOWER = auto()


class LoadLevelController:
    """A controller with hysteresis: it moves one level at a time, once a trend has persisted."""

    def __init__(self) -> None:
        self._level = 0
        self._trend = _Trend.HOLD
        self._trend_since_ms = 0
        self._is_gpu_memory_full = False

    def update_level(
        self, now_ms: int, lag_ms: int, utilization: float, gpu_memory_ratio: float = 0.0
    ) -> int:
        """Take one sample and return the level to apply."""
        trend = self._classify_trend(lag_ms, utilization)
        trend_duration_ms = now_ms - self._trend_since_ms
        if trend is not self._trend:
            self._trend = trend
            self._trend_since_ms = now_ms
        elif trend is _Trend.RAISE and trend_duration_ms >= RAISE_DELAYS_MS[self._level]:
            self._level = min(self._level + 1, MAX_LEVEL)
            self._trend_since_ms = now_ms
        elif trend is _Trend.LOWER and trend_duration_ms >= LOWER_DELAY_MS:
            self._level = max(self._level - 1, 0)
            self._trend_since_ms = now_ms

        if self._is_gpu_memory_full:
            self._is_gpu_memory_full = gpu_memory_ratio > GPU_MEMORY_LOW_WATERMARK
        else:
            self._is_gpu_memory_full = gpu_memory_ratio > GPU_MEMORY_HIGH_WATERMARK
        if self._is_gpu_memory_full:
            return max(self._level, GPU_MEMORY_PRESSURE_LEVEL)
        return self._level

    def _classify_trend(self, lag_ms: int, utilization: float) -> _Trend:
        if lag_ms > RAISE_THRESHOLDS_MS[self._level]:
            return _Trend.RAISE
        if lag_ms < LOWER_THRESHOLD_MS and utilization < MAX_UTILIZATION_TO_LOWER:
            return _Trend.LOWER
        return _Trend.HOLD


class ConsumerLag(NamedTuple):
    """The number of unread records, and how long the oldest has been unread."""

    record_count: int
    duration_ms: int


class _OffsetSample(NamedTuple):
    """The partitions' end offsets at one time."""

    sampled_at_ms: int
    end_offsets: Offsets


class LagTracker:
    """Derives lag in time from samples of the end offsets, so it needs no broker clock."""

    def __init__(self) -> None:
        self._samples: deque[_OffsetSample] = deque(maxlen=MAX_OFFSET_SAMPLES)

    def measure_lag(self, now_ms: int, end_offsets: Offsets, read_offsets: Offsets) -> ConsumerLag:
        """Sample `end_offsets`. The lag lasts from the oldest sample with unread records."""
        self._samples.append(_OffsetSample(now_ms, end_offsets))
        duration_ms = 0
        while self._samples:
            oldest_sample = self._samples[0]
            if _count_unread_records(oldest_sample.end_offsets, read_offsets) > 0:
                duration_ms = now_ms - oldest_sample.sampled_at_ms
                break
            self._samples.popleft()
        return ConsumerLag(_count_unread_records(end_offsets, read_offsets), duration_ms)


def _count_unread_records(end_offsets: Offsets, read_offsets: Offsets) -> int:
    return sum(
        max(0, end_offset - read_offsets.get(partition, end_offset))
        for partition, end_offset in end_offsets.items()
    )

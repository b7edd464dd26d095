"""Tests of the load level controller and the lag tracker."""

from surtitle.streams.load_control import ConsumerLag, LagTracker, LoadLevelController
from surtitle.streams.offsets import TopicPartition

SAMPLE_INTERVAL_MS = 500
HIGH_LAG_MS = 900
LEVEL_TWO_SAMPLE_COUNT = 6


class SampledController:
    """A controller that receives one sample every `SAMPLE_INTERVAL_MS`."""

    def __init__(self):
        self._controller = LoadLevelController()
        self._now_ms = 0

    def sample_levels(self, lags_ms, utilization=0.5, gpu_memory_ratio=0.0):
        """Pass each of `lags_ms` to the controller, and return the level after each."""
        levels = []
        for lag_ms in lags_ms:
            level = self._controller.update_level(
                self._now_ms, lag_ms, utilization, gpu_memory_ratio
            )
            levels.append(level)
            self._now_ms += SAMPLE_INTERVAL_MS
        return levels


def create_controller_at_level_two():
    controller = SampledController()
    controller.sample_levels([HIGH_LAG_MS] * LEVEL_TWO_SAMPLE_COUNT)
    return controller


def test_level_stays_zero_when_lag_spikes_are_brief():
    assert set(SampledController().sample_levels([HIGH_LAG_MS, 0] * 5)) == {0}


def test_level_rises_when_lag_persists():
    assert SampledController().sample_levels([HIGH_LAG_MS] * LEVEL_TWO_SAMPLE_COUNT)[-1] == 2


def test_level_holds_when_lag_is_between_thresholds():
    controller = create_controller_at_level_two()
    assert set(controller.sample_levels([700, 200] * 10)) == {2}


def test_level_holds_without_lag_when_threads_are_busy():
    controller = create_controller_at_level_two()
    assert set(controller.sample_levels([0] * 20, utilization=0.95)) == {2}


def test_level_returns_to_zero_when_lag_ends():
    controller = create_controller_at_level_two()
    assert controller.sample_levels([0] * 20)[-1] == 0


def test_gpu_memory_pressure_selects_level_three_with_hysteresis():
    controller = SampledController()
    levels = []
    for gpu_memory_ratio in (0.85, 0.95, 0.75, 0.65):
        levels += controller.sample_levels([0], gpu_memory_ratio=gpu_memory_ratio)
    assert levels == [0, 3, 3, 0]


def test_lag_tracker_measures_lag_from_oldest_unread_record():
    tracker = LagTracker()
    partition = TopicPartition("audio", 0)

    def measure_lag(now_ms, end_offset, read_offset):
        return tracker.measure_lag(now_ms, {partition: end_offset}, {partition: read_offset})

    assert measure_lag(0, end_offset=10, read_offset=10) == ConsumerLag(0, duration_ms=0)
    assert measure_lag(500, end_offset=20, read_offset=12) == ConsumerLag(8, duration_ms=0)
    assert measure_lag(1000, end_offset=30, read_offset=15) == ConsumerLag(15, duration_ms=500)
    assert measure_lag(1500, end_offset=40, read_offset=25) == ConsumerLag(15, duration_ms=500)
    assert measure_lag(2000, end_offset=50, read_offset=50) == ConsumerLag(0, duration_ms=0)

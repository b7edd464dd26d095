"""Sets a stage's load level, and builds the report that other processes read."""

from surtitle.schemas.events import LoadReport
from surtitle.streams import metrics
from surtitle.streams.load_control import ConsumerLag, LoadLevelController
from surtitle.streams.stage import Stage, StageSpec
from surtitle.streams.worker import WORKER_ID, WorkerContext


class LoadReporter:
    """The load level of one stage. It survives rebalances and restarts."""

    def __init__(self, spec: StageSpec, context: WorkerContext, now_ms: int) -> None:
        self._spec = spec
        self._context = context
        self._controller = LoadLevelController()
        self._sampled_at_ms = now_ms
        self._sampled_busy_ms = context.scheduler.busy_ms

    def update_load(self, stage: Stage, consumer_lag: ConsumerLag, now_ms: int) -> LoadReport:
        """Set `stage.load_level` and the gauges, and return the report to publish."""
        stage_name = self._spec.name
        lag_ms = consumer_lag.duration_ms + stage.get_lag_ms(now_ms)
        utilization = self._sample_utilization(now_ms)
        gpu_memory_ratio = self._context.get_gpu_memory_ratio()
        local_level = self._controller.update_level(now_ms, lag_ms, utilization, gpu_memory_ratio)
        stage.load_level = self._resolve_level(local_level, now_ms)

        metrics.LAG_MESSAGES.labels(stage_name).set(consumer_lag.record_count)
        metrics.LAG_SECONDS.labels(stage_name).set(lag_ms / 1000)
        metrics.LOAD_LEVEL.labels(stage_name).set(stage.load_level)
        metrics.GPU_MEMORY_RATIO.set(gpu_memory_ratio)

        occupancy = stage.get_occupancy(now_ms)
        if occupancy.capacity is not None:
            metrics.SPEAKERS.set(sum(occupancy.speaker_counts.values()))
        return LoadReport(
            stage=stage_name,
            worker=WORKER_ID,
            at_ms=now_ms,
            level=stage.load_level,
            lag_messages=consumer_lag.record_count,
            lag_ms=lag_ms,
            capacity=occupancy.capacity,
            speakers=occupancy.speaker_counts,
        )

    def _sample_utilization(self, now_ms: int) -> float:
        """Return the busy fraction of the inference threads since the previous sample."""
        scheduler = self._context.scheduler
        busy_ms = scheduler.busy_ms - self._sampled_busy_ms
        elapsed_ms = max(1, now_ms - self._sampled_at_ms)
        self._sampled_busy_ms = scheduler.busy_ms
        self._sampled_at_ms = now_ms
        return busy_ms / elapsed_ms / scheduler.thread_count

    def _resolve_level(self, local_level: int, now_ms: int) -> int:
        """Return the operator's pinned level, or the higher of the local and inherited levels."""
        views = self._context.views
        pin = views.pins.get(self._spec.name)
        if pin is not None and pin.level is not None:
            return pin.level
        stage_names = self._spec.inherits_level_from
        return max(local_level, views.cluster_load.get_inherited_level(stage_names, now_ms))

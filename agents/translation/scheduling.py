"""Decides which translation tasks may run, and orders them by deadline."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from surtitle.agents.translation.degradation import DegradationMonitor
from surtitle.agents.translation.tasks import TaskStatus, TranslationTask
from surtitle.models.recognition.base import Recognizer
from surtitle.models.translation.llm import LlmTranslator
from surtitle.models.translation.router import TranslationModel
from surtitle.schemas.events import MAX_LEVEL
from surtitle.streams.views.settings import SettingsView

# The minimum time between passes over an unfinished line, by load level. At MAX_LEVEL, only final
# lines are translated.
PASS_INTERVALS_MS = (0, 400, 800, 1600)
LLM_EXTRA_INTERVAL_MS = 600
MAX_CONCURRENT_LLM_JOBS = 16
MAX_CONCURRENT_SLOW_LLM_JOBS = 1
# Deadline offsets, which put final lines before unfinished ones, and both before backfill: the
# corrections, and the lines of a degraded meeting.
TENTATIVE_DEADLINE_OFFSET_MS = 150
BACKFILL_DEADLINE_OFFSET_MS = 10_000


class RunnableTask(NamedTuple):
    """A task that may start now."""

    task: TranslationTask
    model: TranslationModel
    queued_at_ms: int
    """The time from which its delay is measured."""
    deadline_ms: int


class TaskScheduler:
    """Performs every `TaskStatus` transition, and selects tasks by earliest deadline."""

    def __init__(
        self, settings: SettingsView, degradation: DegradationMonitor, *, is_live: bool
    ) -> None:
        self._settings = settings
        self._degradation = degradation
        self._is_live = is_live
        # An insertion-ordered set of the tasks for which `needs_pass` is true.
        self._pending_tasks: dict[TranslationTask, None] = {}
        self._running_llm_job_count = 0

    @property
    def pending_tasks(self) -> Iterable[TranslationTask]:
        """A live view of the tasks that need a pass."""
        return self._pending_tasks.keys()

    def request_pass(self, task: TranslationTask, now_ms: int) -> None:
        """Record that the source of `task` has changed."""
        if task.needs_pass:
            return
        if task.status is TaskStatus.RUNNING:
            task.status = TaskStatus.RUNNING_STALE
        else:
            task.status = _get_waiting_status(task)
        task.queued_at_ms = now_ms
        self._pending_tasks[task] = None

    def assign_model(
        self, task: TranslationTask, model: TranslationModel | None, now_ms: int
    ) -> None:
        """Set the model of a pending task, or None while it loads. Loading is not a delay."""
        if task.model is None and model is not None:
            task.queued_at_ms = now_ms
        task.model = model
        if task.status is not TaskStatus.RUNNING_STALE:
            task.status = _get_waiting_status(task)

    def cancel_pass(self, task: TranslationTask) -> None:
        """Withdraw a pending task's request. A job that is already running is not affected."""
        del self._pending_tasks[task]
        if task.status is TaskStatus.RUNNING_STALE:
            task.status = TaskStatus.RUNNING
        else:
            task.status = TaskStatus.IDLE

    def mark_started(self, batch: Sequence[RunnableTask], now_ms: int) -> None:
        """Record that a job for `batch`, a result of `select_batch`, has started."""
        for runnable in batch:
            task = runnable.task
            del self._pending_tasks[task]
            task.status = TaskStatus.RUNNING
            task.last_started_ms = now_ms
        if isinstance(batch[0].model, LlmTranslator):
            self._running_llm_job_count += 1

    def mark_job_finished(self, model: TranslationModel) -> None:
        """Record that a job on `model` has ended."""
        if isinstance(model, LlmTranslator):
            self._running_llm_job_count -= 1

    def mark_pass_finished(self, task: TranslationTask) -> None:
        """Record that the result of a running task has been applied."""
        if task.status is TaskStatus.RUNNING_STALE:
            task.status = _get_waiting_status(task)
        else:
            task.status = TaskStatus.IDLE

    def exclude_throttled_time(
        self, tasks: Iterable[TranslationTask], load_level: int, now_ms: int
    ) -> None:
        """Restart the wait of those `tasks` that are throttled, as throttling is not a delay."""
        for task in tasks:
            if task.status is TaskStatus.QUEUED and self._is_throttled(task, load_level, now_ms):
                task.queued_at_ms = now_ms

    def list_runnable_tasks(self, load_level: int, now_ms: int) -> list[RunnableTask]:
        """Return the tasks that may start now, in the order in which they became pending."""
        runnable_tasks = []
        for task in self._pending_tasks:
            if task.status is not TaskStatus.QUEUED:
                continue
            assert task.model is not None
            if self._is_at_job_limit(task.model) or self._is_throttled(task, load_level, now_ms):
                continue
            if task.source_line.correction is not None:
                # A correction accrues no delay, so live speech always has an earlier deadline.
                queued_at_ms = now_ms
                deadline_ms = now_ms + BACKFILL_DEADLINE_OFFSET_MS
            else:
                queued_at_ms = task.queued_at_ms
                deadline_ms = self._compute_deadline_ms(task)
            runnable_tasks.append(RunnableTask(task, task.model, queued_at_ms, deadline_ms))
        return runnable_tasks

    def select_batch(self, load_level: int, now_ms: int) -> list[RunnableTask]:
        """Return the most urgent runnable task, and those that fit in a batch on its model."""
        runnable_tasks = self.list_runnable_tasks(load_level, now_ms)
        if not runnable_tasks:
            return []
        runnable_tasks.sort(key=attrgetter("deadline_ms"))
        model = runnable_tasks[0].model
        batch = [runnable for runnable in runnable_tasks if runnable.model is model]
        return batch[: _get_max_batch_size(model)]

    def _compute_deadline_ms(self, task: TranslationTask) -> int:
        tenant = self._settings.get_tenant(task.latest_update.tenant)
        deadline_ms = task.queued_at_ms - tenant.priority_boost_ms
        if not task.source_line.line.final:
            return deadline_ms + TENTATIVE_DEADLINE_OFFSET_MS
        if self._degradation.is_degraded(task.latest_update):
            return deadline_ms + BACKFILL_DEADLINE_OFFSET_MS
        return deadline_ms

    def _is_at_job_limit(self, model: TranslationModel) -> bool:
        if not isinstance(model, LlmTranslator):
            return False
        if model.chat_model.is_low_latency:
            return self._running_llm_job_count >= MAX_CONCURRENT_LLM_JOBS
        return self._running_llm_job_count >= MAX_CONCURRENT_SLOW_LLM_JOBS

    def _is_throttled(self, task: TranslationTask, load_level: int, now_ms: int) -> bool:
        """Return whether `task` must wait for its pass interval, or for its line to be final."""
        if task.source_line.line.final:
            return False
        if not self._is_live or load_level >= MAX_LEVEL:
            return True
        if self._degradation.is_degraded(task.latest_update):
            return True
        interval_ms = PASS_INTERVALS_MS[load_level]
        if isinstance(task.model, LlmTranslator):
            if not task.model.chat_model.is_low_latency:
                return True
            interval_ms += LLM_EXTRA_INTERVAL_MS
        return task.last_started_ms is not None and now_ms - task.last_started_ms < interval_ms


def _get_max_batch_size(model: TranslationModel) -> int:
    if isinstance(model, Recognizer):
        return model.capabilities.max_batch_size
    return model.max_batch_size


def _get_waiting_status(task: TranslationTask) -> TaskStatus:
    return TaskStatus.AWAITING_MODEL if task.model is None else TaskStatus.QUEUED

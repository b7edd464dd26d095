"""The status transitions and deadlines of translation tasks."""

import pytest

from surtitle.agents.translation.degradation import DegradationMonitor
from surtitle.agents.translation.incremental import IncrementalTranslation
from surtitle.agents.translation.scheduling import PASS_INTERVALS_MS, TaskScheduler
from surtitle.agents.translation.tasks import SourceLine, TaskStatus, TranslationTask
from surtitle.schemas.events import MAX_LEVEL
from surtitle.schemas.transcript import Line
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS
from tests.support.fake_models import FakeTranslator
from tests.support.texts import BUDGET
from tests.support.updates import make_updates


@pytest.fixture
def scheduler():
    return TaskScheduler(Views().settings, DegradationMonitor(), is_live=True)


@pytest.fixture
def task():
    """An idle task for an unfinished line."""
    source_line = SourceLine(Line(make_updates(BUDGET)[0]), EPOCH_MS)
    return TranslationTask(source_line, IncrementalTranslation("de", restored_line=None))


@pytest.fixture
def queued_task(scheduler, task):
    scheduler.request_pass(task, EPOCH_MS)
    scheduler.assign_model(task, FakeTranslator(), EPOCH_MS)
    return task


@pytest.fixture
def running_task(scheduler, queued_task):
    scheduler.mark_started(scheduler.select_batch(load_level=0, now_ms=EPOCH_MS), EPOCH_MS)
    return queued_task


def test_task_without_model_is_not_runnable(scheduler, task):
    scheduler.request_pass(task, EPOCH_MS)

    assert task.status is TaskStatus.AWAITING_MODEL
    assert not scheduler.list_runnable_tasks(load_level=0, now_ms=EPOCH_MS)


def test_model_load_time_is_excluded_from_delay(scheduler, task):
    loaded_at_ms = EPOCH_MS + 5000
    scheduler.request_pass(task, EPOCH_MS)
    scheduler.assign_model(task, FakeTranslator(), loaded_at_ms)

    (runnable,) = scheduler.list_runnable_tasks(load_level=0, now_ms=loaded_at_ms)
    assert runnable.queued_at_ms == loaded_at_ms


def test_finished_pass_leaves_task_idle(scheduler, running_task):
    scheduler.mark_pass_finished(running_task)

    assert running_task.status is TaskStatus.IDLE


def test_source_change_during_pass_queues_task_after_pass(scheduler, running_task):
    scheduler.request_pass(running_task, EPOCH_MS)
    assert running_task.status is TaskStatus.RUNNING_STALE

    scheduler.mark_pass_finished(running_task)
    assert running_task.status is TaskStatus.QUEUED


def test_cancelling_next_pass_keeps_task_running(scheduler, running_task):
    scheduler.request_pass(running_task, EPOCH_MS)
    scheduler.cancel_pass(running_task)

    assert running_task.status is TaskStatus.RUNNING


def test_unfinished_line_is_throttled_for_pass_interval(scheduler, running_task):
    load_level = 1
    next_pass_ms = EPOCH_MS + PASS_INTERVALS_MS[load_level]
    scheduler.mark_pass_finished(running_task)
    scheduler.request_pass(running_task, EPOCH_MS)

    assert not scheduler.list_runnable_tasks(load_level, next_pass_ms - 1)
    assert scheduler.list_runnable_tasks(load_level, next_pass_ms)


def test_listing_runnable_tasks_does_not_modify_throttled_task(scheduler, queued_task):
    fields_before = dict(vars(queued_task))

    scheduler.list_runnable_tasks(MAX_LEVEL, EPOCH_MS + 1000)

    assert vars(queued_task) == fields_before

"""The translation stage's fallback to final lines when its model is too slow."""

from typing import NamedTuple

import pytest

from surtitle.schemas.events import MAX_LEVEL, Status
from tests.support.events import EPOCH_MS
from tests.support.texts import BUDGET
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import WORD_INTERVAL_MS, get_final_texts, make_updates

SLOW_JOB_MS = 2500
FAST_JOB_MS = 30
SLOW_LINE_COUNT = 4
TOTAL_LINE_COUNT = 9
LINE_INTERVAL_MS = 5000


class SlowdownEvents(NamedTuple):
    """The stage's output up to the end of the slow phase, and up to the end of the run."""

    during_slowdown: list
    overall: list


def play_lines(driver, line_indices):
    for index in line_indices:
        updates = make_updates(BUDGET, EPOCH_MS + index * LINE_INTERVAL_MS)
        driver.play(updates, frame_ms=WORD_INTERVAL_MS)


def get_statuses(events):
    return [event for event in events if isinstance(event, Status)]


@pytest.fixture(scope="module")
def slowdown_events():
    driver = start_translation_stage(job_ms=SLOW_JOB_MS)
    play_lines(driver, range(SLOW_LINE_COUNT))
    events_during_slowdown = driver.events
    driver.job_ms = FAST_JOB_MS
    play_lines(driver, range(SLOW_LINE_COUNT, TOTAL_LINE_COUNT))
    driver.advance(COMPLETION_WAIT_MS)
    return SlowdownEvents(events_during_slowdown, driver.events)


def test_late_translations_emit_one_degraded_status(slowdown_events):
    statuses = get_statuses(slowdown_events.during_slowdown)

    assert [status.kind for status in statuses] == ["degraded"]


def test_degraded_meeting_gets_only_final_translations(slowdown_events):
    events = slowdown_events.during_slowdown
    status_index = events.index(get_statuses(events)[0])

    # The event after the status may come from a job that had already started.
    assert all(update.final for update in events[status_index + 2 :])


def test_timely_translations_emit_recovered_status(slowdown_events):
    statuses = get_statuses(slowdown_events.overall)

    assert [status.kind for status in statuses] == ["degraded", "recovered"]


def test_every_line_is_translated_despite_slowdown(slowdown_events):
    assert get_final_texts(slowdown_events.overall) == [BUDGET.upper()] * TOTAL_LINE_COUNT


def test_time_throttled_by_load_level_does_not_degrade_meeting():
    driver = start_translation_stage()
    driver.stage.load_level = MAX_LEVEL
    play_lines(driver, range(TOTAL_LINE_COUNT))
    driver.advance(COMPLETION_WAIT_MS)

    assert get_final_texts(driver.events) == [BUDGET.upper()] * TOTAL_LINE_COUNT
    assert not driver.get_events(Status)

"""Tests of the sink stage, and of the views and the dashboard over its rows, on ClickHouse."""

import pytest
from msgspec.structs import replace

from surtitle.errors import StoreError
from surtitle.flywheel.analytics import CHART_QUERIES, Analytics
from surtitle.flywheel.sink import RETRY_INTERVAL_MS
from surtitle.schemas.coaching import Advice, Hint, Rating
from surtitle.schemas.events import Erasure
from surtitle.schemas.topics import DAY_MS, RATINGS, SUBTITLES
from tests.support.coaching import HESITANT_LINE, make_annotated_utterance
from tests.support.identifiers import make_tenant_name
from tests.support.sink_driver import (
    FLUSH_DURATION_MS,
    create_sink_driver,
    flush_sink,
    select_rows,
    write_events,
)
from tests.support.sink_events import (
    NOW_MS,
    build_correction,
    build_final_update,
    build_german_translation,
)
from tests.support.texts import BUDGET, GREETING, PLAN
from tests.support.updates import make_updates

LATEST_CORRECTION = "'); DROP TABLE line_log"
UPDATE_INTERVAL_MS = 300
FIRST_UPDATE_MS = NOW_MS + 400
EXPECTED_DELAY_MS = 150
BUDGET_WORD_COUNT = 14
HESITANT_WORD_COUNT = 11
HESITANT_FILLER_COUNT = 3
OUTAGE_DURATION_MS = 60_000
RETENTION_DAYS = 90
# Enough virtual time for a pending write to complete.
WRITE_TIMEOUT_MS = 1000


class UnreliableStore:
    """Fails every insert until `is_available` is set."""

    def __init__(self, store):
        self._store = store
        self.is_available = False

    def insert_rows(self, table, rows):
        if not self.is_available:
            raise StoreError("the store is unavailable")
        self._store.insert_rows(table, rows)


def build_meeting_events(tenant):
    """Return events of most stored types. Of two corrections or ratings, the newer is first."""
    updates = [
        replace(update, tenant=tenant, sent_ms=FIRST_UPDATE_MS + UPDATE_INTERVAL_MS * index)
        for index, update in enumerate(make_updates(BUDGET, NOW_MS))
    ]
    speaker_fields = {"tenant": tenant, "meeting": "m", "person": "p"}
    advice = Advice("pace", "info", "message", "tip", {})
    rating_fields = speaker_fields | {"hint_at_ms": NOW_MS, "hint_type": "pace"}
    return [
        *updates,
        build_correction(updates[0], LATEST_CORRECTION, at_ms=NOW_MS + 1),
        build_correction(updates[0], "older correction", at_ms=NOW_MS),
        Hint(**speaker_fields, track="t", at_ms=NOW_MS, language="en", model="own", advice=advice),
        Rating(**rating_fields, helpful=True, at_ms=NOW_MS + 1),
        Rating(**rating_fields, helpful=False, at_ms=NOW_MS),
        replace(make_annotated_utterance(HESITANT_LINE, NOW_MS), tenant=tenant),
    ]


def get_populated_charts(dashboard):
    return {chart for chart, rows in dashboard.items() if rows}


@pytest.fixture(scope="module")
def replayed_tenant(store):
    """A tenant whose meeting was written to the store twice."""
    tenant = make_tenant_name()
    events = build_meeting_events(tenant)
    for _ in range(2):
        assert write_events(store, events).retained_count == 0
    return tenant


@pytest.fixture(scope="module")
def dashboard(store, replayed_tenant):
    return Analytics(store).get_dashboard(replayed_tenant, day_count=7)


def test_replayed_line_has_one_row(store, replayed_tenant):
    rows = select_rows(store, replayed_tenant, "text, n_words, delay_ms", "lines")

    assert rows == [(BUDGET, BUDGET_WORD_COUNT, EXPECTED_DELAY_MS)]


def test_replayed_utterance_has_one_speech_row(store, replayed_tenant):
    rows = select_rows(store, replayed_tenant, "n_words, n_fillers", "speech")

    assert rows == [(HESITANT_WORD_COUNT, HESITANT_FILLER_COUNT)]


def test_corrections_view_has_latest_correction(store, replayed_tenant):
    rows = select_rows(store, replayed_tenant, "machine, correction", "corrections")

    assert rows == [(BUDGET, LATEST_CORRECTION)]


def test_hints_view_has_latest_rating(store, replayed_tenant):
    assert select_rows(store, replayed_tenant, "type, helpful", "hints") == [("pace", True)]


def test_dashboard_counts_corrected_line_once(dashboard):
    assert dashboard["corrections"] == [{"model": "asr", "n_corrected": 1}]


def test_dashboard_reports_delay_percentiles(dashboard):
    assert dashboard["delay"][0]["ms"] == [EXPECTED_DELAY_MS, EXPECTED_DELAY_MS]


def test_dashboard_populates_every_tenant_chart(dashboard):
    assert get_populated_charts(dashboard) >= set(CHART_QUERIES) - {"load"}


@pytest.mark.usefixtures("replayed_tenant")
def test_dashboard_of_other_tenant_has_only_load_chart(store):
    other_dashboard = Analytics(store).get_dashboard("other", day_count=7)

    assert get_populated_charts(other_dashboard) <= {"load"}


def test_sink_does_not_store_retranslation_as_correction(store, tenant):
    translation = build_german_translation(build_final_update(tenant, GREETING), "Guten Abend")
    driver = write_events(store, [translation])

    driver.send(replace(build_correction(translation, "Guten Morgen"), model="mt"))
    driver.advance(FLUSH_DURATION_MS)

    assert select_rows(store, tenant, "text", "lines")
    assert not select_rows(store, tenant, "*", "corrections")


def test_sink_retains_record_until_store_recovers(store, tenant):
    unreliable_store = UnreliableStore(store)
    driver = write_events(unreliable_store, [build_final_update(tenant, GREETING)])
    driver.advance(OUTAGE_DURATION_MS)
    assert driver.retained_count == 1

    unreliable_store.is_available = True
    driver.advance(RETRY_INTERVAL_MS + WRITE_TIMEOUT_MS)

    assert driver.retained_count == 0
    assert select_rows(store, tenant, "text", "lines") == [(GREETING,)]


def test_rows_expire_after_retention_period(store, tenant):
    expired_sent_ms = NOW_MS - (RETENTION_DAYS + 1) * DAY_MS
    expired_update = build_final_update(tenant, "expired", sent_ms=expired_sent_ms)
    recent_update = build_final_update(tenant, "recent", offset_ms=1)
    write_events(store, [expired_update, recent_update])

    store.run_query("OPTIMIZE TABLE line_log FINAL")

    assert select_rows(store, tenant, "text", "lines") == [("recent",)]


def test_erasure_deletes_preceding_rows_and_unfinished_line_of_person(store, tenant):
    erased_update = build_final_update(tenant, GREETING, offset_ms=0, person="a")
    kept_update = build_final_update(tenant, GREETING, offset_ms=1, person="b")
    driver = create_sink_driver(store)
    for update in (erased_update, kept_update):
        driver.send(update)
        driver.send(build_correction(update, "corrected"))
    driver.send(build_final_update(tenant, PLAN, offset_ms=2, person="a", final=False))

    driver.send(Erasure(tenant=tenant, meeting="m", at_ms=NOW_MS + 2, person="a"), topic=SUBTITLES)
    flush_sink(driver)
    driver.drain()
    driver.advance(WRITE_TIMEOUT_MS)

    assert select_rows(store, tenant, "track", "line_log") == [("b",)]
    assert select_rows(store, tenant, "track", "correction_log") == [("b",)]


def test_erasure_from_lagging_topic_keeps_later_lines(store, tenant):
    erasure = Erasure(tenant=tenant, meeting="m", at_ms=NOW_MS)
    driver = create_sink_driver(store)

    driver.send(build_final_update(tenant, GREETING))
    driver.send(erasure, topic=SUBTITLES)
    driver.send(build_final_update(tenant, PLAN, offset_ms=1))
    driver.send(erasure, topic=RATINGS)
    flush_sink(driver)

    assert select_rows(store, tenant, "text", "lines") == [(PLAN,)]

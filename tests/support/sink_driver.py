"""Writes events to a store through the real sink stage, and reads rows back."""

from surtitle.flywheel.sink import BATCH_LINGER_MS, SinkStage
from surtitle.streams.views.registry import Views
from tests.support.sink_events import NOW_MS
from tests.support.stage_driver import StageDriver

FLUSH_DURATION_MS = BATCH_LINGER_MS + 1000


def create_sink_driver(store):
    return StageDriver(SinkStage(store, Views().cluster_load), now_ms=NOW_MS)


def flush_sink(driver):
    """Assert that the sink retains every record so far, and advance until it has written them."""
    assert all(handle.is_retained for handle in driver.handles)
    driver.advance(FLUSH_DURATION_MS)


def write_events(store, events):
    """Send `events` to a new sink, flush it, and return its driver."""
    driver = create_sink_driver(store)
    for event in events:
        driver.send(event)
    flush_sink(driver)
    return driver


def select_rows(store, tenant, columns, table):
    """Return the tenant's rows of `table` as sorted tuples. `columns` is a SQL select list."""
    sql = f"SELECT {columns} FROM {table} WHERE tenant = {{tenant:String}} ORDER BY ALL"
    return [tuple(row.values()) for row in store.run_query(sql, tenant=tenant)]

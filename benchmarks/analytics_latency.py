"""The duration of each dashboard query and of the review queue, on 10 million stored lines."""

import time
from contextlib import closing
from functools import partial

import click

from benchmarks.common.results import record_result
from benchmarks.common.servers import create_scratch_directory
from surtitle.flywheel.analytics import CHART_QUERIES, Analytics
from surtitle.flywheel.clickhouse import ClickHouseStore

TENANT = "t"
ROW_COUNT = 10_000_000
ROW_INTERVAL_MS = 250
ROWS_PER_MEETING = 4000
TRACKS_PER_MEETING = 5
LINES_PER_CORRECTION = 500
RETENTION_DAYS = 90
# The rows end at the current time and span 29 days, so the dashboard reads all of them.
DASHBOARD_DAY_COUNT = 30
BUCKET_MINUTES = 24 * 60

# SQL expressions by column name. `number` is the row index.
SHARED_COLUMNS = {
    "tenant": f"'{TENANT}'",
    "meeting": f"toString(intDiv(number, {ROWS_PER_MEETING}))",
    "track": f"toString(number % {TRACKS_PER_MEETING})",
    "utterance": (
        "toInt64(toUnixTimestamp(now())) * 1000"
        f" - {ROW_COUNT * ROW_INTERVAL_MS} + number * {ROW_INTERVAL_MS}"
    ),
    "at_ms": "utterance",
    "n_words": "12",
    "speech_ms": "4000",
}
LINE_COLUMNS = SHARED_COLUMNS | {
    "language": "['en', 'de', 'zh'][number % 3 + 1]",
    "source_language": "if(language = 'en', '', 'en')",
    "text": "concat('line ', toString(rand()))",
    "model": "concat('m', toString(number % 3))",
    "confidence": "randCanonical()",
    "delay_ms": "rand() % 900",
    "cost_ms": "500",
}
SPEECH_COLUMNS = SHARED_COLUMNS | {"language": "'en'", "n_fillers": "rand() % 2"}
CORRECTION_COLUMN_LIST = "tenant, meeting, track, utterance, language, text, at_ms"


def insert_generated_rows(store, table, expressions_by_column):
    """Insert `ROW_COUNT` rows into `table`, computing each column from its SQL expression."""
    column_list = ", ".join(expressions_by_column)
    select_list = ", ".join(
        f"{expression} AS {column}" for column, expression in expressions_by_column.items()
    )
    store.run_query(
        f"INSERT INTO {table} ({column_list}) SELECT {select_list} FROM numbers({ROW_COUNT})"
    )


def populate_store(store):
    insert_generated_rows(store, "line_log", LINE_COLUMNS)
    insert_generated_rows(store, "speech_log", SPEECH_COLUMNS)
    store.run_query(
        f"INSERT INTO correction_log ({CORRECTION_COLUMN_LIST}) SELECT {CORRECTION_COLUMN_LIST} "
        f"FROM line_log WHERE rand() % {LINES_PER_CORRECTION} = 0"
    )


def measure_query_durations_s(store):
    parameters = {"tenant": TENANT, "days": DASHBOARD_DAY_COUNT, "minutes": BUCKET_MINUTES}
    queries_by_name = {
        chart: partial(store.run_query, sql, **parameters) for chart, sql in CHART_QUERIES.items()
    }
    queries_by_name["review"] = partial(Analytics(store).get_review_queue, TENANT, meeting=None)
    durations_s = {}
    for name, run_query in queries_by_name.items():
        started_at_s = time.perf_counter()
        run_query()
        elapsed_s = time.perf_counter() - started_at_s
        durations_s[name] = round(elapsed_s, ndigits=2)
    return durations_s


@click.command(help=__doc__)
def main():
    with (
        create_scratch_directory() as directory,
        closing(ClickHouseStore(directory, RETENTION_DAYS)) as store,
    ):
        populate_store(store)
        record_result("analytics_latency:seconds", measure_query_durations_s(store))


if __name__ == "__main__":
    main()

"""Selects, counts and deletes the stored rows of a data subject: a person or a meeting."""

import hmac
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from surtitle.flywheel.clickhouse import Row, Store, read_hmac_key
from surtitle.flywheel.tables import (
    CORRECTION_TABLE,
    DATASET_TABLE,
    EXAMPLE_TABLE,
    HINT_TABLE,
    LINE_TABLE,
    RATING_TABLE,
    SPEECH_TABLE,
    TRIAL_TABLE,
)

# These tables have no `person` column. A person's rows in them are selected through `line_log`,
# so they must be deleted before the lines.
LINE_REFERENCING_TABLES = (CORRECTION_TABLE, TRIAL_TABLE)
EVENT_TABLES = (*LINE_REFERENCING_TABLES, LINE_TABLE, SPEECH_TABLE, HINT_TABLE, RATING_TABLE)
PERSONAL_DATA_TABLES = (*EVENT_TABLES, EXAMPLE_TABLE, DATASET_TABLE)

ID_HASH_LENGTH = 24
MAX_PURGE_ATTEMPTS = 20
PURGE_RETRY_INTERVAL_S = 0.1

LINE_ID_EXPRESSION = "sipHash64(tenant, meeting, track, utterance)"
INACTIVE_PARTS_QUERY = """SELECT 1 FROM system.parts
    WHERE database = currentDatabase() AND table = {table:String} AND NOT active"""


class DataSubject(NamedTuple):
    """Whose data to export or erase: a meeting, a person, or a person in one meeting."""

    tenant: str
    meeting: str | None = None
    person: str | None = None


class RowFilter(NamedTuple):
    """A SQL `WHERE` condition and the values of its parameters."""

    condition: str
    parameters: Row


def create_id_hasher(store: Store, tenant: str) -> Callable[[str], str]:
    """Return a function that pseudonymizes a meeting or person ID, and keeps an empty ID empty.

    It computes an HMAC-SHA256 with a key that exists only in `store`.
    """
    key = read_hmac_key(store)

    def hash_id(identifier: str) -> str:
        if not identifier:
            return ""
        digest = hmac.digest(key, f"{tenant}/{identifier}".encode(), "sha256")
        return digest.hex()[:ID_HASH_LENGTH]

    return hash_id


def pseudonymize_subject(subject: DataSubject, hash_id: Callable[[str], str]) -> DataSubject:
    """Return `subject` with the IDs that `dataset_log` and `erasure_log` store for it."""
    meeting_hash = hash_id(subject.meeting or "")
    person_hash = hash_id(subject.person or "")
    return DataSubject(subject.tenant, meeting_hash, person_hash)


def build_row_filter(store: Store, subject: DataSubject, table: str) -> RowFilter:
    """Return the filter that selects the rows of `subject` in `table`."""
    if table == DATASET_TABLE:
        hash_id = create_id_hasher(store, subject.tenant)
        return _build_column_filter(pseudonymize_subject(subject, hash_id))
    if subject.person and table in LINE_REFERENCING_TABLES:
        return _build_line_id_filter(store, subject, table)
    return _build_column_filter(subject)


def count_rows(store: Store, table: str, row_filter: RowFilter) -> int:
    sql = f"SELECT count() AS row_count FROM {table} FINAL WHERE {row_filter.condition}"
    rows = store.run_query(sql, **row_filter.parameters)
    return int(rows[0]["row_count"])


def delete_subject_rows(
    store: Store, subject: DataSubject, tables: Sequence[str] = PERSONAL_DATA_TABLES
) -> None:
    """Delete the rows of `subject` from `tables` in order, and the files that contained them."""
    for table in tables:
        row_filter = build_row_filter(store, subject, table)
        if count_rows(store, table, row_filter) == 0:
            continue
        sql = f"ALTER TABLE {table} DELETE WHERE {row_filter.condition}"
        store.run_query(sql, **row_filter.parameters)
        _purge_inactive_parts(store, table)


def _build_column_filter(subject: DataSubject) -> RowFilter:
    """Compare the `tenant`, `meeting` and `person` columns with the IDs that `subject` has."""
    parameters = {"tenant": subject.tenant}
    if subject.meeting:
        parameters["meeting"] = subject.meeting
    if subject.person:
        parameters["person"] = subject.person
    condition = " AND ".join(f"{column} = {{{column}:String}}" for column in parameters)
    return RowFilter(condition, parameters)


def _build_line_id_filter(store: Store, subject: DataSubject, table: str) -> RowFilter:
    """Select the rows of `table` that refer to a line of `subject.person`.

    Embedded ClickHouse accepts no subquery in a deletion, so the line IDs are queried first.
    """
    subject_filter = _build_column_filter(subject)
    if subject.meeting:
        # The sink may have stored a correction just after its line was erased. To include such
        # rows, select every row of the meeting that does not refer to another person's line.
        meeting_condition = "tenant = {tenant:String} AND meeting = {meeting:String}"
        other_lines_query = f"""SELECT {LINE_ID_EXPRESSION} FROM line_log
            WHERE {meeting_condition} AND person != {{person:String}}"""
        condition = f"{meeting_condition} AND {LINE_ID_EXPRESSION} NOT IN ({other_lines_query})"
    else:
        lines_query = f"SELECT {LINE_ID_EXPRESSION} FROM line_log WHERE {subject_filter.condition}"
        condition = f"{LINE_ID_EXPRESSION} IN ({lines_query})"
    sql = f"SELECT DISTINCT {LINE_ID_EXPRESSION} AS line_id FROM {table} WHERE {condition}"
    line_ids = [row["line_id"] for row in store.run_query(sql, **subject_filter.parameters)]
    return RowFilter(f"{LINE_ID_EXPRESSION} IN {{line_ids:Array(UInt64)}}", {"line_ids": line_ids})


def _purge_inactive_parts(store: Store, table: str) -> None:
    """Remove the data parts that a deletion replaced, as they still contain the deleted rows.

    A command exits before ClickHouse's background cleanup runs. `DROP PARTITION` triggers the
    cleanup even if the partition does not exist, but skips parts that are in use, so it is retried.
    """
    for _ in range(MAX_PURGE_ATTEMPTS):
        store.run_query(f"ALTER TABLE {table} DROP PARTITION ID '0'")
        if not store.run_query(INACTIVE_PARTS_QUERY, table=table):
            return
        time.sleep(PURGE_RETRY_INTERVAL_S)

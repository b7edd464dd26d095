"""The embedded transport's persistent log, in an SQLite database that one process locks."""

import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from surtitle.schemas.events import Erasure, Event
from surtitle.schemas.topics import CATALOGUE, Record, Topic
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import ChangeNotifier
from surtitle.streams.transport import TransportError

DATABASE_FILENAME = "topics.sqlite"
OWNER_ONLY_DIRECTORY_MODE = 0o700
PAGE_SIZE = 500
RETENTION_CHECK_INTERVAL_MS = 60_000
# Long enough for a command that opens the database briefly.
LOCK_TIMEOUT_S = 2

SCHEMA_SQL = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA user_version = 1;
CREATE TABLE IF NOT EXISTS log (
    id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT, key TEXT, at_ms INTEGER, value BLOB
);
CREATE INDEX IF NOT EXISTS by_key ON log (key);
CREATE INDEX IF NOT EXISTS by_time ON log (topic, at_ms);
CREATE TABLE IF NOT EXISTS offsets (stage TEXT PRIMARY KEY, id INTEGER);
"""

# '0' is the character after '/', so the range holds exactly the keys of the meeting's tracks.
_IS_IN_MEETING_SQL = """
    (key = :key OR (key > :key || '/' AND key < :key || '0'))
    AND topic NOT IN ('settings', 'glossaries', 'people', 'profiles', 'minutes', 'rollouts', 'pins')
"""
_IS_BY_PERSON_SQL = "CAST(value AS TEXT) ->> 'person' = :person"
_LINE_ID_SQL = "CAST(value AS TEXT) ->> 'track', CAST(value AS TEXT) ->> 'utterance'"
# Not every event names its person, so the other events of that person's lines match too.
_ERASE_SQL = f"""
DELETE FROM log
WHERE {_IS_IN_MEETING_SQL}
    AND CAST(value AS TEXT) ->> 'type' != 'erasure'
    AND (
        :person IS NULL
        OR {_IS_BY_PERSON_SQL}
        OR ({_LINE_ID_SQL}) IN (
            SELECT {_LINE_ID_SQL} FROM log WHERE {_IS_IN_MEETING_SQL} AND {_IS_BY_PERSON_SQL}
        )
    )
"""


class LogEntry(NamedTuple):
    """A stored event. IDs increase across all topics."""

    id: int
    topic: Topic
    event: Event


class EventLog:
    """The stored events of all topics, and the committed offsets of the stages that read them."""

    def __init__(self, data_directory: Path | None) -> None:
        """If `data_directory` is None, the database is in memory."""
        path: Path | str = ":memory:"
        try:
            if data_directory is not None:
                data_directory.mkdir(mode=OWNER_ONLY_DIRECTORY_MODE, parents=True, exist_ok=True)
                path = data_directory / DATABASE_FILENAME
            self._connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT_S, isolation_level=None)
            self._connection.executescript(SCHEMA_SQL)
        except (sqlite3.Error, OSError) as error:
            raise TransportError(
                f"cannot use the data directory {data_directory}: {error}. "
                "Each server needs its own; choose one with --data-dir"
            ) from None
        self._retention_checked_at_ms = 0
        self._appends = ChangeNotifier()

    def append_event(self, topic: Topic, key: str, event: Event | None) -> None:
        """Store `event`. On a compacted topic it replaces the key's event, and None deletes it."""
        now_ms = get_time_ms()
        self._connection.execute("BEGIN")
        with self._connection:
            if topic.is_compacted:
                # The unary plus makes SQLite use the key index instead of the topic index.
                delete_sql = "DELETE FROM log WHERE key = ? AND +topic = ?"
                self._connection.execute(delete_sql, (key, topic.name))
            if event is not None:
                row = (topic.name, key, now_ms, topic.encode(event).value)
                self._connection.execute("INSERT INTO log VALUES (NULL, ?, ?, ?, ?)", row)
        self._appends.notify_all()
        if now_ms - self._retention_checked_at_ms > RETENTION_CHECK_INTERVAL_MS:
            self._delete_expired_events(now_ms)

    def apply_erasure(self, erasure: Erasure) -> None:
        """Delete the erased events. Earlier erasures stay for readers that have not seen them."""
        self._connection.execute(_ERASE_SQL, {"key": erasure.meeting_key, "person": erasure.person})
        # The write-ahead log still holds the deleted text.
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def get_last_id(self) -> int:
        """Return the ID of the newest entry, or 0 if the log is empty."""
        (last_id,) = self._connection.execute("SELECT coalesce(max(id), 0) FROM log").fetchone()
        return int(last_id)

    async def wait_for_entry_after(self, entry_id: int) -> None:
        await self._appends.wait_until(lambda: self.get_last_id() > entry_id)

    def read_pages(
        self,
        topics: Sequence[Topic],
        after_id: int,
        last_id: int,
        *,
        key: str | None = None,
        since_ms: int = 0,
    ) -> Iterator[list[LogEntry]]:
        """Yield the entries with `after_id < id <= last_id` in order, `PAGE_SIZE` at a time."""
        topics_by_name = {topic.name: topic for topic in topics}
        query = _build_page_query(topics, has_key=key is not None)
        parameters = {"key": key, "since_ms": since_ms, "after_id": after_id, "last_id": last_id}
        while rows := self._connection.execute(query, parameters).fetchall():
            page = []
            for entry_id, topic_name, value in rows:
                topic = topics_by_name[topic_name]
                event = topic.decode(Record(key=None, value=value, headers=[]))
                page.append(LogEntry(entry_id, topic, event))
            parameters["after_id"] = page[-1].id
            yield page

    def get_committed_offset(self, stage_name: str) -> int:
        """Return the first ID that the stage has not committed."""
        cursor = self._connection.execute("SELECT id FROM offsets WHERE stage = ?", (stage_name,))
        row = cursor.fetchone()
        return 0 if row is None else int(row[0])

    def commit_offset(self, stage_name: str, offset: int) -> None:
        self._connection.execute("REPLACE INTO offsets VALUES (?, ?)", (stage_name, offset))

    def close(self) -> None:
        self._connection.close()

    def _delete_expired_events(self, now_ms: int) -> None:
        self._retention_checked_at_ms = now_ms
        cutoffs = [
            (topic.name, now_ms - topic.retention_ms)
            for topic in CATALOGUE
            if topic.retention_ms is not None
        ]
        self._connection.executemany("DELETE FROM log WHERE topic = ? AND at_ms < ?", cutoffs)


def _build_page_query(topics: Sequence[Topic], *, has_key: bool) -> str:
    """Return the SQL for `read_pages`. It filters by `:key` only if `has_key` is set."""
    topic_names = ", ".join(f"'{topic.name}'" for topic in topics)
    # The unary plus disables the topic index, whose rows SQLite would have to sort by ID.
    topic_column = "+topic" if has_key or len(topics) > 1 else "topic"
    key_condition = "AND key = :key" if has_key else ""
    return f"""
        SELECT id, topic, value FROM log
        WHERE {topic_column} IN ({topic_names}) {key_condition}
            AND at_ms >= :since_ms AND id > :after_id AND id <= :last_id
        ORDER BY id LIMIT {PAGE_SIZE}
    """

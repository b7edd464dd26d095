"""The store: an embedded or remote ClickHouse database, and its schema migrations."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import msgspec
import structlog

from surtitle.errors import StoreError
from surtitle.flywheel.tables import EXPIRING_TABLES, META_TABLE
from surtitle.streams.concurrency import run_in_daemon_thread

MIGRATION_PATHS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
CONNECT_TIMEOUT_S = 5
ROW_FORMAT = "JSONEachRow"
SESSION_SETTINGS = {
    "output_format_json_quote_64bit_integers": 0,
    "do_not_merge_across_partitions_select_final": 1,
    # A deletion returns only when it is complete on all replicas.
    "mutations_sync": 2,
}

# The names of the entries in the `meta` table.
SCHEMA_VERSION_ENTRY = "version"
HMAC_KEY_ENTRY = "key"
RETENTION_ENTRY = "retention_days"

CREATE_META_TABLE_STATEMENT = """CREATE TABLE IF NOT EXISTS meta
    (name String, value String, at DateTime64(6) DEFAULT now64(6))
    ENGINE = MergeTree ORDER BY name SETTINGS fsync_after_insert = 1"""
LATEST_META_VALUES_QUERY = "SELECT name, argMax(value, at) AS value FROM meta GROUP BY name"
EARLIEST_META_VALUE_QUERY = """SELECT argMin(value, (at, value)) AS earliest_value FROM meta
    WHERE name = {name:String}"""

type Row = dict[str, Any]

logger = structlog.get_logger()


class Store(Protocol):
    """Access to the ClickHouse database. All methods block, and raise `StoreError` on failure."""

    def run_query(self, sql: str, **parameters: Any) -> list[Row]:
        """Run `sql`. Pass values as `parameters`, such as `{tenant:String}`, never inside `sql`."""

    def insert_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert `rows` into `table`, ignoring keys that are not columns."""


class ClickHouseStore:
    """A `Store` on a direct connection. Opening it applies the pending migrations."""

    def __init__(self, location: Path | str, retention_days: int | None) -> None:
        """Open the embedded database in a directory, or connect to a server's URL.

        If `retention_days` is None, the tables keep their current TTL.
        """
        import clickhouse_connect

        connection_options: dict[str, Any]
        if isinstance(location, str):
            connection_options = {
                "dsn": location,
                "autogenerate_session_id": False,
                "connect_timeout": CONNECT_TIMEOUT_S,
            }
        else:
            connection_options = {"interface": "chdb", "path": str(location)}
        with _translate_errors():
            self._client = clickhouse_connect.get_client(
                **connection_options, settings=SESSION_SETTINGS
            )
        try:
            self._initialize_schema(retention_days)
        except StoreError:
            self.close()
            raise

    def run_query(self, sql: str, **parameters: Any) -> list[Row]:
        with _translate_errors():
            if not sql.lstrip().startswith(("SELECT", "WITH")):
                self._client.command(sql, parameters)
                return []
            json_lines = self._client.raw_query(sql, parameters, fmt=ROW_FORMAT)
        return msgspec.json.Decoder(dict[str, Any]).decode_lines(json_lines)

    def insert_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        json_lines = msgspec.json.Encoder().encode_lines(rows)
        with _translate_errors():
            self._client.raw_insert(table, insert_block=json_lines, fmt=ROW_FORMAT)

    def close(self) -> None:
        self._client.close()

    def _initialize_schema(self, retention_days: int | None) -> None:
        """Apply the migrations, create the HMAC key and set the TTL.

        Every statement is idempotent, so a crash or a concurrent process is safe.
        """
        self.run_query(CREATE_META_TABLE_STATEMENT)
        metadata = {row["name"]: row["value"] for row in self.run_query(LATEST_META_VALUES_QUERY)}
        self._apply_migrations(int(metadata.get(SCHEMA_VERSION_ENTRY, 0)))
        if HMAC_KEY_ENTRY not in metadata:
            self._write_meta_entry(HMAC_KEY_ENTRY, secrets.token_hex())
        if retention_days and metadata.get(RETENTION_ENTRY) != str(retention_days):
            self._set_retention(retention_days)

    def _apply_migrations(self, schema_version: int) -> None:
        if schema_version > len(MIGRATION_PATHS):
            raise StoreError(
                f"the store has schema version {schema_version}, but this Surtitle supports at "
                f"most {len(MIGRATION_PATHS)}: upgrade Surtitle"
            )
        pending_paths = MIGRATION_PATHS[schema_version:]
        for version, path in enumerate(pending_paths, start=schema_version + 1):
            for statement in path.read_text("utf-8").split(";\n"):
                if statement.strip():
                    self.run_query(statement)
            self._write_meta_entry(SCHEMA_VERSION_ENTRY, str(version))

    def _set_retention(self, retention_days: int) -> None:
        for table in EXPIRING_TABLES:
            self.run_query(f"ALTER TABLE {table} MODIFY TTL at + INTERVAL {retention_days:d} DAY")
        self._write_meta_entry(RETENTION_ENTRY, str(retention_days))

    def _write_meta_entry(self, name: str, value: str) -> None:
        self.insert_rows(META_TABLE, [{"name": name, "value": value}])


def read_hmac_key(store: Store) -> bytes:
    """Return the store's HMAC key. If several processes created one, the earliest is the key."""
    rows = store.run_query(EARLIEST_META_VALUE_QUERY, name=HMAC_KEY_ENTRY)
    return str(rows[0]["earliest_value"]).encode()


async def open_store(store: Store) -> None:
    """Make a lazily opened `store` connect, so that it is shared and its retention applies.

    A failure is only logged, because captions do not depend on the store.
    """
    try:
        await run_in_daemon_thread(lambda: store.run_query("SELECT 1"))
    except StoreError as error:
        logger.warning("store is unavailable at startup", reason=str(error))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert driver and network errors to `StoreError`."""
    from clickhouse_connect.driver.exceptions import Error

    try:
        yield
    except (Error, OSError) as error:
        # Report only the name: ClickHouse messages quote row data, and a URL may hold a password.
        error_name = getattr(error, "name", None) or type(error).__name__
        message = f"ClickHouse cannot be used ({error_name}): run `surtitle doctor`"
        raise StoreError(message) from error

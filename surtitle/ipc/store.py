"""Access to the ClickHouse store from any process on the machine."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from functools import partial
from typing import Any, Self

import filelock

from surtitle.errors import StoreError
from surtitle.flywheel.clickhouse import ClickHouseStore, Row
from surtitle.ipc.rpc import RpcHandler, RpcUnavailableError, call_method, serve_methods
from surtitle.settings import Settings
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.scheduler import lower_thread_priority

DATABASE_DIRECTORY_NAME = "clickhouse"
LOCK_FILENAME = "clickhouse.lock"
SOCKET_FILENAME = "clickhouse.sock"
DATA_DIRECTORY_MODE = 0o700
LOCK_TIMEOUT_S = 10
LOCK_RETRY_INTERVAL_S = 0.1


class StoreMethod(StrEnum):
    """The store's RPC method names."""

    QUERY = "query"
    INSERT = "insert"


class SharedStore:
    """The store at `clickhouse_url`, or else the embedded one in `data_dir`.

    Only the process that holds the file lock can open the embedded store. A sink keeps it open and
    serves other processes over a socket. Without a sink, a command opens it for each call, or for
    the duration of a `with` block, so that a server can start at any other time.
    """

    def __init__(self, settings: Settings, *, may_open_embedded: bool = True) -> None:
        """If `may_open_embedded` is false, the embedded store is reached only through a sink."""
        self._url = settings.clickhouse_url
        self._data_directory = settings.data_dir
        self._retention_days = settings.retention_days
        self._may_open_embedded = may_open_embedded
        self._socket_path = settings.data_dir / SOCKET_FILENAME
        self._lock = filelock.FileLock(
            settings.data_dir / LOCK_FILENAME, timeout=0, thread_local=False
        )
        self._database: ClickHouseStore | None = None
        self._is_in_with_block = False
        self._is_serving = False
        self._on_embedded_open: Callable[[], object] | None = None
        # ClickHouse's worker threads inherit the niceness of the thread that starts them.
        self._executor = ThreadPoolExecutor(
            max_workers=1, thread_name_prefix="store", initializer=lower_thread_priority
        )

    def __enter__(self) -> Self:
        self._is_in_with_block = True
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._is_in_with_block = False
        self._executor.submit(self._close_database).result()

    def run_query(self, sql: str, **parameters: Any) -> list[Row]:
        return list(self._call_method(StoreMethod.QUERY, sql, parameters))

    def insert_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self._call_method(StoreMethod.INSERT, table, rows)

    @asynccontextmanager
    async def serve_other_processes(self) -> AsyncIterator[None]:
        """Keep the store open after its first use in the block, and share an embedded one."""
        opened = asyncio.Event()
        loop = asyncio.get_running_loop()
        self._on_embedded_open = partial(loop.call_soon_threadsafe, opened.set)
        self._is_serving = True
        try:
            async with run_in_background(self._serve_after_open(opened)):
                yield
        finally:
            self._is_serving = False
            self._on_embedded_open = None
            await asyncio.wrap_future(self._executor.submit(self._close_database))

    async def _serve_after_open(self, opened: asyncio.Event) -> None:
        """Serve calls until cancelled. Only the holder of the lock may create the socket."""
        handlers: dict[str, RpcHandler] = {
            method: partial(asyncio.to_thread, self._call_method, method) for method in StoreMethod
        }
        await opened.wait()
        async with serve_methods(self._socket_path, handlers):
            await asyncio.Future()

    def _call_method(self, method: StoreMethod, *arguments: Any) -> Any:
        """Run `method` in the process that serves the store, or else in this one.

        While another process holds the lock without serving, retry both: it will either release
        the lock or create the socket, and no single blocking call can wait for the first of those.
        """
        deadline_s = time.monotonic() + LOCK_TIMEOUT_S
        while True:
            if not self._database and not self._url:
                with suppress(RpcUnavailableError):
                    return call_method(self._socket_path, method, *arguments)
                if not self._may_open_embedded:
                    raise StoreError(
                        "no sink runs on this machine: start one, or set clickhouse_url"
                    )
            with suppress(filelock.Timeout):
                return self._executor.submit(self._run_locally, method, *arguments).result()
            if time.monotonic() > deadline_s:
                raise StoreError(f"another process has the store in {self._data_directory} open")
            time.sleep(LOCK_RETRY_INTERVAL_S)

    def _run_locally(self, method: StoreMethod, *arguments: Any) -> list[Row] | None:
        """Run `method` on this process's connection. Called only on the executor's thread."""
        try:
            if not self._database:
                self._database = self._open_database()
            match method:
                case StoreMethod.QUERY:
                    sql, parameters = arguments
                    return self._database.run_query(sql, **parameters)
                case StoreMethod.INSERT:
                    table, rows = arguments
                    self._database.insert_rows(table, rows)
                    return None
        except filelock.Timeout:
            # It is an OSError, but the caller retries it.
            raise
        except OSError as error:
            raise StoreError(
                f"cannot use data_dir {self._data_directory}: {error.strerror}"
            ) from None
        finally:
            should_stay_open = self._is_serving or self._is_in_with_block or bool(self._url)
            if not self._database or not should_stay_open:
                self._close_database()

    def _open_database(self) -> ClickHouseStore:
        """Open the store. Raises `filelock.Timeout` if another process has the embedded one."""
        # Only a sink applies its retention: a command may run with different settings.
        retention_days = self._retention_days if self._is_serving else None
        if self._url:
            return ClickHouseStore(self._url, retention_days)
        self._data_directory.mkdir(mode=DATA_DIRECTORY_MODE, parents=True, exist_ok=True)
        self._lock.acquire()
        database_directory = self._data_directory.resolve() / DATABASE_DIRECTORY_NAME
        database = ClickHouseStore(database_directory, retention_days)
        if self._on_embedded_open:
            self._on_embedded_open()
        return database

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
        self._lock.release(force=True)

"""JSON remote procedure calls over a Unix socket.

A connection carries one call. The client writes the request and shuts down its sending side, and
the server writes the response and closes the connection. The socket's file mode is the only
access control.
"""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import structlog

from surtitle.errors import StoreError, SurtitleError

SOCKET_MODE = 0o600
# `sun_path` holds 108 bytes on Linux and 104 on macOS, including the terminating NUL.
MAX_SOCKET_PATH_BYTES = 103
# Not TMPDIR, whose path may itself be too long.
SYMLINK_PARENT_DIRECTORY = "/tmp"
CALL_TIMEOUT_S = 600
SHUTDOWN_TIMEOUT_S = 1

type RpcHandler = Callable[..., Awaitable[object]]

logger = structlog.get_logger()


class RpcUnavailableError(Exception):
    """No process responded on the socket."""


class _Request(msgspec.Struct):
    """A method name and its positional arguments."""

    method: str
    arguments: list[Any]


class _Response(msgspec.Struct):
    """A handler's result, or the message of its `SurtitleError`."""

    result: Any = None
    error: str | None = None


def call_method(socket_path: Path, method: str, *arguments: object) -> Any:
    """Call `method` in the process that listens on `socket_path`, and return its result.

    Raises `StoreError` with the message of a `SurtitleError` that the handler raised, and
    `RpcUnavailableError` if there is no response.
    """
    request = msgspec.json.encode(_Request(method, list(arguments)))
    try:
        response = msgspec.json.decode(_exchange_bytes(socket_path, request), type=_Response)
    except (OSError, msgspec.DecodeError) as error:
        raise RpcUnavailableError(f"no response to {method} on {socket_path}") from error
    if response.error is not None:
        raise StoreError(response.error)
    return response.result


@asynccontextmanager
async def serve_methods(
    socket_path: Path, handlers: Mapping[str, RpcHandler]
) -> AsyncIterator[None]:
    """Dispatch calls on `socket_path` to `handlers`, by method name, while the block runs.

    The caller must hold the exclusive lock of the resource that it shares. A file that already
    exists at `socket_path` is therefore stale, left by a killed process, and is replaced.
    """
    call_tasks: set[asyncio.Task[None]] = set()

    def accept_call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_handle_call(handlers, reader, writer))
        call_tasks.add(task)
        task.add_done_callback(call_tasks.discard)

    try:
        listener = _bind_socket(socket_path)
    except OSError as error:
        raise SurtitleError(
            f"cannot create the socket {socket_path}: {error.strerror}; "
            "set data_dir to a directory on a local file system"
        ) from None
    server = await asyncio.start_unix_server(accept_call, sock=listener)
    try:
        yield
    finally:
        socket_path.unlink(missing_ok=True)
        server.close()
        if call_tasks:
            await asyncio.wait(call_tasks, timeout=SHUTDOWN_TIMEOUT_S)
        for task in call_tasks:
            task.cancel()


async def _handle_call(
    handlers: Mapping[str, RpcHandler], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer):
        try:
            request = msgspec.json.decode(await reader.read(), type=_Request)
            response = await _dispatch_request(handlers, request)
            writer.write(msgspec.json.encode(response))
            await writer.drain()
        except ConnectionError, msgspec.DecodeError:
            logger.debug("an RPC client disconnected before its call completed")
        except Exception:
            logger.exception("an RPC handler failed")


async def _dispatch_request(handlers: Mapping[str, RpcHandler], request: _Request) -> _Response:
    if request.method not in handlers:
        return _Response(error=f"unknown RPC method {request.method!r}")
    try:
        result = await handlers[request.method](*request.arguments)
    except SurtitleError as error:
        return _Response(error=str(error))
    return _Response(result=result)


def _exchange_bytes(socket_path: Path, request: bytes) -> bytes:
    """Send `request` on a new connection, and read the response until the server closes it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(CALL_TIMEOUT_S)
        with _shorten_path(socket_path) as address:
            connection.connect(address)
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as response_stream:
            return response_stream.read()


def _bind_socket(socket_path: Path) -> socket.socket:
    """Bind a socket and restrict its mode. It refuses connections until the caller listens."""
    socket_path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with _shorten_path(socket_path) as address:
            listener.bind(address)
        socket_path.chmod(SOCKET_MODE)
    except OSError:
        listener.close()
        raise
    return listener


@contextmanager
def _shorten_path(socket_path: Path) -> Iterator[str]:
    """Yield a path to `socket_path` that fits in `sun_path`, through a symlink if necessary."""
    if len(os.fsencode(socket_path)) <= MAX_SOCKET_PATH_BYTES:
        yield str(socket_path)
        return
    with tempfile.TemporaryDirectory(dir=SYMLINK_PARENT_DIRECTORY) as private_directory:
        symlink = Path(private_directory, "data")
        symlink.symlink_to(socket_path.parent.absolute())
        yield str(symlink / socket_path.name)

"""Remote procedure calls over a Unix socket."""

import asyncio
import socket
import stat

import pytest

from surtitle.errors import StoreError, SurtitleError
from surtitle.ipc.rpc import RpcUnavailableError, call_method, serve_methods

SUN_PATH_BYTES = 108
LARGE_PAYLOAD_BYTES = 4 * 2**20


async def echo_arguments(*arguments):
    return arguments


async def raise_store_error():
    raise StoreError("the table is missing")


async def raise_unexpected_error():
    raise KeyError("unexpected")


HANDLERS = {
    "echo": echo_arguments,
    "store_error": raise_store_error,
    "unexpected_error": raise_unexpected_error,
}


async def call_from_thread(socket_path, method, *arguments):
    return await asyncio.to_thread(call_method, socket_path, method, *arguments)


def create_stale_socket(socket_path, monkeypatch):
    """Leave a socket file without a listener, as a killed server does."""
    monkeypatch.chdir(socket_path.parent)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path.name)


@pytest.fixture(params=["short", "d" * SUN_PATH_BYTES], ids=["short_path", "long_path"])
def socket_path(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rpc") / request.param
    directory.mkdir()
    return directory / "test.sock"


async def test_call_returns_handler_result(socket_path):
    async with serve_methods(socket_path, HANDLERS):
        assert await call_from_thread(socket_path, "echo", "é", {"a": 1}) == ["é", {"a": 1}]


async def test_call_transfers_payload_larger_than_socket_buffer(socket_path):
    payload = "x" * LARGE_PAYLOAD_BYTES
    async with serve_methods(socket_path, HANDLERS):
        assert await call_from_thread(socket_path, "echo", payload) == [payload]


async def test_call_raises_user_error_of_handler(socket_path):
    async with serve_methods(socket_path, HANDLERS):
        with pytest.raises(StoreError, match="the table is missing"):
            await call_from_thread(socket_path, "store_error")


async def test_call_of_unknown_method_names_method(socket_path):
    async with serve_methods(socket_path, HANDLERS):
        with pytest.raises(StoreError, match="unknown RPC method 'drop'"):
            await call_from_thread(socket_path, "drop")


async def test_server_continues_after_unexpected_handler_error(socket_path):
    async with serve_methods(socket_path, HANDLERS):
        with pytest.raises(RpcUnavailableError):
            await call_from_thread(socket_path, "unexpected_error")
        assert await call_from_thread(socket_path, "echo", 1) == [1]


async def test_socket_is_accessible_only_to_owner(socket_path):
    async with serve_methods(socket_path, HANDLERS):
        assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600


async def test_server_removes_socket_on_exit(socket_path):
    async with serve_methods(socket_path, HANDLERS):
        assert socket_path.is_socket()
    assert not socket_path.exists()


async def test_server_replaces_stale_socket(socket_path, monkeypatch):
    create_stale_socket(socket_path, monkeypatch)
    async with serve_methods(socket_path, HANDLERS):
        assert await call_from_thread(socket_path, "echo", 1) == [1]


async def test_server_in_missing_directory_raises_user_error(tmp_path):
    with pytest.raises(SurtitleError, match="cannot create the socket"):
        async with serve_methods(tmp_path / "missing" / "test.sock", HANDLERS):
            pass


def test_call_without_socket_is_unavailable(socket_path):
    with pytest.raises(RpcUnavailableError):
        call_method(socket_path, "echo")


def test_call_on_stale_socket_is_unavailable(socket_path, monkeypatch):
    create_stale_socket(socket_path, monkeypatch)
    with pytest.raises(RpcUnavailableError):
        call_method(socket_path, "echo")

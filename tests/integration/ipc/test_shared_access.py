"""Commands reach the embedded store and topics, whether or not a server has them open."""

import asyncio
import socket
from contextlib import asynccontextmanager, chdir

import pytest

from surtitle.errors import StoreError
from surtitle.flywheel.topic_client import EventWrite, TombstoneWrite
from surtitle.ipc import store as ipc_store
from surtitle.ipc import topics as ipc_topics
from surtitle.ipc.store import SharedStore
from surtitle.ipc.topics import SharedTopics, serve_topics
from surtitle.schemas.rollouts import Rollout
from surtitle.schemas.topics import ROLLOUTS
from surtitle.settings import Settings
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.replay import read_table
from tests.support.waiting import wait_until

SUN_PATH_BYTES = 108
ROLLOUT = Rollout(task="en>de")


@pytest.fixture
def settings(tmp_path):
    """Settings whose data_dir is too long for `sun_path`, and has a killed server's sockets."""
    data_directory = tmp_path / ("d" * SUN_PATH_BYTES)
    data_directory.mkdir()
    with chdir(data_directory):
        for filename in (ipc_store.SOCKET_FILENAME, ipc_topics.SOCKET_FILENAME):
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(filename)
    return Settings(data_dir=data_directory)


@asynccontextmanager
async def open_served_transport(settings):
    transport = EmbeddedTransport(settings.data_dir)
    try:
        async with serve_topics(transport, settings.data_dir):
            yield transport
    finally:
        await transport.close()


def test_topics_without_server_are_opened_directly(settings):
    topics = SharedTopics(settings)
    topics.write_records([EventWrite(ROLLOUTS, ROLLOUT)])
    assert topics.read_latest(ROLLOUTS) == {ROLLOUT.key: ROLLOUT}


async def test_topics_are_read_through_server(settings):
    async with open_served_transport(settings) as transport:
        await transport.send(ROLLOUTS, ROLLOUT)
        rollouts = await asyncio.to_thread(SharedTopics(settings).read_latest, ROLLOUTS)
    assert rollouts == {ROLLOUT.key: ROLLOUT}


async def test_records_are_written_through_server(settings):
    deleted_rollout = Rollout(task="en>fr")
    records = [
        EventWrite(ROLLOUTS, ROLLOUT),
        EventWrite(ROLLOUTS, deleted_rollout),
        TombstoneWrite(ROLLOUTS, deleted_rollout.key),
    ]
    async with open_served_transport(settings) as transport:
        await asyncio.to_thread(SharedTopics(settings).write_records, records)
        assert await read_table(transport, ROLLOUTS) == {ROLLOUT.key: ROLLOUT}


def test_store_that_may_not_open_database_requires_sink(settings):
    store = SharedStore(settings, may_open_embedded=False)
    with pytest.raises(StoreError, match="no sink runs on this machine"):
        store.run_query("SELECT 1")


async def test_store_is_queried_through_serving_process(settings):
    serving_store = SharedStore(settings)
    remote_store = SharedStore(settings, may_open_embedded=False)

    async def query_remote_store():
        try:
            return await asyncio.to_thread(remote_store.run_query, "SELECT 1 AS value")
        except StoreError:
            return None

    async with serving_store.serve_other_processes():
        await asyncio.to_thread(serving_store.run_query, "SELECT 1")
        assert await wait_until(query_remote_store) == [{"value": 1}]

"""Tests of topic creation, retention, and the replacement of clients that lose the cluster."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest
from msgspec import structs

from infra.kafka import find_free_port
from surtitle.schemas.events import Audio, Status
from surtitle.schemas.topics import AUDIO, CATALOGUE, STATUS
from surtitle.streams.kafka import producer, reader
from surtitle.streams.kafka.admin import KafkaAdmin
from surtitle.streams.kafka.config import KafkaConfig
from surtitle.streams.kafka.transport import KafkaTransport
from surtitle.streams.offsets import TopicPartition
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import TransportError
from tests.support.identifiers import make_unique_suffix

FIRST_STATUS = Status(meeting="m", kind="gap", message="first")
SECOND_STATUS = Status(meeting="m", kind="gap", message="second")
# 40 ms of 16 kHz mono s16le.
FRAME_BYTES = 1280
SPEECH_MARKER = b"the first words!"
SPEECH_DATA = SPEECH_MARKER * (FRAME_BYTES // len(SPEECH_MARKER))
SILENT_FRAME = Audio(meeting="m", track="t", epoch_ms=0, offset=0, data=bytes(FRAME_BYTES))
SPEECH_FRAME = structs.replace(SILENT_FRAME, data=SPEECH_DATA)
CONCURRENT_CLIENT_COUNT = 3


def make_isolated_config(kafka_broker, **settings):
    return KafkaConfig(kafka_broker.address, prefix=f"{make_unique_suffix()}.", **settings)


async def store_statuses(config):
    transport = await KafkaTransport.connect(config, create_topics=True)
    await transport.send(STATUS, FIRST_STATUS)
    await transport.send(STATUS, SECOND_STATUS)
    await transport.close()


@pytest.fixture(scope="module")
def config(kafka_broker):
    """Single-partition topics, with two events on `status`."""
    isolated_config = make_isolated_config(kafka_broker, partitions=1)
    asyncio.run(store_statuses(isolated_config))
    return isolated_config


@pytest.fixture
def unreachable_config(config):
    """A client with this configuration behaves as one that has lost the cluster."""
    return replace(config, address=f"127.0.0.1:{find_free_port()}")


@pytest.fixture
def status_partition(config):
    return TopicPartition(config.get_topic_name(STATUS), 0)


async def test_concurrent_topic_creation_gives_every_process_all_topics(kafka_broker):
    new_config = make_isolated_config(kafka_broker, partitions=4)

    async def connect_and_list_topics():
        transport = await KafkaTransport.connect(new_config, create_topics=True)
        topics = set(transport.admin.fetch_partition_counts())
        await transport.send(STATUS, FIRST_STATUS)
        await transport.close()
        return topics

    connections = [connect_and_list_topics() for _ in range(CONCURRENT_CLIENT_COUNT)]
    topic_sets = await asyncio.gather(*connections)
    assert topic_sets == [set(CATALOGUE)] * CONCURRENT_CLIENT_COUNT


async def test_producer_is_replaced_after_delivery_timeout(config, unreachable_config, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(producer.PRODUCER_PROPERTIES, "message.timeout.ms", 50)
        transport = KafkaTransport(KafkaAdmin(unreachable_config), {AUDIO: 1})
    transport.config = config
    transport.admin = KafkaAdmin(config)
    with pytest.raises(TransportError, match="timed out"):
        await transport.send(AUDIO, SILENT_FRAME)
    await transport.send(AUDIO, SPEECH_FRAME)
    await transport.close()
    assert [frame async for frame in replay_events(transport, [AUDIO])] == [SPEECH_FRAME]


def test_reader_resumes_at_its_offset_with_a_new_consumer(
    config, unreachable_config, status_partition, monkeypatch
):
    monkeypatch.setattr(reader, "CONNECTION_CHECK_INTERVAL_S", 0)
    monkeypatch.setattr(reader, "REQUEST_TIMEOUT_S", 1)
    first_configs = iter([unreachable_config])

    def create_next_consumer():
        return reader.create_consumer(next(first_configs, config))

    values = []
    with closing(reader.PartitionReader(create_next_consumer)) as partition_reader:
        partition_reader.assign_partitions({status_partition: 1})
        while not values:
            messages = partition_reader.poll_messages()
            values = [message.value() for message in messages if message.error() is None]
    assert values == [STATUS.encode(SECOND_STATUS).value]


def test_admin_client_is_replaced_after_unanswered_request(
    config, unreachable_config, status_partition
):
    admin = KafkaAdmin(unreachable_config)
    admin.config = config
    assert admin.fetch_end_offsets([status_partition]) == {}
    assert admin.fetch_end_offsets([status_partition]) == {status_partition: 2}


async def test_audio_is_deleted_from_broker_disk_under_steady_traffic(kafka_broker):
    new_config = make_isolated_config(kafka_broker, partitions=4, audio_retention_ms=5000)
    transport = await KafkaTransport.connect(new_config, create_topics=True)
    segment_pattern = f"data/{new_config.get_topic_name(AUDIO)}-*/*.log*"

    def is_speech_on_disk():
        segment_paths = kafka_broker.directory.glob(segment_pattern)
        try:
            return any(SPEECH_FRAME.data in path.read_bytes() for path in segment_paths)
        except FileNotFoundError:
            # The broker renames a segment before it deletes it.
            return True

    await transport.send(AUDIO, SPEECH_FRAME)
    assert is_speech_on_disk()
    # Only the test's timeout ends the loop if the segment is never deleted.
    while is_speech_on_disk():
        await transport.send(AUDIO, SILENT_FRAME)
        await asyncio.sleep(0.1)
    await transport.close()

"""The transport on Apache Kafka."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import confluent_kafka
from aiokafka.partitioner import DefaultPartitioner
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError

from surtitle.errors import InvalidEventError
from surtitle.schemas.events import DeadLetter, Event
from surtitle.schemas.topics import Record, Topic
from surtitle.streams.kafka.admin import KafkaAdmin
from surtitle.streams.kafka.config import REQUEST_TIMEOUT_S, KafkaConfig
from surtitle.streams.kafka.producer import Producer
from surtitle.streams.kafka.reader import PartitionReader, create_consumer, get_message_partition
from surtitle.streams.offsets import Offsets, TopicPartition
from surtitle.streams.transport import (
    EndOfBacklog,
    MalformedRecord,
    StreamItem,
    Tombstone,
    TopicAccessError,
)

if TYPE_CHECKING:
    from surtitle.streams.runner import StageRunner


class KafkaTransport:
    """Writes and follows topics with librdkafka, and consumes them with Faust."""

    def __init__(self, admin: KafkaAdmin, partition_counts: dict[Topic, int]) -> None:
        self.admin = admin
        self.config = admin.config
        self._partition_counts = partition_counts
        self._producer = Producer(self.config)

    @classmethod
    async def connect(cls, config: KafkaConfig, *, create_topics: bool = False) -> Self:
        """Connect to the cluster. Raises `TransportError` if it is unreachable."""
        admin = KafkaAdmin(config)
        if create_topics:
            await asyncio.to_thread(admin.create_topics)
        partition_counts = await asyncio.to_thread(admin.fetch_partition_counts)
        return cls(admin, partition_counts)

    def send(self, topic: Topic, event: Event) -> asyncio.Future[None]:
        return self._send_record(topic, topic.encode(event))

    def delete(self, topic: Topic, key: str) -> asyncio.Future[None]:
        return self._send_record(topic, Record(key.encode(), value=None, headers=[]))

    async def follow(
        self, topics: Sequence[Topic], *, key: str | None = None, since_ms: int | None = 0
    ) -> AsyncGenerator[StreamItem]:
        loop = asyncio.get_running_loop()
        topics_by_name = {self.config.get_topic_name(topic): topic for topic in topics}
        encoded_key = None if key is None else key.encode()
        reader = PartitionReader(partial(create_consumer, self.config))
        reader_thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="reader")
        try:
            backlog_end_offsets = await loop.run_in_executor(
                reader_thread, self._start_reader, reader, topics, key, since_ms
            )
            if not backlog_end_offsets:
                yield EndOfBacklog()
            while True:
                messages = await loop.run_in_executor(reader_thread, reader.poll_messages)
                for message in messages:
                    partition = get_message_partition(message)
                    _check_authorization(message)
                    if message.error() is None and encoded_key in (None, message.key()):
                        yield _decode_message(topics_by_name[partition.topic], message)
                    end_offset = backlog_end_offsets.get(partition)
                    if end_offset is not None and _reaches_offset(message, end_offset):
                        del backlog_end_offsets[partition]
                        if not backlog_end_offsets:
                            yield EndOfBacklog()
        finally:
            reader_thread.submit(reader.close)
            reader_thread.shutdown(wait=False)

    async def consume(self, runner: StageRunner) -> None:
        # Clients do not import Faust or the stage runtime.
        from surtitle.streams.kafka.consumer_group import run_stage
        from surtitle.streams.supervisor import Supervisor

        await Supervisor(runner).run(partial(run_stage, self.admin, runner))

    async def close(self) -> None:
        await self._producer.close()

    def _send_record(self, topic: Topic, record: Record) -> asyncio.Future[None]:
        self._require_topic(topic)
        if self._producer.has_timed_out:
            # After a broker restart, librdkafka can keep a stale leader or lose its broker list.
            self._producer.abort()
            self._producer = Producer(self.config)
        return self._producer.send_record(topic, record)

    def _require_topic(self, topic: Topic) -> None:
        """Raise `TopicAccessError` unless `topic` exists. It may be newer than the connection."""
        if topic not in self._partition_counts:
            self._partition_counts = self.admin.fetch_partition_counts()
        if topic not in self._partition_counts:
            raise TopicAccessError(
                f"there is no topic {self.config.get_topic_name(topic)} at {self.config.address}: "
                "start `surtitle serve --broker` first, and check the topic prefix and the ACLs"
            )

    def _list_partitions(self, topic: Topic, key: str | None) -> list[TopicPartition]:
        """Return the partitions to read for `key`, or all partitions if `key` is None."""
        self._require_topic(topic)
        indices = list(range(self._partition_counts[topic]))
        if key is not None and not topic.is_compacted:
            select_partition = DefaultPartitioner()
            indices = [select_partition(key.encode(), all_partitions=indices, available=indices)]
        topic_name = self.config.get_topic_name(topic)
        return [TopicPartition(topic_name, index) for index in indices]

    def _start_reader(
        self,
        reader: PartitionReader,
        topics: Sequence[Topic],
        key: str | None,
        since_ms: int | None,
    ) -> dict[TopicPartition, int]:
        """Assign `reader` its partitions. Return the end offsets of those that have a backlog."""
        partitions = []
        start_timestamps = {}
        for topic in topics:
            for partition in self._list_partitions(topic, key):
                partitions.append(partition)
                if topic.is_read_from_beginning or since_ms == 0:
                    start_timestamps[partition] = OFFSET_BEGINNING
                elif since_ms is not None:
                    start_timestamps[partition] = since_ms

        end_offsets = self._fetch_offsets_for_times(reader, dict.fromkeys(partitions, OFFSET_END))
        start_offsets = dict(end_offsets)
        for partition, offset in self._fetch_offsets_for_times(reader, start_timestamps).items():
            # A negative offset means that no record is as recent as the timestamp.
            if offset >= 0:
                start_offsets[partition] = offset
        reader.assign_partitions(start_offsets)
        return {
            partition: end_offset
            for partition, end_offset in end_offsets.items()
            if start_offsets[partition] < end_offset
        }

    def _fetch_offsets_for_times(
        self, reader: PartitionReader, timestamps: Mapping[TopicPartition, int]
    ) -> Offsets:
        """Look up timestamps in milliseconds, `OFFSET_BEGINNING` or `OFFSET_END`."""
        if not timestamps:
            return {}
        request = [
            confluent_kafka.TopicPartition(*partition, timestamp)
            for partition, timestamp in timestamps.items()
        ]
        with self.admin.translate_errors():
            responses = reader.consumer.offsets_for_times(request, REQUEST_TIMEOUT_S)
        return {
            TopicPartition(response.topic, response.partition): response.offset
            for response in responses
        }


def _check_authorization(message: Any) -> None:
    error = message.error()
    if error is not None and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise TopicAccessError(f"not allowed to read {message.topic()}: check the ACLs")


def _reaches_offset(message: Any, end_offset: int) -> bool:
    """Return whether no record before `end_offset` follows `message` in its partition.

    Both checks are needed: a busy partition never signals EOF, and its last offset may be a
    transaction marker or compacted away.
    """
    error = message.error()
    if error is not None and error.code() == KafkaError._PARTITION_EOF:
        return True
    offset: int | None = message.offset()
    return offset is not None and offset + 1 >= end_offset


def _decode_message(topic: Topic, message: Any) -> StreamItem:
    """Return the event in `message`, a `Tombstone`, or a `MalformedRecord` if it is invalid."""
    if message.value() is None and topic.is_compacted:
        key = "" if message.key() is None else message.key().decode(errors="replace")
        _, timestamp_ms = message.timestamp()
        return Tombstone(topic, key, timestamp_ms)
    headers = [] if message.headers() is None else message.headers()
    try:
        return topic.decode(Record(message.key(), message.value(), headers))
    except InvalidEventError as error:
        dead_letter = DeadLetter.from_record(
            message.topic(), message.partition(), message.offset(), message.key(), str(error)
        )
        return MalformedRecord(dead_letter)

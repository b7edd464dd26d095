"""Reads manually assigned partitions, outside any consumer group."""

import time
from collections.abc import Callable
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, KafkaException

from surtitle.streams.kafka.config import REQUEST_TIMEOUT_S, KafkaConfig
from surtitle.streams.offsets import Offsets, TopicPartition

POLL_TIMEOUT_S = 0.2
MAX_BATCH_SIZE = 500
CONNECTION_CHECK_INTERVAL_S = 10
READER_PROPERTIES = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 250,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    "queued.max.messages.kbytes": 8192,
}


def create_consumer(config: KafkaConfig, group_name: str = "reader") -> Consumer:
    """Return a consumer for manual assignment. It never joins the group or commits to it."""
    group_properties = {"group.id": config.prefix + group_name}
    return Consumer(config.build_client_config() | READER_PROPERTIES | group_properties)


def get_message_partition(message: Any) -> TopicPartition:
    return TopicPartition(message.topic(), message.partition())


class PartitionReader:
    """A consumer that replaces its client after a disconnection. All its methods block."""

    def __init__(self, consumer_factory: Callable[[], Consumer]) -> None:
        self.consumer = consumer_factory()
        self._consumer_factory = consumer_factory
        self._next_offsets: dict[TopicPartition, int] = {}
        self._last_activity_s = 0.0

    def assign_partitions(self, start_offsets: Offsets) -> None:
        self._next_offsets = dict(start_offsets)
        self._last_activity_s = time.monotonic()
        assignment = [
            confluent_kafka.TopicPartition(*partition, offset)
            for partition, offset in start_offsets.items()
        ]
        self.consumer.assign(assignment)

    def poll_messages(self) -> list[Any]:
        """Wait up to `POLL_TIMEOUT_S` for one message, and return it with any buffered ones."""
        messages: list[Any] = []
        first_message = self.consumer.poll(POLL_TIMEOUT_S)
        if first_message is not None:
            buffered_messages = self.consumer.consume(MAX_BATCH_SIZE, timeout=0)
            messages = [first_message, *buffered_messages]
        for message in messages:
            if message.error() is None:
                self._next_offsets[get_message_partition(message)] = message.offset() + 1
                self._last_activity_s = time.monotonic()
        if time.monotonic() - self._last_activity_s > CONNECTION_CHECK_INTERVAL_S:
            self._reconnect_if_unreachable()
        return messages

    def close(self) -> None:
        self.consumer.close()

    def _reconnect_if_unreachable(self) -> None:
        """Probe the cluster, because a disconnection is indistinguishable from an idle topic.

        After a broker restart, librdkafka can keep a stale leader or lose its broker list.
        """
        topic_name = next(iter(self._next_offsets)).topic
        try:
            self.consumer.list_topics(topic_name, timeout=REQUEST_TIMEOUT_S)
        except KafkaException:
            self.close()
            self.consumer = self._consumer_factory()
            self.assign_partitions(self._next_offsets)
        self._last_activity_s = time.monotonic()

"""Creates the topics and looks up their offsets through Kafka's admin API."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from surtitle.schemas.topics import CATALOGUE, DAY_MS, Topic
from surtitle.streams.kafka.config import REQUEST_TIMEOUT_S, KafkaConfig
from surtitle.streams.offsets import Offsets, TopicPartition
from surtitle.streams.transport import TransportError

TOPIC_CREATION_TIMEOUT_S = 60.0
METADATA_POLL_INTERVAL_S = 0.05
MAX_SEGMENT_MS = DAY_MS


class KafkaAdmin:
    """An admin client. All its methods block."""

    def __init__(self, config: KafkaConfig) -> None:
        self.config = config
        self._last_connection_error: str | None = None
        self._client = self._create_client()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise a `KafkaException` as a `TransportError` that names the underlying cause.

        A failed connection shows only as a timeout. Its cause arrives through the error callback.
        """
        try:
            yield
        except KafkaException as error:
            self._client.poll(0)
            reason = self._last_connection_error
            if reason is None:
                reason = error.args[0].str()
            raise TransportError(f"cannot use Kafka at {self.config.address}: {reason}") from None

    def fetch_partition_counts(self) -> dict[Topic, int]:
        """Return the partition count of each topic that exists and that the ACLs allow."""
        with self.translate_errors():
            metadata_by_name = self._client.list_topics(timeout=REQUEST_TIMEOUT_S).topics
        partition_counts = {}
        for topic in CATALOGUE:
            metadata = metadata_by_name.get(self.config.get_topic_name(topic))
            if metadata is not None:
                partition_counts[topic] = len(metadata.partitions)
        return partition_counts

    def create_topics(self) -> None:
        """Create or reconfigure all topics. Other processes may be doing so concurrently."""
        partition_counts = self.fetch_partition_counts()
        deadline_s = time.monotonic() + TOPIC_CREATION_TIMEOUT_S
        with self.translate_errors():
            existing_topics = []
            for topic in CATALOGUE:
                if topic in partition_counts or not self._try_create_topic(topic):
                    existing_topics.append(topic)
            self._wait_for_topic_metadata(deadline_s)
            for topic in existing_topics:
                self._apply_required_config(topic)

    def fetch_start_offsets(self, partitions: Iterable[TopicPartition]) -> Offsets:
        """Return the first offset of each partition that responds."""
        return self._fetch_offsets(partitions, OffsetSpec.earliest())

    def fetch_end_offsets(self, partitions: Iterable[TopicPartition]) -> Offsets:
        """Return the offset after the last record of each partition that responds."""
        return self._fetch_offsets(partitions, OffsetSpec.latest())

    def _fetch_offsets(self, partitions: Iterable[TopicPartition], offset_spec: Any) -> Offsets:
        """Look up `offset_spec` in `partitions`. The result omits the lookups that fail."""
        request = {
            confluent_kafka.TopicPartition(*partition): offset_spec for partition in partitions
        }
        if not request:
            return {}
        client = self._client
        with self.translate_errors():
            responses = client.list_offsets(request, request_timeout=REQUEST_TIMEOUT_S)
        offsets = {
            TopicPartition(partition.topic, partition.partition): response.result().offset
            for partition, response in responses.items()
            if response.exception() is None
        }
        # After a broker restart, librdkafka can keep a stale leader or lose its broker list.
        # Another thread may already have replaced the client.
        if len(offsets) < len(request) and client is self._client:
            self._client = self._create_client()
        return offsets

    def _create_client(self) -> AdminClient:
        properties = self.config.build_client_config()
        properties["error_cb"] = self._record_error
        return AdminClient(properties)

    def _record_error(self, error: KafkaError) -> None:
        # "All brokers down" follows the specific error, and would replace it.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_connection_error = error.str()

    def _try_create_topic(self, topic: Topic) -> bool:
        """Create `topic`. Return False if it already exists."""
        properties = {"segment.ms": str(MAX_SEGMENT_MS)}
        if topic.retention_ms is not None:
            properties["retention.ms"] = str(topic.retention_ms)
            properties["segment.ms"] = str(min(topic.retention_ms, MAX_SEGMENT_MS))
        new_topic = NewTopic(
            self.config.get_topic_name(topic),
            self.config.partitions if topic.is_partitioned else 1,
            self.config.replication,
            config=properties | self.config.build_required_topic_config(topic),
        )
        try:
            futures_by_name = self._client.create_topics([new_topic])
            futures_by_name[new_topic.topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
            return False
        return True

    def _wait_for_topic_metadata(self, deadline_s: float) -> None:
        """Poll for all topics, because the controller responds before metadata propagates."""
        while len(self.fetch_partition_counts()) < len(CATALOGUE) and time.monotonic() < deadline_s:
            time.sleep(METADATA_POLL_INTERVAL_S)

    def _apply_required_config(self, topic: Topic) -> None:
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in self.config.build_required_topic_config(topic).items()
        ]
        topic_name = self.config.get_topic_name(topic)
        resource = ConfigResource(ResourceType.TOPIC, topic_name, incremental_configs=entries)
        futures_by_resource = self._client.incremental_alter_configs([resource])
        futures_by_resource[resource].result()

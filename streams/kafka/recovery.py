"""Determines where a stage resumes on its newly assigned partitions."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import confluent_kafka
from confluent_kafka import Consumer

from surtitle.streams.kafka.admin import KafkaAdmin
from surtitle.streams.kafka.config import REQUEST_TIMEOUT_S
from surtitle.streams.kafka.reader import create_consumer, get_message_partition
from surtitle.streams.offsets import Offsets, TopicPartition
from surtitle.streams.transport import TransportError


class RecoveryPlan(NamedTuple):
    """The state of a consumer group's partitions at the time of their assignment."""

    start_offsets: Offsets
    gap_end_offsets: Offsets
    """The end offsets of the partitions in which retention has deleted uncommitted records."""
    oldest_input_ms: int | None
    """The timestamp of the oldest uncommitted record, or None if there is none."""


def fetch_recovery_plan(
    admin: KafkaAdmin, group_name: str, partitions: Sequence[TopicPartition]
) -> RecoveryPlan:
    """Query the broker. This blocks, and raises `TransportError` if the broker is unavailable."""
    with admin.translate_errors(), closing(create_consumer(admin.config, group_name)) as consumer:
        committed_offsets = _fetch_committed_offsets(consumer, partitions)
        log_start_offsets = admin.fetch_start_offsets(partitions)
        end_offsets = admin.fetch_end_offsets(partitions)
        start_offsets = {}
        gap_end_offsets = {}
        unread_offsets = {}
        for partition in partitions:
            if partition not in log_start_offsets or partition not in end_offsets:
                raise TransportError(f"{partition} has no leader")
            start_offset = max(committed_offsets[partition], log_start_offsets[partition])
            start_offsets[partition] = start_offset
            if committed_offsets[partition] < start_offset:
                gap_end_offsets[partition] = end_offsets[partition]
            if start_offset < end_offsets[partition]:
                unread_offsets[partition] = start_offset
        oldest_input_ms = _fetch_oldest_timestamp_ms(consumer, unread_offsets)
    return RecoveryPlan(start_offsets, gap_end_offsets, oldest_input_ms)


def _fetch_committed_offsets(consumer: Consumer, partitions: Sequence[TopicPartition]) -> Offsets:
    """Return the group's committed offsets, with 0 for a partition that has none."""
    request = [confluent_kafka.TopicPartition(*partition) for partition in partitions]
    return {
        TopicPartition(response.topic, response.partition): max(response.offset, 0)
        for response in consumer.committed(request, REQUEST_TIMEOUT_S)
    }


def _fetch_oldest_timestamp_ms(consumer: Consumer, offsets: Offsets) -> int | None:
    """Return the earliest timestamp among the records at `offsets`."""
    assignment = [
        confluent_kafka.TopicPartition(*partition, offset) for partition, offset in offsets.items()
    ]
    consumer.assign(assignment)
    remaining_partitions = set(offsets)
    timestamps_ms: list[int] = []
    while remaining_partitions:
        message: Any = consumer.poll(REQUEST_TIMEOUT_S)
        if message is None:
            raise TransportError(f"the broker did not respond within {REQUEST_TIMEOUT_S:g} s")
        partition = get_message_partition(message)
        remaining_partitions.discard(partition)
        if message.error() is None:
            _, timestamp_ms = message.timestamp()
            timestamps_ms.append(timestamp_ms)
        consumer.pause([confluent_kafka.TopicPartition(*partition)])
    return min(timestamps_ms, default=None)

"""Low-watermark offset tracking for at-least-once processing.

A record's offset becomes committable after these steps, in this order:

1. The stage has received the record and does not retain it.
2. The same holds for every earlier record of its partition.
3. All output that the stage had returned by then has been delivered.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from surtitle.streams.stage import RecordHandle


class TopicPartition(NamedTuple):
    """A partition of a topic, under the topic's name on the transport."""

    topic: str
    partition: int


type Offsets = Mapping[TopicPartition, int]
type OffsetRanges = Mapping[TopicPartition, range]


class TrackedRecord(NamedTuple):
    """What the runtime keeps of a record until the stage releases it."""

    partition: TopicPartition
    offset: int
    key: bytes | None
    handle: RecordHandle


class OffsetTracker:
    """The read and committable positions of one partition assignment.

    As in Kafka, a position is the offset of the next record.
    """

    def __init__(self, start_offsets: Offsets | None = None) -> None:
        self._start_offsets = {} if start_offsets is None else dict(start_offsets)
        self._records_by_partition: dict[TopicPartition, deque[TrackedRecord]] = defaultdict(deque)
        self.read_offsets = dict(self._start_offsets)
        self.committable_offsets: dict[TopicPartition, int] = {}

    @property
    def has_retained_records(self) -> bool:
        for records in self._records_by_partition.values():
            if any(record.handle.is_retained for record in records):
                return True
        return False

    def has_read_up_to(self, end_offsets: Offsets) -> bool:
        """Return whether every record before `end_offsets` has been added."""
        return all(
            self.read_offsets.get(partition, end_offset) >= end_offset
            for partition, end_offset in end_offsets.items()
        )

    def add_record(self, record: TrackedRecord) -> None:
        """Track `record`, and advance its partition's read position past it."""
        self._records_by_partition[record.partition].append(record)
        self.read_offsets[record.partition] = record.offset + 1

    def pop_released_records(self) -> list[TrackedRecord]:
        """Remove and return each partition's records up to its first retained one."""
        released_records = []
        for records in self._records_by_partition.values():
            while records and not records[0].handle.is_retained:
                released_records.append(records.popleft())
        return released_records

    def mark_committable(self, released_records: list[TrackedRecord]) -> None:
        """Advance the committable positions past records whose output has been delivered."""
        for record in released_records:
            if record.offset >= self.committable_offsets.get(record.partition, 0):
                self.committable_offsets[record.partition] = record.offset + 1

    def get_uncommitted_ranges(self) -> OffsetRanges:
        """Return the offsets that have been read but are not committable."""
        first_offsets = self._start_offsets | self.committable_offsets
        return {
            partition: range(first_offsets.get(partition, 0), read_offset)
            for partition, read_offset in self.read_offsets.items()
        }

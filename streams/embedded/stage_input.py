"""The two sources that feed a stage's channel: an in-memory inbox and the stored log.

Both can deliver a stage's uncommitted records again after a restart, as a broker does.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from surtitle.schemas.events import Event
from surtitle.schemas.topics import Topic
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import ChangeNotifier
from surtitle.streams.embedded.event_log import EventLog
from surtitle.streams.offsets import Offsets, TopicPartition
from surtitle.streams.stage import StageSpec
from surtitle.streams.transport import InputRecord

# The log has one sequence of IDs for all topics, so it acts as a single partition.
LOG_PARTITION = TopicPartition("log", 0)
# Batches the reads of the log, which keeps them out of the latency of live subtitles.
LOG_READ_LINGER_S = 0.25

type Channel = asyncio.Queue[InputRecord]


class InputPosition(NamedTuple):
    """Where delivery resumes."""

    start_offsets: Offsets
    oldest_input_ms: int | None
    """When the oldest uncommitted record arrived, if that is known."""


class StageInput(Protocol):
    """A source of one stage's input records."""

    def rewind_to_committed(self, channel: Channel) -> InputPosition:
        """Start again from the committed offsets, and deliver to `channel` from now on."""

    async def feed_channel(self) -> None:
        """Move waiting records into the channel until cancelled."""

    async def fetch_end_offsets(self) -> Offsets:
        """Return the offset after the last record of each partition."""

    def commit_offsets(self, offsets: Offsets) -> None:
        """Record that the records before `offsets` need no redelivery."""


class _InboxEntry(NamedTuple):
    """A record that the stage has not read yet."""

    sequence_number: int
    """Orders the entries across topics."""
    received_at_ms: int
    record: InputRecord


class Inbox:
    """Keeps a stage's input in memory until it is committed. Each topic is one partition."""

    def __init__(self, topics: Sequence[Topic]) -> None:
        self._partitions = {topic: TopicPartition(topic.name, 0) for topic in topics}
        self._end_offsets = dict.fromkeys(self._partitions.values(), 0)
        self._uncommitted: dict[TopicPartition, deque[_InboxEntry]] = {
            partition: deque() for partition in self._end_offsets
        }
        self._sequence_numbers = itertools.count()
        self._channel: Channel | None = None
        self._overflow: deque[_InboxEntry] = deque()
        """The entries that wait for capacity in the channel."""
        self._blocked_senders: dict[int, asyncio.Future[None]] = {}
        """By the sequence number of the sender's entry."""
        self._changes = ChangeNotifier()

    def put_event(self, topic: Topic, event: Event) -> asyncio.Future[None] | None:
        """Queue `event`. If the channel is full, return a future that resolves on acceptance."""
        partition = self._partitions[topic]
        record = InputRecord(topic, partition, self._end_offsets[partition], event)
        entry = _InboxEntry(next(self._sequence_numbers), get_time_ms(), record)
        self._end_offsets[partition] += 1
        self._uncommitted[partition].append(entry)
        if self._channel is not None and not self._overflow and not self._channel.full():
            self._channel.put_nowait(record)
            return None
        self._overflow.append(entry)
        self._changes.notify_all()
        accepted = asyncio.get_running_loop().create_future()
        self._blocked_senders[entry.sequence_number] = accepted
        return accepted

    def rewind_to_committed(self, channel: Channel) -> InputPosition:
        entries = itertools.chain.from_iterable(self._uncommitted.values())
        self._overflow = deque(sorted(entries, key=lambda entry: entry.sequence_number))
        self._channel = channel
        start_offsets = {
            partition: end_offset - len(self._uncommitted[partition])
            for partition, end_offset in self._end_offsets.items()
        }
        oldest_input_ms = self._overflow[0].received_at_ms if self._overflow else None
        return InputPosition(start_offsets, oldest_input_ms)

    async def feed_channel(self) -> None:
        assert self._channel is not None
        while True:
            await self._changes.wait_until(lambda: bool(self._overflow))
            # The entry stays in `_overflow` until `put` returns, which preserves the event order.
            await self._channel.put(self._overflow[0].record)
            delivered_entry = self._overflow.popleft()
            self._unblock_sender(delivered_entry.sequence_number)

    async def fetch_end_offsets(self) -> Offsets:
        return dict(self._end_offsets)

    def commit_offsets(self, offsets: Offsets) -> None:
        for partition, offset in offsets.items():
            entries = self._uncommitted[partition]
            while entries and entries[0].record.offset < offset:
                entries.popleft()

    def close(self) -> None:
        """Unblock all senders, so that a stage which has stopped does not stall its producers."""
        for sequence_number in list(self._blocked_senders):
            self._unblock_sender(sequence_number)

    def _unblock_sender(self, sequence_number: int) -> None:
        accepted = self._blocked_senders.pop(sequence_number, None)
        if accepted is not None and not accepted.done():
            accepted.set_result(None)


class LogInput:
    """Reads a stage's input from the stored log, so that producers never wait for the stage."""

    def __init__(self, event_log: EventLog, spec: StageSpec) -> None:
        self._event_log = event_log
        self._spec = spec
        self._channel: Channel | None = None
        self._last_scanned_id = 0
        self._end_offset = 0
        self._read_lock = asyncio.Lock()

    def rewind_to_committed(self, channel: Channel) -> InputPosition:
        committed_offset = self._event_log.get_committed_offset(self._spec.name)
        self._channel = channel
        self._last_scanned_id = committed_offset - 1
        self._end_offset = committed_offset
        return InputPosition({LOG_PARTITION: committed_offset}, oldest_input_ms=None)

    async def feed_channel(self) -> None:
        while True:
            await self._read_new_entries()
            await self._event_log.wait_for_entry_after(self._last_scanned_id)
            await asyncio.sleep(LOG_READ_LINGER_S)

    async def fetch_end_offsets(self) -> Offsets:
        await self._read_new_entries()
        return {LOG_PARTITION: self._end_offset}

    def commit_offsets(self, offsets: Offsets) -> None:
        self._event_log.commit_offset(self._spec.name, offsets[LOG_PARTITION])

    async def _read_new_entries(self) -> None:
        """Put the entries after `_last_scanned_id` in the channel, waiting while it is full."""
        async with self._read_lock:
            channel = self._channel
            assert channel is not None
            last_id = self._event_log.get_last_id()
            topics = self._spec.input_topics
            for page in self._event_log.read_pages(topics, self._last_scanned_id, last_id):
                for entry in page:
                    record = InputRecord(entry.topic, LOG_PARTITION, entry.id, entry.event)
                    await channel.put(record)
                    self._last_scanned_id = entry.id
                    self._end_offset = entry.id + 1
                # Yields to the event loop between pages.
                await asyncio.sleep(0)
            self._last_scanned_id = max(self._last_scanned_id, last_id)

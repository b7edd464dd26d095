"""The interface that the Kafka and the embedded transport both implement."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from surtitle.errors import SurtitleError
from surtitle.schemas.events import DeadLetter, Event
from surtitle.schemas.topics import Record, Topic
from surtitle.streams.offsets import TopicPartition

if TYPE_CHECKING:
    from surtitle.streams.runner import StageRunner


class TransportError(SurtitleError):
    """The broker or the local event log cannot be used."""


class TopicAccessError(TransportError):
    """A topic is missing, or the ACLs deny access to it. Unlike an outage, it is not transient."""


class RecordTooLargeError(TransportError):
    """A record exceeds the size limit of the producer or the broker, so no retry can succeed."""


class Tombstone(NamedTuple):
    """The deletion of a key from a compacted topic."""

    topic: Topic
    key: str
    at_ms: int


class MalformedRecord(NamedTuple):
    """A record that could not be decoded."""

    dead_letter: DeadLetter


class EndOfBacklog:
    """Marks that every record which existed when the read began has been yielded."""


type StreamItem = Event | Tombstone | MalformedRecord | EndOfBacklog


class InputRecord(NamedTuple):
    """A record as a transport delivers it to the runner."""

    topic: Topic
    partition: TopicPartition
    offset: int
    payload: Record | Event
    """Encoded on Kafka. The embedded transport passes the event itself."""
    is_after_gap: bool = False


class Transport(Protocol):
    """Writes events to topics, reads them back, and runs stages on them."""

    def send(self, topic: Topic, event: Event) -> asyncio.Future[None]:
        """Queue `event`, preserving call order. The future resolves once it is stored."""

    def delete(self, topic: Topic, key: str) -> asyncio.Future[None]:
        """Queue a tombstone for `key` on a compacted topic."""

    def follow(
        self, topics: Sequence[Topic], *, key: str | None = None, since_ms: int | None = 0
    ) -> AsyncGenerator[StreamItem]:
        """Yield the records since `since_ms`, then `EndOfBacklog`, then new records.

        A `since_ms` of None means now. A compacted or stateful topic is always read from its
        beginning. Records with the same key are yielded in order.
        """

    async def consume(self, runner: StageRunner) -> None:
        """Feed and supervise the stage of `runner` until it fails permanently or is cancelled."""

    async def close(self) -> None:
        """Flush queued events and release the connection or database."""

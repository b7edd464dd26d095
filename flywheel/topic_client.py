"""The interface through which the flywheel's commands read and write topics."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from surtitle.schemas.events import Event
from surtitle.schemas.topics import Topic


class EventWrite(NamedTuple):
    """An event to append to `topic`."""

    topic: Topic
    event: Event


class TombstoneWrite(NamedTuple):
    """A tombstone that deletes `key` from the compacted `topic`."""

    topic: Topic
    key: str


type RecordWrite = EventWrite | TombstoneWrite


class TopicClient(Protocol):
    """Blocking access to the topics, on either transport."""

    def read_latest(self, topic: Topic) -> dict[str, Any]:
        """Return the latest event for each key of the compacted `topic`."""

    def write_records(self, records: Sequence[RecordWrite]) -> None:
        """Write `records` in order.

        Writing an `Erasure` also deletes the matching records, if the transport supports deletion.
        """

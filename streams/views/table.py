"""The materialized view of one compacted topic."""

from collections.abc import Iterator, Mapping
from typing import override

from surtitle.schemas.events import Event
from surtitle.streams.transport import Tombstone


class TableView[Value: Event](Mapping[str, Value]):
    """The latest event for each key. Only `Views` applies changes; all other code reads."""

    def __init__(self) -> None:
        self._events: dict[str, Value] = {}

    @override
    def __getitem__(self, key: str) -> Value:
        return self._events[key]

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._events)

    @override
    def __len__(self) -> int:
        return len(self._events)

    def apply_event(self, event: Value) -> None:
        self._events[event.key] = event

    def apply_tombstone(self, tombstone: Tombstone) -> None:
        self._events.pop(tombstone.key, None)

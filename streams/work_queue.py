"""A stage's FIFO queue of pending work, with a deadline for the scheduler."""

from collections import deque
from typing import NamedTuple


class QueueEntry[Item](NamedTuple):
    """An item and the time at which it was queued."""

    item: Item
    enqueued_at_ms: int


class WorkQueue[Item]:
    """A FIFO queue in which each item is due `max_wait_ms` after it was pushed.

    Beyond `capacity` items, the queue drops its oldest item if `drops_oldest` is set. Otherwise it
    grows and reports `is_over_capacity`, so that the stage can apply backpressure.
    """

    def __init__(
        self, *, max_wait_ms: int = 0, capacity: int | None = None, drops_oldest: bool = False
    ) -> None:
        self._max_wait_ms = max_wait_ms
        self._capacity = capacity
        self._entries: deque[QueueEntry[Item]] = deque(maxlen=capacity if drops_oldest else None)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_over_capacity(self) -> bool:
        return self._capacity is not None and len(self._entries) > self._capacity

    def push(self, item: Item, now_ms: int) -> None:
        self._entries.append(QueueEntry(item, now_ms))

    def pop(self) -> QueueEntry[Item]:
        """Remove and return the oldest entry."""
        return self._entries.popleft()

    def get_deadline_ms(self) -> int | None:
        """Return when the oldest item is due, or None if the queue is empty."""
        if not self._entries:
            return None
        return self._entries[0].enqueued_at_ms + self._max_wait_ms

    def get_lag_ms(self, now_ms: int) -> int:
        """Return how long the oldest item is overdue, or 0."""
        deadline_ms = self.get_deadline_ms()
        if deadline_ms is None:
            return 0
        return max(0, now_ms - deadline_ms)

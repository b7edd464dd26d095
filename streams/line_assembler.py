"""Assembles incremental updates into lines, retaining their records until the stage is done."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from surtitle.schemas.events import Update
from surtitle.schemas.transcript import Line, get_line_id
from surtitle.streams.stage import RecordHandle


@dataclass(eq=False)
class PendingLine:
    """A line with the handles of its input records. A stage adds its own state in a subclass."""

    line: Line
    opened_at_ms: int
    updated_at_ms: int = field(init=False)
    handles: list[RecordHandle] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.updated_at_ms = self.opened_at_ms

    @property
    def key(self) -> Hashable:
        """Identifies the line in a `LineAssembler`. It must not change when an update is merged."""
        return get_line_id(self.line.latest)

    def merge(self, update: Update, handle: RecordHandle, now_ms: int) -> bool:
        """Retain `handle` and merge `update`. Return whether the line accepted the update."""
        handle.retain()
        self.handles.append(handle)
        self.updated_at_ms = now_ms
        return self.line.merge(update)

    def release_handles(self) -> None:
        """Allow the offsets of the line's records to be committed."""
        for handle in self.handles:
            handle.release()
        self.handles.clear()


class LineAssembler[Pending: PendingLine]:
    """The lines that a stage has started to read and has not yet finished, oldest first.

    All records of a pending line are retained, so after a rebalance the next owner of the partition
    reads the line from its first update.
    """

    def __init__(self) -> None:
        self._pending_lines: dict[Hashable, Pending] = {}

    def __len__(self) -> int:
        return len(self._pending_lines)

    def __iter__(self) -> Iterator[Pending]:
        return iter(self._pending_lines.values())

    def get_or_add(self, candidate: Pending) -> Pending | None:
        """Return the pending line with the key of `candidate`, adding `candidate` if there is none.

        Returns None if the line is unknown and `candidate` does not start at word index 0. Such an
        update is the redelivered end of a line that the partition's previous owner finished.
        """
        key = candidate.key
        if key in self._pending_lines:
            return self._pending_lines[key]
        if candidate.line.latest.index > 0:
            return None
        self._pending_lines[key] = candidate
        return candidate

    def remove(self, pending: Pending) -> None:
        """Remove the line with the key of `pending`, if any. Its handles stay retained."""
        self._pending_lines.pop(pending.key, None)

    def find_opened_before(self, cutoff_ms: int) -> list[Pending]:
        """Return the lines whose first update arrived before `cutoff_ms`."""
        return list(takewhile(lambda pending: pending.opened_at_ms < cutoff_ms, self))

    def find_updated_before(self, cutoff_ms: int) -> list[Pending]:
        """Return the lines whose latest update arrived before `cutoff_ms`."""
        return [pending for pending in self if pending.updated_at_ms < cutoff_ms]

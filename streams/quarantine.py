"""Filters out the records that repeatedly crash a stage (poison pills)."""

from surtitle.schemas.events import Audio, Erasure, Event, Flushed, Status, TrackEvent
from surtitle.streams.offsets import OffsetRanges, Offsets, TopicPartition

QUARANTINE_REASON = "skipped: it was in flight during two consecutive failures of the stage"


class Quarantine:
    """Offset ranges whose records become dead letters instead of being delivered."""

    def __init__(self, stage_name: str) -> None:
        self._stage_name = stage_name
        self._ranges_by_partition: dict[TopicPartition, list[range]] = {}
        self._notified_track_keys: set[str] = set()

    def add_ranges(self, offset_ranges: OffsetRanges) -> None:
        """Quarantine more records. Earlier ranges remain, because they may be uncommitted."""
        for partition, offset_range in offset_ranges.items():
            self._ranges_by_partition.setdefault(partition, []).append(offset_range)

    def prepare_redelivery(self, start_offsets: Offsets) -> None:
        """Remove the ranges that end before `start_offsets`, and report each gap again.

        The delivery of an earlier gap status may have failed.
        """
        self._notified_track_keys.clear()
        for partition in start_offsets.keys() & self._ranges_by_partition.keys():
            self._ranges_by_partition[partition] = [
                offset_range
                for offset_range in self._ranges_by_partition[partition]
                if offset_range.stop > start_offsets[partition]
            ]

    def should_skip(self, partition: TopicPartition, offset: int, event: Event) -> bool:
        """Return whether `offset` is quarantined. A control event is never skipped."""
        for offset_range in self._ranges_by_partition.get(partition, ()):
            if offset in offset_range:
                return not _is_control_event(event)
        return False

    def report_gap(self, event: Event) -> list[Status]:
        """Return a gap status if `event` is the first skipped event of its track."""
        if not isinstance(event, TrackEvent) or event.key in self._notified_track_keys:
            return []
        self._notified_track_keys.add(event.key)
        message = f"the {self._stage_name} stage skipped input after repeated internal errors"
        return [Status(**event.track_ids, kind="gap", message=message)]


def _is_control_event(event: Event) -> bool:
    """Return whether skipping `event` would leave data unerased or a producer waiting."""
    if isinstance(event, Audio):
        return event.then is not None
    return isinstance(event, Erasure | Flushed)

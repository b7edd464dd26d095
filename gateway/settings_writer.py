"""Writes to the compacted topics with read-your-writes consistency."""

import asyncio
from typing import NamedTuple
from weakref import WeakValueDictionary

from surtitle.schemas.events import Event, Track
from surtitle.schemas.topics import Topic
from surtitle.streams.clock import get_time_ms
from surtitle.streams.transport import Tombstone, Transport
from surtitle.streams.views.registry import Views

READ_BACK_TIMEOUT_S = 3
# A closed track's records outlive it, because its last lines may still be in translation.
DELETION_DELAY_S = 60

type RecordId = tuple[Topic, str]


class _ScheduledDeletion(NamedTuple):
    """The pending deletion of a record that belongs to a closed track."""

    track: Track
    timer: asyncio.TimerHandle


class SettingsWriter:
    """Writes and deletes records so that the caller's next request sees the change."""

    def __init__(self, transport: Transport, views: Views) -> None:
        self._transport = transport
        self._views = views
        self._scheduled_deletions: dict[RecordId, _ScheduledDeletion] = {}
        self._locks = WeakValueDictionary[RecordId, asyncio.Lock]()

    def get_lock(self, topic: Topic, key: str) -> asyncio.Lock:
        """Return the lock that serializes this gateway's read-modify-write cycles on a record."""
        return self._locks.setdefault((topic, key), asyncio.Lock())

    async def write_record(self, topic: Topic, event: Event) -> None:
        """Replace the record of `event.key`, and cancel its scheduled deletion if it has one."""
        self._cancel_deletion(topic, event.key)
        previous_record = self._views.get_record(topic, event.key)
        await self._transport.send(topic, event)
        await self._wait_for_read_back(topic, event, previous_record)

    async def delete_record(self, topic: Topic, key: str) -> None:
        """Delete the record of `key`, which need not exist."""
        tombstone = Tombstone(topic, key, get_time_ms())
        previous_record = self._views.get_record(topic, key)
        await self._transport.delete(topic, key)
        if previous_record is not None:
            await self._wait_for_read_back(topic, tombstone, previous_record)

    def schedule_deletion(self, topic: Topic, track: Track) -> None:
        """Delete a closed track's record after `DELETION_DELAY_S`, unless the track is reopened."""
        loop = asyncio.get_running_loop()
        timer = loop.call_later(DELETION_DELAY_S, self._run_deletion, topic, track.key)
        self._scheduled_deletions[topic, track.key] = _ScheduledDeletion(track, timer)

    def flush_deletions(self) -> None:
        """Run all scheduled deletions immediately."""
        for topic, key in list(self._scheduled_deletions):
            self._run_deletion(topic, key)

    async def _wait_for_read_back(
        self, topic: Topic, change: Event | Tombstone, previous_record: Event | None
    ) -> None:
        """Wait until the views have consumed `change` from the topic.

        Applying it to the views directly could overwrite a later write by another gateway.
        """

        def has_record_changed() -> bool:
            return self._views.get_record(topic, change.key) is not previous_record

        try:
            async with asyncio.timeout(READ_BACK_TIMEOUT_S):
                await self._views.wait_until(has_record_changed)
        except TimeoutError:
            # If the previous record is still there, the views lag and will consume any later
            # write afterwards. An absent record is ambiguous: it may have been deleted again.
            if previous_record is not None and not has_record_changed():
                self._views.apply(change, get_time_ms())

    def _cancel_deletion(self, topic: Topic, key: str) -> _ScheduledDeletion | None:
        deletion = self._scheduled_deletions.pop((topic, key), None)
        if deletion is not None:
            deletion.timer.cancel()
        return deletion

    def _run_deletion(self, topic: Topic, key: str) -> None:
        deletion = self._cancel_deletion(topic, key)
        if deletion is None:
            return
        closed_track = deletion.track
        current_track = self._views.settings.get_meeting_records(closed_track).get(key)
        # Different settings mean that the track has been reopened, possibly at another gateway.
        if current_track is None or current_track == closed_track:
            self._transport.delete(topic, key)

"""The tracks and WHIP sessions that are open at this gateway."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from surtitle.gateway.dispatcher import EventDispatcher
from surtitle.gateway.errors import ApiError
from surtitle.gateway.settings_writer import SettingsWriter
from surtitle.schemas.events import MeetingEvent, Track
from surtitle.schemas.topics import SETTINGS


class TrackLease:
    """A connection's exclusive right to write a track, which a newer connection revokes."""

    def __init__(self, track: Track) -> None:
        self._track = track
        self._revoked = asyncio.Event()

    @property
    def is_revoked(self) -> bool:
        """Whether the track, with its settings, now belongs to another connection."""
        return self._revoked.is_set()

    def revoke(self) -> None:
        self._revoked.set()

    def handle_settings(self, settings: MeetingEvent) -> None:
        """Revoke the lease if `settings` come from a newer connection, at any gateway.

        An RTP track has no connection, so its `opened_ms` is 0. It ends when its SSRC is removed.
        """
        if isinstance(settings, Track) and 0 < self._track.opened_ms < settings.opened_ms:
            self.revoke()

    async def raise_when_revoked(self) -> None:
        """Wait until the lease is revoked, then raise 409."""
        await self._revoked.wait()
        message = f"a newer connection has taken over track {self._track.track!r}"
        raise ApiError(HTTPStatus.CONFLICT, message)


class TrackRegistry:
    """Grants track leases, counts text tracks, and finds the WHIP session to terminate."""

    def __init__(self, dispatcher: EventDispatcher, settings_writer: SettingsWriter) -> None:
        self._dispatcher = dispatcher
        self._settings_writer = settings_writer
        self._leases: dict[str, TrackLease] = {}
        self._text_tracks: list[Track] = []
        self._whip_stop_events: dict[tuple[str, str], asyncio.Event] = {}

    @property
    def lease_count(self) -> int:
        return len(self._leases)

    @contextmanager
    def acquire_lease(self, track: Track, *, keep_settings: bool) -> Iterator[TrackLease]:
        """Revoke any earlier lease on `track`, and hold a new one during the block.

        Afterwards the track's settings are scheduled for deletion, unless `keep_settings` is set
        or the lease has been revoked.
        """
        earlier_lease = self._leases.get(track.key)
        if earlier_lease is not None:
            earlier_lease.revoke()
        lease = TrackLease(track)
        self._leases[track.key] = lease
        try:
            with self._dispatcher.subscribe(track.key, lease.handle_settings):
                yield lease
        finally:
            if self._leases.get(track.key) is lease:
                del self._leases[track.key]
            if not lease.is_revoked and not keep_settings:
                self._settings_writer.schedule_deletion(SETTINGS, track)

    @contextmanager
    def register_text_track(self, track: Track) -> Iterator[None]:
        """Include `track` in `count_other_text_tracks` during the block."""
        self._text_tracks.append(track)
        try:
            yield
        finally:
            self._text_tracks.remove(track)

    def count_other_text_tracks(self, track: Track) -> int:
        """Count the open text tracks of the same tenant, apart from `track` itself."""
        other_tracks = [
            text_track
            for text_track in self._text_tracks
            if text_track.tenant == track.tenant and text_track.key != track.key
        ]
        return len(other_tracks)

    @contextmanager
    def register_whip_session(self, meeting_key: str, session_id: str) -> Iterator[asyncio.Event]:
        """Register a session during the block. `stop_whip_session` sets the yielded event."""
        stop_event = asyncio.Event()
        self._whip_stop_events[meeting_key, session_id] = stop_event
        try:
            yield stop_event
        finally:
            del self._whip_stop_events[meeting_key, session_id]

    def stop_whip_session(self, meeting_key: str, session_id: str) -> None:
        """Signal a session to stop. Raise 404 if it is not open at this gateway."""
        stop_event = self._whip_stop_events.get((meeting_key, session_id))
        if stop_event is None:
            message = f"this gateway has no WHIP session {session_id!r}"
            raise ApiError(HTTPStatus.NOT_FOUND, message)
        stop_event.set()

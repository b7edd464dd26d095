"""The view of the tenant, meeting and track settings."""

from collections.abc import Mapping
from typing import NamedTuple, override

from cachetools import FIFOCache

from surtitle.schemas.events import Meeting, MeetingEvent, Track, TrackEvent
from surtitle.schemas.tenants import TenantConfig, get_tenant_config
from surtitle.streams.transport import Tombstone
from surtitle.streams.views.table import TableView

MAX_DELETED_TRACKS = 10_000


class _DeletedTrack(NamedTuple):
    """A track's last record, with the time of its deletion."""

    track: Track
    deleted_at_ms: int


class SettingsView(TableView[Meeting | Track]):
    """The `settings` topic, indexed by meeting and by SSRC, and the static tenant configuration."""

    def __init__(self, tenants: Mapping[str, TenantConfig] | None = None) -> None:
        super().__init__()
        self._tenants = {} if tenants is None else tenants
        self._records_by_meeting: dict[str, dict[str, Meeting | Track]] = {}
        self._tracks_by_ssrc: dict[int, Track] = {}
        self._deleted_tracks: FIFOCache[str, _DeletedTrack] = FIFOCache(MAX_DELETED_TRACKS)

    def get_tenant(self, name: str) -> TenantConfig:
        return get_tenant_config(self._tenants, name)

    def get_meeting_records(self, event: MeetingEvent) -> Mapping[str, Meeting | Track]:
        """Return the stored settings of the event's meeting and of all its tracks, by key."""
        return self._records_by_meeting.get(event.meeting_key, {})

    def get_meeting(self, event: MeetingEvent) -> Meeting:
        """Return the settings of the event's meeting, or the defaults."""
        meeting = self._events.get(event.meeting_key)
        if isinstance(meeting, Meeting):
            return meeting
        return Meeting(**event.meeting_ids)

    def get_track(self, event: TrackEvent) -> Track:
        """Return the settings of the event's track, or the defaults.

        A stage may lag, so deleted settings still apply to utterances that began before deletion.
        """
        track = self._events.get(event.key)
        if isinstance(track, Track):
            return track
        deleted_track = self._deleted_tracks.get(event.key)
        if deleted_track is not None:
            utterance_start_ms = getattr(event, "utterance", None)
            if utterance_start_ms is not None and utterance_start_ms <= deleted_track.deleted_at_ms:
                return deleted_track.track
        return Track(**event.track_ids)

    def get_track_by_ssrc(self, ssrc: int) -> Track | None:
        """Return the track that registered `ssrc` first, if any."""
        return self._tracks_by_ssrc.get(ssrc)

    def get_spoken_languages(self, event: TrackEvent) -> list[str]:
        """Return the languages that the track may contain. An empty list allows any."""
        track = self.get_track(event)
        if track.languages:
            return track.languages
        return self.get_meeting(event).languages

    @override
    def apply_event(self, event: Meeting | Track) -> None:
        self._remove_from_indexes(event.key)
        super().apply_event(event)
        meeting_records = self._records_by_meeting.setdefault(event.meeting_key, {})
        meeting_records[event.key] = event
        if isinstance(event, Track) and event.rtp is not None:
            self._tracks_by_ssrc.setdefault(event.rtp.ssrc, event)

    @override
    def apply_tombstone(self, tombstone: Tombstone) -> None:
        record = self._events.get(tombstone.key)
        if isinstance(record, Track):
            self._deleted_tracks[tombstone.key] = _DeletedTrack(record, tombstone.at_ms)
        self._remove_from_indexes(tombstone.key)
        super().apply_tombstone(tombstone)

    def _remove_from_indexes(self, key: str) -> None:
        record = self._events.get(key)
        if record is None:
            return
        meeting_records = self._records_by_meeting[record.meeting_key]
        del meeting_records[key]
        if not meeting_records:
            del self._records_by_meeting[record.meeting_key]
        if not isinstance(record, Track) or record.rtp is None:
            return
        if self._tracks_by_ssrc.get(record.rtp.ssrc) is record:
            del self._tracks_by_ssrc[record.rtp.ssrc]

"""Reads speakers' profiles, and buffers updates to them until they are published."""

from collections.abc import Mapping
from typing import NamedTuple

from surtitle.schemas.coaching import MeetingSpeechStats, Profile
from surtitle.streams.views.erasures import ErasureIndex

MAX_MEETINGS_PER_PROFILE = 30


class _PersonKey(NamedTuple):
    """Identifies a profile."""

    tenant: str
    person: str


class ProfileBuffer:
    """A write buffer over the `profiles` table. Erased meetings are filtered out on each read."""

    def __init__(self, profiles: Mapping[str, Profile], erasures: ErasureIndex) -> None:
        self._profiles = profiles
        self._erasures = erasures
        # For each person, the unpublished statistics by meeting.
        self._unsaved_stats: dict[_PersonKey, dict[str, MeetingSpeechStats]] = {}

    def get_history(self, tenant: str, person: str | None) -> list[MeetingSpeechStats]:
        """Return the person's published statistics for the meetings that are not erased."""
        profile = self._profiles.get(f"{tenant}/{person}") if person else None
        if profile is None:
            return []
        history = []
        for stats in profile.tallies:
            meeting_key = f"{tenant}/{stats.meeting}"
            if not self._erasures.is_speech_erased(meeting_key, stats.start_ms, person=person):
                history.append(stats)
        return history

    def find_participants(self, tenant: str, meeting: str) -> set[str]:
        """Return the people whose published profile includes `meeting`."""
        participants = set()
        for profile in self._profiles.values():
            if profile.tenant != tenant:
                continue
            if any(stats.meeting == meeting for stats in profile.tallies):
                participants.add(profile.person)
        return participants

    def update_stats(self, tenant: str, person: str, stats: MeetingSpeechStats) -> None:
        """Buffer `stats` as the person's latest statistics for its meeting."""
        stats_by_meeting = self._unsaved_stats.setdefault(_PersonKey(tenant, person), {})
        stats_by_meeting[stats.meeting] = stats

    def erase_person(self, tenant: str, person: str) -> Profile:
        """Discard the person's buffered updates, and return a tombstone for their profile."""
        self._unsaved_stats.pop(_PersonKey(tenant, person), None)
        return Profile(tenant=tenant, person=person)

    def erase_meeting(self, tenant: str, person: str, meeting: str) -> Profile:
        """Discard the person's buffered update for `meeting`. Return their profile without it."""
        key = _PersonKey(tenant, person)
        self._unsaved_stats.get(key, {}).pop(meeting, None)
        return self._build_profile(key, excluded_meeting=meeting)

    def flush_profiles(self) -> list[Profile]:
        """Return the profiles that have buffered updates, and clear the buffer."""
        profiles = [self._build_profile(key) for key, stats in self._unsaved_stats.items() if stats]
        self._unsaved_stats.clear()
        return profiles

    def _build_profile(self, key: _PersonKey, excluded_meeting: str | None = None) -> Profile:
        """Merge the buffered statistics into the published history, without `excluded_meeting`."""
        unsaved_stats = self._unsaved_stats.get(key, {})
        history = [
            stats
            for stats in self.get_history(key.tenant, key.person)
            if stats.meeting != excluded_meeting and stats.meeting not in unsaved_stats
        ]
        history.extend(unsaved_stats.values())
        return Profile(
            tenant=key.tenant, person=key.person, tallies=history[-MAX_MEETINGS_PER_PROFILE:]
        )

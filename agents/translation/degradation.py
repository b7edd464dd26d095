"""Tracks whether each meeting's translations are on time, and which statuses it has been sent."""

from collections import defaultdict
from dataclasses import dataclass, field

from surtitle.schemas.events import MeetingEvent, Status

MAX_DELAY_MS = 2000
# A meeting degrades after this many consecutive late translations, and recovers after as many
# consecutive timely ones.
CONSECUTIVE_SAMPLE_THRESHOLD = 3
DEGRADED_MESSAGE = "translation is running late: originals are shown now, and translations follow"
RECOVERED_MESSAGE = "translation is live again"


@dataclass
class _MeetingHealth:
    """One meeting's degradation state, and the error messages that it has been sent."""

    is_degraded: bool = False
    contrary_sample_count: int = 0
    """The number of consecutive delays that contradict `is_degraded`."""
    last_active_ms: int | None = None
    """None if the state has only been restored."""
    reported_errors: set[str] = field(default_factory=set)


class DegradationMonitor:
    """Switches meetings between live and degraded translation, with hysteresis."""

    def __init__(self) -> None:
        self._meetings: defaultdict[str, _MeetingHealth] = defaultdict(_MeetingHealth)

    def restore_status(self, status: Status) -> None:
        """Recover a meeting's state from a status that was emitted before a takeover."""
        if status.kind in ("degraded", "recovered"):
            self._meetings[status.meeting_key].is_degraded = status.kind == "degraded"

    def is_degraded(self, event: MeetingEvent) -> bool:
        """Return whether the meeting of `event` is degraded."""
        health = self._meetings.get(event.meeting_key)
        return health is not None and health.is_degraded

    def record_delay(self, event: MeetingEvent, delay_ms: int, now_ms: int) -> list[Status]:
        """Record a translation's delay, and return a status if the meeting changes state."""
        health = self._meetings[event.meeting_key]
        health.last_active_ms = now_ms
        is_late = delay_ms > MAX_DELAY_MS
        if is_late == health.is_degraded:
            health.contrary_sample_count = 0
            return []
        health.contrary_sample_count += 1
        if health.contrary_sample_count < CONSECUTIVE_SAMPLE_THRESHOLD:
            return []
        health.is_degraded = is_late
        health.contrary_sample_count = 0
        if health.is_degraded:
            return [Status(**event.meeting_ids, kind="degraded", message=DEGRADED_MESSAGE)]
        return [Status(**event.meeting_ids, kind="recovered", message=RECOVERED_MESSAGE)]

    def report_error(
        self, event: MeetingEvent, language: str, message: str, now_ms: int
    ) -> list[Status]:
        """Return an error status, unless the meeting has already been sent `message`."""
        health = self._meetings[event.meeting_key]
        if message in health.reported_errors:
            return []
        health.reported_errors.add(message)
        health.last_active_ms = now_ms
        return [Status(**event.meeting_ids, kind="error", message=message, language=language)]

    def evict_idle_meetings(self, cutoff_ms: int, now_ms: int) -> None:
        """Drop the meetings last active before `cutoff_ms`. A restored one ages from `now_ms`."""
        for meeting_key, health in list(self._meetings.items()):
            if health.last_active_ms is None:
                health.last_active_ms = now_ms
            if health.last_active_ms < cutoff_ms:
                del self._meetings[meeting_key]

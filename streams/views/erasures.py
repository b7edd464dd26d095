"""An index of recent erasures, so that in-flight work cannot write erased speech again."""

from collections import OrderedDict

from surtitle.schemas.coaching import Hint
from surtitle.schemas.events import Erasure, Event, TrackEvent
from surtitle.schemas.topics import ERASURES


class ErasureIndex:
    """The erasures within the retention of the `erasures` topic, by meeting."""

    def __init__(self) -> None:
        self._erasures_by_meeting: OrderedDict[str, list[Erasure]] = OrderedDict()
        """Ordered by each meeting's latest erasure."""

    def add(self, erasure: Erasure) -> None:
        """Index `erasure`. Adding it again has no effect."""
        meeting_erasures = self._erasures_by_meeting.setdefault(erasure.meeting_key, [])
        if erasure not in meeting_erasures:
            meeting_erasures.append(erasure)
            self._erasures_by_meeting.move_to_end(erasure.meeting_key)
        if ERASURES.retention_ms is not None:
            self._evict_meetings_before(erasure.at_ms - ERASURES.retention_ms)

    def is_speech_erased(
        self, meeting_key: str, start_ms: int, *, person: str | None = None, track: str = ""
    ) -> bool:
        """Return whether speech that began at `start_ms` is erased.

        If `person` is not known, `track` identifies the speaker.
        """
        return any(
            erasure.matches(person, track=track, start_ms=start_ms)
            for erasure in self._erasures_by_meeting.get(meeting_key, ())
        )

    def is_event_erased(self, event: Event) -> bool:
        """Return whether `event` contains or derives from erased speech."""
        if not self._erasures_by_meeting or not isinstance(event, TrackEvent):
            return False
        start_ms = event.at_ms if isinstance(event, Hint) else getattr(event, "utterance", None)
        if start_ms is None:
            return False
        person = getattr(event, "person", None)
        return self.is_speech_erased(event.meeting_key, start_ms, person=person, track=event.track)

    def _evict_meetings_before(self, cutoff_ms: int) -> None:
        """Remove the meetings whose latest erasure precedes `cutoff_ms`."""
        while self._erasures_by_meeting:
            oldest_erasures = next(iter(self._erasures_by_meeting.values()))
            if oldest_erasures[-1].at_ms >= cutoff_ms:
                return
            self._erasures_by_meeting.popitem(last=False)

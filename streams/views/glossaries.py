"""The view of the tenant, meeting and track glossaries."""

from surtitle.schemas.events import Audio, MeetingEvent
from surtitle.schemas.glossary import Glossary
from surtitle.streams.views.table import TableView


class GlossaryView(TableView[Glossary]):
    """The `glossaries` topic, keyed by scope."""

    def get_glossaries(self, event: MeetingEvent) -> tuple[Glossary, ...]:
        """Return the non-empty glossaries that apply to `event`, lowest precedence first.

        The order is tenant, meeting, track. A track's glossary applies only to its audio.
        """
        keys = [f"{event.tenant}/", event.meeting_key]
        if isinstance(event, Audio):
            keys.append(event.key)
        glossaries = [self._events[key] for key in keys if key in self._events]
        return tuple(glossary for glossary in glossaries if glossary.terms)

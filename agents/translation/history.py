"""Each meeting's most recent final source lines."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

from surtitle.agents.translation.tasks import SourceLine
from surtitle.schemas.events import Update
from surtitle.schemas.transcript import text_of

MAX_LINES_PER_MEETING = 10
MAX_CONTEXT_LINES = 3


class LineHistory:
    """Supplies translation context, and the lines to backfill for a newly subscribed language."""

    def __init__(self) -> None:
        # Ordered from the least to the most recently active meeting.
        self._lines_by_meeting: OrderedDict[str, deque[SourceLine]] = OrderedDict()

    def add_line(self, source_line: SourceLine) -> None:
        """Append a final line to its meeting's history."""
        meeting_key = source_line.line.latest.meeting_key
        lines = self._lines_by_meeting.setdefault(meeting_key, deque(maxlen=MAX_LINES_PER_MEETING))
        lines.append(source_line)
        self._lines_by_meeting.move_to_end(meeting_key)

    def get_lines_by_meeting(self) -> Iterable[Sequence[SourceLine]]:
        """Return a non-empty sequence of lines for each meeting, the oldest line first."""
        return self._lines_by_meeting.values()

    def get_context(self, source: Update, target_language: str) -> list[tuple[str, str]]:
        """Return the last translated lines before `source`, as pairs of text and translation."""
        context = []
        for source_line in self._lines_by_meeting.get(source.meeting_key, ()):
            if source_line.line.latest.utterance >= source.utterance:
                continue
            task = source_line.tasks.get(target_language)
            if task is not None and task.translation.committed_words:
                translated_text = "".join(task.translation.committed_words).strip()
                context.append((text_of(source_line.line.committed), translated_text))
        return context[-MAX_CONTEXT_LINES:]

    def evict_idle_meetings(self, cutoff_ms: int) -> None:
        """Drop the meetings whose last line was updated before `cutoff_ms`."""
        while self._lines_by_meeting:
            oldest_meeting_lines = next(iter(self._lines_by_meeting.values()))
            if oldest_meeting_lines[-1].updated_at_ms >= cutoff_ms:
                return
            self._lines_by_meeting.popitem(last=False)

"""A meeting's transcript, replayed from the topics and then kept current by live events."""

import asyncio

from surtitle.schemas.events import Erasure, Event, MeetingEvent, Status
from surtitle.schemas.topics import STATUS, SUBTITLES
from surtitle.schemas.transcript import Transcript
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import Transport


class MeetingHistory:
    """The last `max_lines` lines of a meeting since `since_ms`, with its warnings and erasures.

    Construction starts the replay.
    """

    def __init__(
        self, transport: Transport, meeting_key: str, since_ms: int, max_lines: int
    ) -> None:
        self.transcript = Transcript(max_lines)
        # The unresolved `degraded` or `error` status of each language.
        self.active_warnings: dict[str | None, Status] = {}
        self.erasures: list[Erasure] = []
        self._is_replaying = True
        # Live events that arrive during the replay are applied after it, to keep the order.
        self._deferred_events: list[MeetingEvent] = []
        self._replay_task = asyncio.create_task(
            self._replay_backlog(transport, meeting_key, since_ms)
        )

    async def wait_until_loaded(self) -> None:
        """Wait for the replay. Cancelling one waiter does not cancel the replay for the others."""
        await asyncio.shield(self._replay_task)

    def add_live_event(self, event: MeetingEvent) -> bool:
        """Return True if `event` was applied, and False if it is a duplicate or was deferred."""
        if self._is_replaying:
            self._deferred_events.append(event)
            return False
        return self._apply_event(event)

    def close(self) -> None:
        self._replay_task.cancel()

    async def _replay_backlog(self, transport: Transport, meeting_key: str, since_ms: int) -> None:
        topics = [SUBTITLES, STATUS]
        async for event in replay_events(transport, topics, key=meeting_key, since_ms=since_ms):
            self._apply_event(event)
        for event in self._deferred_events:
            self._apply_event(event)
        self._deferred_events.clear()
        self._is_replaying = False

    def _apply_event(self, event: Event) -> bool:
        if isinstance(event, Status):
            self._update_warnings(event)
        elif isinstance(event, Erasure) and event not in self.erasures:
            self.erasures.append(event)
        return self.transcript.apply(event)

    def _update_warnings(self, status: Status) -> None:
        if status.kind == "recovered":
            self.active_warnings.pop(status.language, None)
        elif status.kind in ("degraded", "error") and status.track is None:
            self.active_warnings[status.language] = status

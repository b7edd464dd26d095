"""The subtitle feed that all of a meeting's viewers at this gateway share."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager

import msgspec

from surtitle.gateway.dispatcher import EventDispatcher, EventQueue
from surtitle.gateway.meeting_history import MeetingHistory
from surtitle.schemas.events import (
    Correction,
    Event,
    LanguageSubscription,
    Meeting,
    MeetingEvent,
    Status,
    Update,
)
from surtitle.schemas.topics import WISHES
from surtitle.schemas.transcript import Transcript
from surtitle.streams.clock import get_time_ms
from surtitle.streams.transport import Transport
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.views.subscriptions import SUBSCRIPTION_TTL_MS

RECENT_HISTORY_MS = 600_000
MAX_RECENT_LINES = 500
MAX_FULL_HISTORY_LINES = 50_000
# Allows for clock skew between the machine that created a meeting and those that write to it.
MAX_CLOCK_SKEW_MS = 60_000
RENEWALS_PER_TTL = 4
RENEWAL_INTERVAL_S = SUBSCRIPTION_TTL_MS / RENEWALS_PER_TTL / 1000
# A value of the `language` filter that selects no translation.
ORIGINALS_ONLY = "originals"


def matches_language_filter(event: Event, languages: Collection[str]) -> bool:
    """Return whether a viewer of `languages` receives `event`.

    The filter applies only to translations. An empty filter selects all of them.
    """
    if not languages or not isinstance(event, Update | Correction | Status):
        return True
    if isinstance(event, Update) and not event.source_language:
        return True
    return not event.language or event.language in languages


class MeetingFeed:
    """Sends a meeting's events to its viewers, and keeps their languages subscribed."""

    def __init__(self, dispatcher: EventDispatcher, transport: Transport, meeting: Meeting) -> None:
        self._transport = transport
        self._meeting = meeting
        self._queues_by_filter: dict[frozenset[str], set[EventQueue[bytes]]] = {}
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(dispatcher.subscribe(meeting.key, self._handle_event))
        since_ms = get_time_ms() - RECENT_HISTORY_MS
        self.recent_history = MeetingHistory(transport, meeting.key, since_ms, MAX_RECENT_LINES)
        self._full_history: MeetingHistory | None = None
        self._renewal_task = asyncio.create_task(self._renew_subscriptions())

    @contextmanager
    def register_viewer(self, languages: frozenset[str]) -> Iterator[EventQueue[bytes]]:
        """Yield a queue of JSON-encoded events: the recent history, and then the live events."""
        queue = EventQueue[bytes]()
        for event in self._build_snapshot():
            if matches_language_filter(event, languages):
                queue.put(msgspec.json.encode(event))
        if languages not in self._queues_by_filter:
            self._send_subscriptions(languages)
            self._queues_by_filter[languages] = set()
        queues = self._queues_by_filter[languages]
        queues.add(queue)
        try:
            yield queue
        finally:
            queues.remove(queue)
            if not queues:
                del self._queues_by_filter[languages]

    async def load_full_transcript(self) -> Transcript:
        """Return the transcript since the meeting's start. All callers share one replay."""
        if self._full_history is None:
            since_ms = max(0, self._meeting.started_ms - MAX_CLOCK_SKEW_MS)
            self._full_history = MeetingHistory(
                self._transport, self._meeting.key, since_ms, MAX_FULL_HISTORY_LINES
            )
        full_history = self._full_history
        try:
            await full_history.wait_until_loaded()
        except Exception:
            # The next caller retries the replay.
            self._full_history = None
            raise
        return full_history.transcript

    def close(self) -> None:
        self.recent_history.close()
        if self._full_history is not None:
            self._full_history.close()
        self._renewal_task.cancel()
        self._exit_stack.close()

    def _build_snapshot(self) -> list[MeetingEvent]:
        """Return the events that bring a new or reconnecting viewer up to date."""
        history = self.recent_history
        # An older erasure would also remove lines that the viewer has and the snapshot lacks.
        cutoff_ms = get_time_ms() - RECENT_HISTORY_MS
        erasures = [erasure for erasure in history.erasures if erasure.at_ms > cutoff_ms]
        return [*erasures, *history.transcript.to_events(), *history.active_warnings.values()]

    def _handle_event(self, event: MeetingEvent) -> None:
        if self._full_history is not None:
            self._full_history.add_live_event(event)
        if not self.recent_history.add_live_event(event):
            return
        encoded_event = msgspec.json.encode(event)
        for languages, queues in self._queues_by_filter.items():
            if matches_language_filter(event, languages):
                for queue in queues:
                    queue.put(encoded_event)

    def _send_subscriptions(self, languages: frozenset[str]) -> None:
        """Request translations into `languages` for the next `SUBSCRIPTION_TTL_MS`."""
        for language in languages - {ORIGINALS_ONLY}:
            subscription = LanguageSubscription(**self._meeting.meeting_ids, language=language)
            self._transport.send(WISHES, subscription)

    async def _renew_subscriptions(self) -> None:
        while True:
            await asyncio.sleep(RENEWAL_INTERVAL_S)
            viewed_languages = frozenset[str]().union(*self._queues_by_filter)
            self._send_subscriptions(viewed_languages)


class MeetingFeedPool:
    """Keeps one reference-counted `MeetingFeed` for each meeting that is in use."""

    def __init__(
        self, dispatcher: EventDispatcher, transport: Transport, settings: SettingsView
    ) -> None:
        self._dispatcher = dispatcher
        self._transport = transport
        self._settings = settings
        self._feeds: dict[str, MeetingFeed] = {}
        self._reference_counts = Counter[str]()

    @asynccontextmanager
    async def acquire_feed(self, event: MeetingEvent) -> AsyncIterator[MeetingFeed]:
        """Yield the feed of the meeting of `event`, once its recent history has loaded."""
        meeting_key = event.meeting_key
        if meeting_key not in self._feeds:
            meeting = self._settings.get_meeting(event)
            self._feeds[meeting_key] = MeetingFeed(self._dispatcher, self._transport, meeting)
        feed = self._feeds[meeting_key]
        self._reference_counts[meeting_key] += 1
        try:
            await feed.recent_history.wait_until_loaded()
            yield feed
        finally:
            self._reference_counts[meeting_key] -= 1
            if self._reference_counts[meeting_key] == 0:
                del self._reference_counts[meeting_key]
                del self._feeds[meeting_key]
                feed.close()

"""Fan-out: reads the output topics once, and dispatches their events to this gateway's sockets."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from surtitle.gateway.errors import ApiError
from surtitle.schemas.coaching import Hint
from surtitle.schemas.events import Meeting, MeetingEvent, Track
from surtitle.schemas.topics import FEEDBACK, SETTINGS, STATUS, SUBTITLES
from surtitle.streams.transport import EndOfBacklog, Transport

DISPATCHED_TOPICS = (SUBTITLES, STATUS, FEEDBACK, SETTINGS)
MAX_QUEUED_EVENTS = 2000

type EventCallback = Callable[[MeetingEvent], None]
# A meeting key or track key, and the person if the channel is private.
type Channel = tuple[str, str | None]


class EventQueue[EventT]:
    """A bounded queue for one client. It never blocks the producer: it fails on overflow."""

    def __init__(self) -> None:
        self._events: deque[EventT] = deque()
        self._event_added = asyncio.Event()

    def put(self, event: EventT) -> None:
        """Append `event`, or discard it if the queue has overflowed."""
        if len(self._events) <= MAX_QUEUED_EVENTS:
            self._events.append(event)
            self._event_added.set()

    async def __aiter__(self) -> AsyncGenerator[EventT]:
        """Yield the events in order. Raise 503 once the queue has overflowed."""
        while len(self._events) <= MAX_QUEUED_EVENTS:
            if self._events:
                yield self._events.popleft()
            else:
                self._event_added.clear()
                await self._event_added.wait()
        message = f"the client is more than {MAX_QUEUED_EVENTS} events behind"
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, message)


class EventDispatcher:
    """Routes each new event to the callbacks that are subscribed to its channel."""

    def __init__(self, transport: Transport) -> None:
        # Set once the dispatcher has reached the end of its topics.
        self.ready = asyncio.Event()
        self._transport = transport
        self._callbacks: defaultdict[Channel, set[EventCallback]] = defaultdict(set)

    async def run(self) -> None:
        """Dispatch events until cancelled."""
        async for item in self._transport.follow(DISPATCHED_TOPICS, since_ms=None):
            if isinstance(item, EndOfBacklog):
                self.ready.set()
            elif isinstance(item, MeetingEvent) and not isinstance(item, Meeting):
                for callback in self._callbacks.get(_get_channel(item), ()):
                    callback(item)

    @contextmanager
    def subscribe(
        self, key: str, callback: EventCallback, *, person: str | None = None
    ) -> Iterator[None]:
        """Pass the events of one channel to `callback` during the block.

        A meeting key selects the events that all participants may see or, with `person`, only
        that person's hints. A track key selects the track's settings.
        """
        channel = (key, person)
        self._callbacks[channel].add(callback)
        try:
            yield
        finally:
            self._callbacks[channel].remove(callback)
            if not self._callbacks[channel]:
                del self._callbacks[channel]


def _get_channel(event: MeetingEvent) -> Channel:
    match event:
        case Track():
            return event.key, None
        case Hint():
            return event.meeting_key, event.person
        case _:
            return event.meeting_key, None

"""The transport without a broker: Faust channels in one process, and a log in SQLite."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from surtitle.schemas.events import Erasure, Event
from surtitle.schemas.topics import LOAD, SUBTITLES, WISHES, Topic
from surtitle.streams.clock import get_time_ms
from surtitle.streams.embedded.event_log import EventLog
from surtitle.streams.embedded.stage_input import Inbox, LogInput, StageInput
from surtitle.streams.stage import StageSpec
from surtitle.streams.transport import EndOfBacklog, StreamItem, Tombstone, TransportError
from surtitle.streams.views.erasures import ErasureIndex

if TYPE_CHECKING:
    from surtitle.streams.runner import StageRunner

MAX_FOLLOWER_BACKLOG = 65_536
# Their events are valid for seconds, so they are not stored.
EPHEMERAL_TOPICS = (LOAD, WISHES)


class _Follower(NamedTuple):
    """A reader's subscription to new records."""

    key: str | None
    """None to follow every key."""
    queue: asyncio.Queue[StreamItem]


class EmbeddedTransport:
    """Passes events by reference within one process. Audio is never written to disk."""

    def __init__(self, data_directory: Path | None, *, stores_events: bool = True) -> None:
        """If `data_directory` is None, the log is in memory."""
        self._event_log = EventLog(data_directory)
        self._stores_events = stores_events
        self._erasures = ErasureIndex()
        self._followers: defaultdict[Topic, list[_Follower]] = defaultdict(list)
        self._inboxes: defaultdict[Topic, list[Inbox]] = defaultdict(list)

    def send(self, topic: Topic, event: Event) -> asyncio.Future[None]:
        if event.is_tombstone:
            return self.delete(topic, event.key)
        if isinstance(event, Erasure) and topic is SUBTITLES:
            self._erasures.add(event)
            self._event_log.apply_erasure(event)
        key = topic.get_key(event)
        if self._should_store(topic, event):
            self._event_log.append_event(topic, key, event)
        self._notify_followers(topic, key, event)
        blocked_puts = []
        for inbox in self._inboxes[topic]:
            accepted = inbox.put_event(topic, event)
            if accepted is not None:
                blocked_puts.append(accepted)
        if blocked_puts:
            return asyncio.ensure_future(_wait_for_all(blocked_puts))
        return _create_resolved_future()

    def delete(self, topic: Topic, key: str) -> asyncio.Future[None]:
        self._event_log.append_event(topic, key, None)
        self._notify_followers(topic, key, Tombstone(topic, key, get_time_ms()))
        return _create_resolved_future()

    async def follow(
        self, topics: Sequence[Topic], *, key: str | None = None, since_ms: int | None = 0
    ) -> AsyncGenerator[StreamItem]:
        follower = _Follower(key, asyncio.Queue(MAX_FOLLOWER_BACKLOG))
        for topic in topics:
            self._followers[topic].append(follower)
        try:
            # Every later event reaches the follower's queue.
            last_id = self._event_log.get_last_id()
            for topic in topics:
                start_ms = 0 if topic.is_read_from_beginning else since_ms
                if start_ms is None:
                    continue
                pages = self._event_log.read_pages(
                    [topic], after_id=0, last_id=last_id, key=key, since_ms=start_ms
                )
                for page in pages:
                    for entry in page:
                        yield entry.event
                    # Yields to the event loop between pages.
                    await asyncio.sleep(0)
            yield EndOfBacklog()
            while not follower.queue.full():
                yield await follower.queue.get()
            raise TransportError(f"the reader fell {MAX_FOLLOWER_BACKLOG} events behind")
        finally:
            for topic in topics:
                self._followers[topic].remove(follower)

    async def consume(self, runner: StageRunner) -> None:
        # Commands that only read or write topics do not import Faust or the stage runtime.
        from surtitle.streams.embedded.faust_agent import run_stage
        from surtitle.streams.supervisor import Supervisor

        with self._open_stage_input(runner.spec) as stage_input:
            await Supervisor(runner).run(partial(run_stage, runner, stage_input))

    async def close(self) -> None:
        self._event_log.close()

    def _should_store(self, topic: Topic, event: Event) -> bool:
        if not self._stores_events or topic.is_binary or topic in EPHEMERAL_TOPICS:
            return False
        return not self._erasures.is_event_erased(event)

    def _notify_followers(self, topic: Topic, key: str, item: StreamItem) -> None:
        for follower in self._followers[topic]:
            if follower.key in (None, key) and not follower.queue.full():
                follower.queue.put_nowait(item)

    @contextmanager
    def _open_stage_input(self, spec: StageSpec) -> Iterator[StageInput]:
        """Yield a log reader if `spec.may_lag`, and otherwise a subscribed `Inbox`."""
        if spec.may_lag:
            yield LogInput(self._event_log, spec)
            return
        inbox = Inbox(spec.input_topics)
        for topic in spec.input_topics:
            self._inboxes[topic].append(inbox)
        try:
            yield inbox
        finally:
            for topic in spec.input_topics:
                self._inboxes[topic].remove(inbox)
            inbox.close()


def _create_resolved_future() -> asyncio.Future[None]:
    future = asyncio.get_running_loop().create_future()
    future.set_result(None)
    return future


async def _wait_for_all(futures: list[asyncio.Future[None]]) -> None:
    await asyncio.wait(futures)

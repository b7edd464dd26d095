"""Holds a process's views and keeps them up to date from one reader."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from surtitle.schemas.coaching import Profile
from surtitle.schemas.events import Erasure, Event, LanguageSubscription, LoadLevelPin, LoadReport
from surtitle.schemas.rollouts import Rollout
from surtitle.schemas.tenants import TenantConfig
from surtitle.schemas.topics import (
    DEAD_LETTERS,
    ERASURES,
    GLOSSARIES,
    LOAD,
    PEOPLE,
    PINS,
    PROFILES,
    ROLLOUTS,
    SETTINGS,
    WISHES,
    Topic,
)
from surtitle.streams import metrics
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import ChangeNotifier
from surtitle.streams.transport import (
    EndOfBacklog,
    MalformedRecord,
    StreamItem,
    Tombstone,
    Transport,
)
from surtitle.streams.views.cluster_load import ClusterLoadView
from surtitle.streams.views.erasures import ErasureIndex
from surtitle.streams.views.glossaries import GlossaryView
from surtitle.streams.views.people import PeopleView
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.views.subscriptions import LanguageSubscriptions
from surtitle.streams.views.table import TableView


class Views:
    """Every view of one process. A stage receives only the individual views that it reads."""

    def __init__(self, tenants: Mapping[str, TenantConfig] | None = None) -> None:
        self.ready = asyncio.Event()
        """Set once the backlog of every topic has been applied."""
        self.settings = SettingsView(tenants)
        self.subscriptions = LanguageSubscriptions(self.settings)
        self.cluster_load = ClusterLoadView(self.settings)
        self.erasures = ErasureIndex()
        self.people = PeopleView()
        self.glossaries = GlossaryView()
        self.profiles = TableView[Profile]()
        self.rollouts = TableView[Rollout]()
        self.pins = TableView[LoadLevelPin]()
        self._tables: dict[Topic, TableView[Any]] = {
            SETTINGS: self.settings,
            PINS: self.pins,
            PEOPLE: self.people,
            PROFILES: self.profiles,
            ROLLOUTS: self.rollouts,
            GLOSSARIES: self.glossaries,
        }
        self._changes = ChangeNotifier()

    async def follow(self, transport: Transport) -> None:
        """Apply the records of `transport` until cancelled."""
        topics = [*self._tables, ERASURES, WISHES, LOAD]
        async for item in transport.follow(topics, since_ms=None):
            self.apply(item, get_time_ms())
            # Every process start rereads the backlog, and would report its records again.
            if isinstance(item, MalformedRecord) and self.ready.is_set():
                metrics.DEAD_LETTERS.labels("settings").inc()
                transport.send(DEAD_LETTERS, item.dead_letter)

    def apply(self, item: StreamItem, now_ms: int) -> None:
        """Update the view that `item` belongs to."""
        match item:
            case LoadReport():
                self.cluster_load.add_report(item, now_ms)
                # Load reports are periodic, so they also serve as the expiry timer.
                self.subscriptions.remove_expired(now_ms)
            case LanguageSubscription():
                self.subscriptions.renew_subscription(item, now_ms)
            case Erasure():
                self.erasures.add(item)
            case Event():
                for topic, table in self._tables.items():
                    if isinstance(item, topic.event_types):
                        table.apply_event(item)
            case Tombstone():
                self._tables[item.topic].apply_tombstone(item)
            case EndOfBacklog():
                self.ready.set()
        self._changes.notify_all()

    def get_record(self, topic: Topic, key: str) -> Event | None:
        """Return the latest event read for `key` from a compacted topic."""
        return self._tables[topic].get(key)

    async def wait_until(self, predicate: Callable[[], bool]) -> None:
        """Wait until `predicate` holds. It is evaluated again whenever the views change."""
        await self._changes.wait_until(predicate)

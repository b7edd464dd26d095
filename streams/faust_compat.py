"""Every use of a private member of Faust or aiokafka.

A test checks that each name used here exists upstream, because a library that renamed one would
otherwise just stop calling the override.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast, override

import faust
import structlog
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as aiokafka_driver
from faust.types import TP

from surtitle.streams.offsets import Offsets, TopicPartition

FETCH_MAX_WAIT_MS = 200

logger = structlog.get_logger()


class DisklessApp(faust.App):
    """A Faust app that writes nothing to the working directory."""

    @override
    def _create_directories(self) -> None:
        """Skip the directories for Faust's tables, which no stage uses."""


class _BrokerlessBootStrategy(BootStrategy):
    """Starts no Kafka consumer or producer."""

    enable_kafka = False


class BrokerlessApp(DisklessApp):
    """A Faust app that has only in-memory channels."""

    BootStrategy = _BrokerlessBootStrategy


class ConsumerThread(aiokafka_driver.AIOKafkaConsumerThread):
    """The thread on which Faust runs its aiokafka consumer."""

    @override
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust hard-codes 1,500 ms, which a partition that missed a fetch would have to wait.
        consumer._fetch_max_wait_ms = FETCH_MAX_WAIT_MS
        return consumer

    @override
    async def on_start(self) -> None:
        """Report acknowledged heartbeats to the app. aiokafka has no callback for them."""
        await super().on_start()
        app = cast(ConsumerGroupApp, self.app)
        coordinator = self._ensure_consumer()._coordinator
        send_heartbeat = coordinator._do_heartbeat

        async def send_and_report_heartbeat() -> bool:
            sent_at_s = time.monotonic()
            is_acknowledged: bool = await send_heartbeat()
            if is_acknowledged:
                app.on_heartbeat(sent_at_s)
            return is_acknowledged

        coordinator._do_heartbeat = send_and_report_heartbeat

    @override
    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Tolerate a failed commit, which the next one supersedes. Faust would crash the app."""
        aiokafka_offsets = {
            aiokafka_driver.ensure_aiokafka_TP(partition): offset
            for partition, offset in offsets.items()
        }
        try:
            await self._ensure_consumer().commit(aiokafka_offsets)
        except KafkaError as error:
            logger.info("offsets were not committed", reason=type(error).__name__)
            return False
        return True

    @override
    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Also rewind the partitions that have no committed offset.

        Faust discards the records that it fetches during a rebalance, and would skip them.
        """
        committed_offsets: Mapping[TP, int] = await super().seek_to_committed()
        uncommitted_partitions = [
            partition
            for partition, offset in committed_offsets.items()
            if offset is None or offset <= 0
        ]
        if uncommitted_partitions:
            await self.seek_to_beginning(*uncommitted_partitions)
        return committed_offsets

    @override
    def verify_event_path(self, now: float, tp: TP) -> None:
        """Disable Faust's livelock warnings, because an idle partition is normal."""

    def leave_group(self) -> None:
        """Leave the consumer group, which aiokafka then rejoins. Safe to call from any thread."""
        coordinator = self._ensure_consumer()._coordinator
        self.thread_loop.call_soon_threadsafe(coordinator.maybe_leave_group)


class Consumer(aiokafka_driver.Consumer):
    """Commits the app's offsets. Faust's own acknowledgements could pass a retained record."""

    @override
    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    @override
    def _filter_tps_with_pending_acks(self, topics: Any = None) -> Iterator[TP]:
        return (TP(*partition) for partition in self._get_committable_offsets())

    @override
    def _new_offset(self, tp: TP) -> int | None:
        return self._get_committable_offsets().get(TopicPartition(*tp))

    def leave_group(self) -> None:
        cast(ConsumerThread, self._thread).leave_group()

    def _get_committable_offsets(self) -> Offsets:
        return cast(ConsumerGroupApp, self.app).get_committable_offsets()


class _Transport(aiokafka_driver.Transport):
    """Faust's aiokafka transport, with this module's `Consumer`."""

    Consumer = Consumer


class _ConsumerOnlyBootStrategy(BootStrategy):
    """Starts the Kafka consumer, but no producer."""

    enable_kafka_producer = False


class ConsumerGroupApp(DisklessApp):
    """A Faust app that only consumes. Its owner must set both callbacks before starting it."""

    BootStrategy = _ConsumerOnlyBootStrategy

    get_committable_offsets: Callable[[], Offsets]
    on_heartbeat: Callable[[float], None]
    """Called on the consumer thread with the monotonic send time of an acknowledged heartbeat."""

    @override
    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def rejoin_group(self) -> None:
        """Rejoin as a new member, so that the new generation ID marks older records as stale."""
        cast(Consumer, self.consumer).leave_group()

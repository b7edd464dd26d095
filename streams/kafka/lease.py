"""Fences a stage's output: the stage may write only while it is certain to own its partitions.

The group coordinator reassigns a member's partitions after one session timeout without a heartbeat.
The next owner resumes from the output that it finds, so output that arrived later would truncate or
duplicate an utterance. A member whose heartbeats are not acknowledged therefore discards its queued
output before the session can expire.
"""

import asyncio
import time
from collections.abc import Callable

from surtitle.schemas.events import Event
from surtitle.schemas.topics import Topic
from surtitle.streams.kafka.config import KafkaConfig
from surtitle.streams.kafka.producer import Producer
from surtitle.streams.transport import TransportError

# The minimum that a broker allows by default.
SESSION_TIMEOUT_S = 6.0
LEASE_MARGIN_S = 1.0
LEASE_DURATION_S = SESSION_TIMEOUT_S - LEASE_MARGIN_S
EXPIRY_CHECK_INTERVAL_S = 0.1


class ProducerLease:
    """A producer that works only between an assignment and its revocation or expiry."""

    def __init__(self, config: KafkaConfig, on_expiry: Callable[[], None]) -> None:
        self._config = config
        self._on_expiry = on_expiry
        self._producer = Producer(config)
        self._is_held = False
        self._expires_at_s = 0.0

    def acquire(self) -> None:
        """Accept output for `LEASE_DURATION_S`, or longer if the lease is renewed."""
        self._is_held = True
        self.renew(time.monotonic())

    def renew(self, heartbeat_sent_at_s: float) -> None:
        """Extend the lease from the monotonic send time of an acknowledged heartbeat."""
        self._expires_at_s = heartbeat_sent_at_s + LEASE_DURATION_S

    async def release(self, pending_deliveries: set[asyncio.Future[None]]) -> None:
        """Refuse new output, and wait for `pending_deliveries` until the lease would expire."""
        if not self._is_held:
            return
        self._is_held = False
        if not pending_deliveries:
            return
        remaining_s = self._expires_at_s - time.monotonic()
        _, incomplete_deliveries = await asyncio.wait(pending_deliveries, timeout=remaining_s)
        if incomplete_deliveries:
            self._discard_queued_output()

    def send_event(self, topic: Topic, event: Event) -> asyncio.Future[None]:
        """Queue `event`. The future fails with `TransportError` if the lease is not held."""
        # After the process was suspended, this can run before `monitor_expiry` does.
        self._check_expiry()
        if self._is_held:
            return self._producer.send_record(topic, topic.encode(event))
        delivery = asyncio.get_running_loop().create_future()
        delivery.set_exception(TransportError("the stage owns no partitions"))
        return delivery

    async def monitor_expiry(self) -> None:
        """Check the lease until cancelled."""
        while True:
            await asyncio.sleep(EXPIRY_CHECK_INTERVAL_S)
            self._check_expiry()

    def close(self) -> None:
        self._is_held = False
        self._producer.abort()

    def _check_expiry(self) -> None:
        if self._is_held and time.monotonic() > self._expires_at_s:
            self._discard_queued_output()
            self._on_expiry()

    def _discard_queued_output(self) -> None:
        """End the lease and replace the producer, which is unusable after an abort."""
        self.close()
        self._producer = Producer(self._config)

"""Tests that output queued for an unresponsive broker is discarded when the lease expires."""

import asyncio
import signal
import time
from contextlib import closing, contextmanager

import pytest

from surtitle.schemas.events import Status
from surtitle.schemas.topics import STATUS
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.kafka.lease import LEASE_DURATION_S, ProducerLease
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import TransportError

QUEUED_STATUS = Status(meeting="m", kind="gap", message="queued")
FRESH_STATUS = Status(meeting="m", kind="gap", message="fresh")


@contextmanager
def suspend_broker(kafka_broker):
    kafka_broker.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        kafka_broker.process.send_signal(signal.SIGCONT)


async def detect_expiry_in_monitor(lease, expired, deliveries):
    async with run_in_background(lease.monitor_expiry()):
        await expired.wait()


async def detect_expiry_in_send(lease, expired, deliveries):
    deliveries.add(lease.send_event(STATUS, QUEUED_STATUS))
    assert expired.is_set()


async def detect_expiry_in_release(lease, expired, deliveries):
    await lease.release(deliveries)


@pytest.mark.parametrize("transport", ["kafka"], indirect=True)
@pytest.mark.parametrize(
    "detect_expiry", [detect_expiry_in_monitor, detect_expiry_in_send, detect_expiry_in_release]
)
async def test_output_queued_before_expiry_never_reaches_topic(
    kafka_broker, transport, detect_expiry
):
    expired = asyncio.Event()
    # The lease is created during the suspension, so that its producer cannot send anything.
    with suspend_broker(kafka_broker):
        lease = ProducerLease(transport.config, expired.set)
        lease.acquire()
        deliveries = {lease.send_event(STATUS, QUEUED_STATUS)}
        lease.renew(time.monotonic() - LEASE_DURATION_S)
        await detect_expiry(lease, expired, deliveries)
    with closing(lease):
        results = await asyncio.gather(*deliveries, return_exceptions=True)
        assert {type(result) for result in results} == {TransportError}
        lease.acquire()
        await lease.send_event(STATUS, FRESH_STATUS)
    assert [event async for event in replay_events(transport, [STATUS])] == [FRESH_STATUS]

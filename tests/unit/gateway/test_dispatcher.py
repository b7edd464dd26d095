"""The bounded event queue of a client."""

import pytest

from surtitle.gateway.dispatcher import MAX_QUEUED_EVENTS, EventQueue
from surtitle.gateway.errors import ApiError
from surtitle.schemas.events import Status

MEETING_EVENTS = [
    Status(meeting="m", kind="gap", message=str(index)) for index in range(3 * MAX_QUEUED_EVENTS)
]


async def test_event_queue_delivers_every_event_to_fast_consumer():
    queue = EventQueue()
    iterator = aiter(queue)
    for event in MEETING_EVENTS:
        queue.put(event)
        assert await anext(iterator) == event


async def test_event_queue_raises_for_slow_consumer_after_overflow():
    queue = EventQueue()
    for event in MEETING_EVENTS:
        queue.put(event)
    with pytest.raises(ApiError, match="behind"):
        await anext(aiter(queue))

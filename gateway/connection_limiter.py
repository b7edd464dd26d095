"""Concurrency limits for the gateway's connections and expensive requests."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from http import HTTPStatus

from surtitle.gateway.errors import ApiError
from surtitle.gateway.lifecycle import Lifecycle


class SlotType(StrEnum):
    """A resource with its own concurrency limit. The value appears in error messages."""

    SPEAKER = "speakers"
    DECODER = "decoders"
    WEBRTC_PEER = "WebRTC peers"
    VIEWER = "viewers"
    FULL_REPLAY = "full replays"
    UPLOAD = "uploads"
    REPORT = "reports"


SLOT_LIMITS = {
    SlotType.SPEAKER: 2000,
    SlotType.DECODER: 200,
    SlotType.WEBRTC_PEER: 200,
    SlotType.VIEWER: 10_000,
    SlotType.FULL_REPLAY: 32,
    SlotType.UPLOAD: 8,
    SlotType.REPORT: 16,
}


class ConnectionLimiter:
    """Counts the slots in use, and rejects a request instead of queueing it if none is free."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._slot_counts = Counter[SlotType]()
        self._slot_released = asyncio.Event()

    @contextmanager
    def acquire_slot(self, slot_type: SlotType) -> Iterator[None]:
        """Hold a slot during the block. Raise 503 at the limit, or if the gateway is not ready."""
        self._lifecycle.require_ready()
        limit = SLOT_LIMITS[slot_type]
        if self._slot_counts[slot_type] >= limit:
            message = f"this gateway has reached its limit of {limit} {slot_type}"
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, message)
        self._slot_counts[slot_type] += 1
        try:
            yield
        finally:
            self._slot_counts[slot_type] -= 1
            self._slot_released.set()

    async def wait_until_released(self, slot_type: SlotType) -> None:
        """Wait until no slot of `slot_type` is in use."""
        while self._slot_counts[slot_type] > 0:
            self._slot_released.clear()
            await self._slot_released.wait()

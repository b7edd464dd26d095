"""The gateway's progress from startup to shutdown."""

import asyncio
from enum import Enum, auto
from http import HTTPStatus

from surtitle.gateway.errors import ApiError


class GatewayState(Enum):
    """The states of a gateway, in the order in which it passes through them."""

    STARTING = auto()
    READY = auto()
    # Speakers are disconnected. Viewers stay connected to receive the last subtitles.
    DRAINING = auto()
    # Viewers are disconnected too.
    STOPPED = auto()


class Lifecycle:
    """Holds the `GatewayState`, and lets connections wait for the shutdown transitions."""

    def __init__(self) -> None:
        self._state = GatewayState.STARTING
        self._draining = asyncio.Event()
        self._stopped = asyncio.Event()

    @property
    def is_draining(self) -> bool:
        """Whether the shutdown has begun. It stays true once the gateway has stopped."""
        return self._state in (GatewayState.DRAINING, GatewayState.STOPPED)

    def mark_ready(self) -> None:
        self._state = GatewayState.READY

    def mark_draining(self) -> None:
        self._state = GatewayState.DRAINING
        self._draining.set()

    def mark_stopped(self) -> None:
        self._state = GatewayState.STOPPED
        self._stopped.set()

    async def wait_until_draining(self) -> None:
        await self._draining.wait()

    async def wait_until_stopped(self) -> None:
        await self._stopped.wait()

    def require_ready(self) -> None:
        """Raise 503 unless the gateway accepts new connections."""
        if self._state is GatewayState.STARTING:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the gateway is starting: retry shortly")
        if self.is_draining:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the gateway is shutting down")

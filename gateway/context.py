"""The components that all of a gateway's handlers share."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import structlog

from surtitle.formats.cues import CueRules
from surtitle.gateway.auth import Authenticator
from surtitle.gateway.connection_limiter import ConnectionLimiter, SlotType
from surtitle.gateway.dispatcher import EventDispatcher
from surtitle.gateway.lifecycle import Lifecycle
from surtitle.gateway.meeting_feed import MeetingFeedPool
from surtitle.gateway.settings_writer import SettingsWriter
from surtitle.gateway.track_registry import TrackRegistry
from surtitle.gateway.write_rate_limiter import WriteRateLimiter
from surtitle.schemas.services import AnalyticsProvider, ReportProvider
from surtitle.streams import metrics
from surtitle.streams.transport import Transport
from surtitle.streams.views.registry import Views

# The delay before the viewers' sockets are closed, so that the last subtitles are delivered.
VIEWER_GRACE_PERIOD_S = 0.05

logger = structlog.get_logger()


class GatewayContext:
    """Constructs a gateway's components, and runs the two steps of its shutdown."""

    def __init__(
        self,
        transport: Transport,
        views: Views,
        authenticator: Authenticator,
        cue_rules: CueRules,
        report_service: ReportProvider,
        analytics: AnalyticsProvider,
        *,
        public_url: str | None = None,
        public_address: str | None = None,
        rtp_port: int | None = None,
    ) -> None:
        self.transport = transport
        self.views = views
        self.authenticator = authenticator
        self.cue_rules = cue_rules
        self.report_service = report_service
        self.analytics = analytics
        self.public_url = public_url
        self.public_address = public_address
        self.rtp_port = rtp_port

        self.lifecycle = Lifecycle()
        self.connection_limiter = ConnectionLimiter(self.lifecycle)
        self.write_rate_limiter = WriteRateLimiter()
        self.settings_writer = SettingsWriter(transport, views)
        self.dispatcher = EventDispatcher(transport)
        self.meeting_feeds = MeetingFeedPool(self.dispatcher, transport, views.settings)
        self.track_registry = TrackRegistry(self.dispatcher, self.settings_writer)
        # The event loop holds only weak references to tasks.
        self._track_tasks: set[asyncio.Task[None]] = set()

        # Export the counter with the value 0 before the first rejection.
        metrics.REFUSED_TRACKS.labels("gateway")

    def start_track_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run the ingestion of a track in a task that outlives the request, and log its failure."""
        task = asyncio.create_task(coroutine)
        self._track_tasks.add(task)
        task.add_done_callback(self._on_track_task_done)
        return task

    async def drain_speakers(self) -> None:
        """Reject new connections, end the open tracks, and wait until all of them have closed."""
        self.lifecycle.mark_draining()
        await self.connection_limiter.wait_until_released(SlotType.SPEAKER)

    async def disconnect_viewers(self) -> None:
        """Delete the closed tracks' settings, and signal the viewers' sockets to close."""
        self.settings_writer.flush_deletions()
        await asyncio.sleep(VIEWER_GRACE_PERIOD_S)
        self.lifecycle.mark_stopped()

    def _on_track_task_done(self, task: asyncio.Task[None]) -> None:
        self._track_tasks.remove(task)
        if not task.cancelled() and task.exception() is not None:
            logger.error("track task failed", exc_info=task.exception())

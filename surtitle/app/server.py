"""`surtitle serve`: runs the stages, the gateway and the health endpoints in one process."""

import asyncio
import signal
from collections.abc import AsyncIterator, Collection
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import structlog
from aiohttp import web

from surtitle.app.authentication import create_authenticator
from surtitle.app.model_provider import ModelProvider
from surtitle.app.pipeline import Pipeline, run_pipeline
from surtitle.app.report_service import ReportService
from surtitle.client.urls import build_http_url
from surtitle.errors import SurtitleError
from surtitle.flywheel.analytics import Analytics
from surtitle.flywheel.child_process import run_flywheel_command
from surtitle.flywheel.clickhouse import Store, open_store
from surtitle.flywheel.rollout_controller import RolloutController
from surtitle.flywheel.training_schedule import run_daily_training
from surtitle.gateway.app import create_app
from surtitle.gateway.auth import is_loopback
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.ingest.rtp import RtpReceiver
from surtitle.ipc.store import SharedStore
from surtitle.ipc.topics import serve_topics
from surtitle.settings import DEFAULT_GATEWAY_PORT, Settings
from surtitle.streams.concurrency import run_in_background, run_until_first_completes
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.kafka.transport import KafkaTransport
from surtitle.streams.transport import Transport
from surtitle.streams.views.registry import Views

DRAIN_TIMEOUT_S = 20
HTTP_SHUTDOWN_TIMEOUT_S = 2
LISTEN_BACKLOG = 1024
EPHEMERAL_PORT = 0

logger = structlog.get_logger()


class RunningServer(NamedTuple):
    """A server that is ready for audio."""

    url: str
    pipeline: Pipeline
    gateway: GatewayContext | None


@dataclass
class _HealthMonitor:
    """The state behind `/readyz` and `/healthz`, which respond before the pipeline exists."""

    gateway: GatewayContext | None
    pipeline: Pipeline | None = None

    def get_unready_components(self) -> list[str]:
        if self.gateway and self.gateway.lifecycle.is_draining:
            return ["shutdown"]
        if self.pipeline is None:
            return ["models"]
        return self.pipeline.get_unready_stages()

    def get_failed_components(self) -> list[str]:
        if self.pipeline is None:
            return []
        return self.pipeline.get_failed_stages()


async def serve_until_signaled(settings: Settings, stage_names: Collection[str]) -> None:
    """Run a server until SIGINT or SIGTERM, which drains it, or cancels an unfinished startup."""
    stop_requested = asyncio.Event()
    started = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)

    async def run_until_stopped() -> None:
        async with run_server(settings, stage_names):
            started.set()
            await stop_requested.wait()

    async def wait_for_stop_during_startup() -> None:
        await stop_requested.wait()
        if started.is_set():
            # Never completes: returning would cancel the server's drain.
            await asyncio.Future()

    await run_until_first_completes(run_until_stopped(), wait_for_stop_during_startup())
    logger.info("stopped")


@asynccontextmanager
async def run_server(
    settings: Settings, stage_names: Collection[str], *, wait_for_secondary_models: bool = True
) -> AsyncIterator[RunningServer]:
    """Run `stage_names` while the block runs. It is entered once the server accepts audio.

    A stage that fails permanently during startup does not block the entry: `/healthz` reports it.
    On exit, open tracks are completed, or left to the next owner of their Kafka partitions.
    """
    has_gateway = "gateway" in stage_names
    has_sink = "sink" in stage_names
    if has_gateway:
        _require_secret_unless_loopback(settings)
    model_provider = ModelProvider(settings)
    store = SharedStore(settings, may_open_embedded=has_sink)
    views = Views(settings.tenants)

    async with AsyncExitStack() as stack:
        transport = await stack.enter_async_context(_open_transport(settings))
        if has_sink:
            await stack.enter_async_context(store.serve_other_processes())
        gateway = _create_gateway(model_provider, transport, views, store) if has_gateway else None

        # The HTTP server starts before the models load, so that liveness probes succeed meanwhile.
        health_monitor = _HealthMonitor(gateway)
        url = await stack.enter_async_context(_serve_http(settings, gateway, health_monitor))
        if gateway:
            await stack.enter_async_context(run_in_background(gateway.dispatcher.run()))
            await gateway.dispatcher.ready.wait()
            if settings.rtp_port:
                rtp_endpoint = await _open_rtp_endpoint(gateway, settings.host, settings.rtp_port)
                stack.enter_context(closing(rtp_endpoint))

        pipeline = await stack.enter_async_context(
            run_pipeline(
                model_provider,
                transport,
                views,
                [name for name in stage_names if name != "gateway"],
                store=store,
                wait_for_secondary_models=wait_for_secondary_models,
            )
        )
        health_monitor.pipeline = pipeline
        if has_sink:
            await stack.enter_async_context(_run_flywheel_tasks(settings, pipeline, views, store))
        await pipeline.wait_until_started()
        if gateway:
            gateway.lifecycle.mark_ready()
        failed_stages = pipeline.get_failed_stages()
        if failed_stages:
            logger.error("started with failed stages", url=url, stages=failed_stages)
        else:
            logger.info("ready", url=url, stages=list(stage_names))

        server = RunningServer(url, pipeline, gateway)
        try:
            yield server
        finally:
            await _drain_server(server, is_embedded=not settings.broker)


def _require_secret_unless_loopback(settings: Settings) -> None:
    if not settings.secret and not is_loopback(settings.host):
        raise SurtitleError(
            f"set a secret before listening on {settings.host}: "
            "32 or more random characters, as SURTITLE_SECRET"
        )


@asynccontextmanager
async def _open_transport(settings: Settings) -> AsyncIterator[Transport]:
    """Connect to Kafka, or else open the embedded topics and serve them to commands."""
    async with AsyncExitStack() as stack:
        transport: Transport
        kafka_config = settings.get_kafka_config()
        if kafka_config:
            transport = await KafkaTransport.connect(kafka_config, create_topics=True)
            stack.push_async_callback(transport.close)
        else:
            transport = EmbeddedTransport(settings.data_dir)
            stack.push_async_callback(transport.close)
            await stack.enter_async_context(serve_topics(transport, settings.data_dir))
        yield transport


def _create_gateway(
    model_provider: ModelProvider, transport: Transport, views: Views, store: Store
) -> GatewayContext:
    settings = model_provider.settings
    return GatewayContext(
        transport,
        views,
        create_authenticator(settings),
        settings.cues,
        ReportService(model_provider),
        Analytics(store),
        public_url=settings.public_url,
        public_address=str(settings.public_address) if settings.public_address else None,
        rtp_port=settings.rtp_port,
    )


@asynccontextmanager
async def _serve_http(
    settings: Settings, gateway: GatewayContext | None, health_monitor: _HealthMonitor
) -> AsyncIterator[str]:
    """Serve the health endpoints and the API of `gateway`, and yield the base URL."""
    port = settings.port
    if port is None:
        port = DEFAULT_GATEWAY_PORT if gateway else EPHEMERAL_PORT
    application = create_app(
        gateway,
        get_unready_components=health_monitor.get_unready_components,
        get_failed_components=health_monitor.get_failed_components,
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=HTTP_SHUTDOWN_TIMEOUT_S)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, port, backlog=LISTEN_BACKLOG).start()
        except OSError as error:
            raise SurtitleError(
                f"cannot listen on {settings.host}:{port}: {error.strerror}; "
                "choose another with --port"
            ) from None
        _, bound_port, *_ = runner.addresses[0]
        yield build_http_url(settings.host, bound_port)
    finally:
        await runner.cleanup()


async def _open_rtp_endpoint(
    gateway: GatewayContext, host: str, port: int
) -> asyncio.BaseTransport:
    loop = asyncio.get_running_loop()
    try:
        endpoint, _ = await loop.create_datagram_endpoint(
            partial(RtpReceiver, gateway), local_addr=(host, port)
        )
    except OSError as error:
        raise SurtitleError(
            f"cannot listen for RTP on {host}:{port}: {error.strerror}; choose another port"
        ) from None
    return endpoint


def _run_flywheel_tasks(
    settings: Settings, pipeline: Pipeline, views: Views, store: Store
) -> AbstractAsyncContextManager[None]:
    """Run the background tasks of a process with a sink: rollout control and daily training."""
    run_command = partial(run_flywheel_command, settings.to_environment("data_dir", "broker"))
    sink_runner = pipeline.runners["sink"]

    def is_leader() -> bool:
        return sink_runner.is_leader

    rollout_controller = RolloutController(
        store, pipeline.transport, views.rollouts, settings.flywheel, run_command
    )
    return run_in_background(
        open_store(store),
        rollout_controller.run(),
        run_daily_training(settings.flywheel.train_at, is_leader, run_command),
    )


async def _drain_server(server: RunningServer, *, is_embedded: bool) -> None:
    """End the open tracks, deliver their last captions, and then disconnect the viewers.

    On Kafka the stages are not drained: the partitions' next owners reread the uncommitted input.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_TIMEOUT_S):
            if server.gateway:
                await server.gateway.drain_speakers()
            if is_embedded:
                await server.pipeline.drain()
            if server.gateway:
                await server.gateway.disconnect_viewers()

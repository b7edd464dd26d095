"""`surtitle demo`: plays a short sample meeting through a temporary server."""

import asyncio
import logging
import tempfile
from contextlib import aclosing
from pathlib import Path
from typing import Any, override

import click

import surtitle
from surtitle.agents.feedback.report import SpeakerReport
from surtitle.app.model_provider import ModelProvider
from surtitle.app.recognizer_lists import WHISPER_BASE
from surtitle.app.server import EPHEMERAL_PORT, RunningServer, run_server
from surtitle.app.stage_registry import STAGE_NAMES
from surtitle.audio.decoding import open_recording
from surtitle.cli.rendering.coaching import format_advice, format_report
from surtitle.cli.rendering.subtitles import LiveScreen, format_status
from surtitle.client import Client, in_real_time
from surtitle.client.gateway import GatewayConnection
from surtitle.gateway.auth import Principal, build_invitation_url, compute_expiry_s
from surtitle.gateway.context import GatewayContext
from surtitle.models.progress import progress_logger
from surtitle.schemas.coaching import AnnotatedUtterance, Hint
from surtitle.schemas.events import Meeting, Status, Update
from surtitle.schemas.tenants import DEFAULT_TENANT
from surtitle.schemas.topics import FEEDBACK, FILLERS, SETTINGS
from surtitle.settings import Settings
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import Transport

SAMPLE_DIRECTORY = Path(surtitle.__file__).parent / "sample"
MEETING = "demo"
SPEAKERS = ("Host", "Guest")
COACHED_PERSON = "guest"
SOURCE_LANGUAGE = "en"
TARGET_LANGUAGE = "de"
# Covers the sample speakers and users of the page. It is fixed, because model conversions in the
# background would distort the measured capacity.
MAX_SPEAKERS = 4
INVITATION_LIFETIME_S = 3600
# The time for the last subtitles to travel from the drained pipeline to the screen.
DELIVERY_GRACE_PERIOD_S = 0.3
# Reset to their defaults, so that the demo needs no credentials and uses no external service.
IGNORED_SETTINGS = (
    "broker",
    "api_keys",
    "operator_key",
    "secret",
    "clickhouse_url",
    "mlflow_url",
    "llm",
    "llm_url",
    "otlp_endpoint",
    "rtp_port",
    "public_url",
)


class _ScreenLogHandler(logging.Handler):
    """Prints log messages from any thread above the open captions of a `LiveScreen`."""

    def __init__(self, screen: LiveScreen) -> None:
        super().__init__()
        self._screen = screen
        self._loop = asyncio.get_running_loop()

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if not self._loop.is_closed():
            message = click.style(record.getMessage(), dim=True)
            self._loop.call_soon_threadsafe(self._screen.show_message, message)


async def run_demo(settings: Settings) -> None:
    """Play the sample meeting. It stores nothing, and listens only on the loopback interface."""
    with tempfile.TemporaryDirectory() as data_directory:
        demo_settings = _build_demo_settings(settings, Path(data_directory))
        screen = LiveScreen()
        progress_logger.handlers = [_ScreenLogHandler(screen)]
        async with run_server(
            demo_settings, STAGE_NAMES, wait_for_secondary_models=False
        ) as server:
            assert server.gateway is not None
            _print_invitation(server.gateway, server.url)
            await _play_meeting(server, screen)
            await _print_report(server.gateway)
    click.echo("\nNext: run `surtitle serve`, open its page and speak.")


def _build_demo_settings(settings: Settings, data_directory: Path) -> Settings:
    overrides: dict[str, Any] = {
        "host": "127.0.0.1",
        "port": settings.port or EPHEMERAL_PORT,
        "data_dir": data_directory,
        "preload": [f"{SOURCE_LANGUAGE}-{TARGET_LANGUAGE}"],
        "max_speakers": MAX_SPEAKERS,
    }
    for name in IGNORED_SETTINGS:
        overrides[name] = Settings.model_fields[name].default
    demo_settings = settings.model_copy(update=overrides)
    # Two speakers need no model for high load, and omitting it saves a conversion.
    demo_settings.smaller_asr_model = None
    if not settings.asr_model and not settings.asr_models:
        _pin_ready_recognizers(demo_settings)
    return demo_settings


def _pin_ready_recognizers(settings: Settings) -> None:
    """Pin the best models that need no download, so that the demo starts quickly."""
    provider = ModelProvider(settings)
    catalog = provider.recognizers

    def select_ready_name(names: list[str]) -> str:
        statuses = {name: provider.loader.get_recognizer_status(name) for name in names}
        return next((name for name in names if statuses[name].is_ready), WHISPER_BASE)

    settings.asr_model = select_ready_name(catalog.lists.get_names(SOURCE_LANGUAGE))
    # Alignment needs a Whisper model, which then also serves the other languages.
    settings.smaller_asr_model = select_ready_name(catalog.list_auxiliary_names())


def _print_invitation(gateway: GatewayContext, base_url: str) -> None:
    principal = Principal(
        tenant=DEFAULT_TENANT,
        role="host",
        meeting=MEETING,
        person=COACHED_PERSON,
        expires_s=compute_expiry_s(INVITATION_LIFETIME_S),
    )
    url = build_invitation_url(base_url, MEETING, gateway.authenticator.sign_token(principal))
    click.echo(f"Watch it on the page, as the guest sees it:\n{url}\n")


async def _play_meeting(server: RunningServer, screen: LiveScreen) -> None:
    transport = server.pipeline.transport
    meeting = Meeting(meeting=MEETING, title="Weekly meeting", translate_to=[TARGET_LANGUAGE])
    await transport.send(SETTINGS, meeting)
    client = Client(GatewayConnection(server.url, api_key=None), DEFAULT_TENANT)
    try:
        async with run_in_background(
            _show_subtitles(client, screen), _show_hints(transport, screen)
        ):
            await asyncio.gather(*(_send_sample_track(client, speaker) for speaker in SPEAKERS))
            await server.pipeline.drain()
            await asyncio.sleep(DELIVERY_GRACE_PERIOD_S)
    finally:
        await client.connection.close()


async def _send_sample_track(client: Client, speaker: str) -> None:
    person = speaker.lower()
    with open_recording(SAMPLE_DIRECTORY / f"{person}.opus") as decoder:
        await client.speak(
            in_real_time(decoder),
            meeting=MEETING,
            track=person,
            person=person,
            speaker=speaker,
            languages=[SOURCE_LANGUAGE],
        )


async def _show_subtitles(client: Client, screen: LiveScreen) -> None:
    async with aclosing(client.follow(MEETING)) as events:
        async for event in events:
            if isinstance(event, Update):
                screen.show_update(event)
            elif isinstance(event, Status):
                screen.show_message(format_status(event))


async def _show_hints(transport: Transport, screen: LiveScreen) -> None:
    async for item in transport.follow([FEEDBACK]):
        if isinstance(item, Hint):
            message = f"Only for the {item.person}: {format_advice(item.advice)}"
            screen.show_message(click.style(message, fg="green"))


async def _print_report(gateway: GatewayContext) -> None:
    events = replay_events(gateway.transport, [FILLERS])
    utterances = [event async for event in events if isinstance(event, AnnotatedUtterance)]
    report = gateway.report_service.build_report(
        utterances, COACHED_PERSON, profile=None, meeting_kind=""
    )
    if isinstance(report, SpeakerReport):
        click.echo(f"\nThe guest's report:\n{format_report(report)}")

"""Commands that run and operate the service."""

import sys
from typing import Any

import click

from surtitle.app.stage_registry import PIPELINE_STAGE_NAMES, STAGE_NAMES
from surtitle.cli.execution import initialize_command, run_coroutine, run_with_client
from surtitle.cli.options import connection_options, storage_options
from surtitle.errors import SurtitleError

# Without a broker no other process can supply these, and captions need them all.
REQUIRED_EMBEDDED_STAGES = {"gateway", "asr", "subtitles"}
AUTOMATIC_LOAD_LEVEL = "auto"
LOAD_LEVEL_CHOICES = ("0", "1", "2", "3", "4", AUTOMATIC_LOAD_LEVEL)


@click.command("demo")
@click.option("--port", type=int, help="For the page.  [default: any free port]")
def play_demo(port: int | None) -> None:
    """Play a short sample meeting through the whole system."""
    from surtitle.cli.demo import run_demo

    run_coroutine(run_demo(initialize_command(port=port)))


@click.command("serve")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="[default: 8000 for a gateway, or else any free port]")
@click.option("--rtp-port", type=int, help="Receive RTP on this UDP port.")
@click.option(
    "--stage", "stage_names", type=click.Choice(STAGE_NAMES), multiple=True, help="Run only these."
)
@storage_options
def run_service(stage_names: tuple[str, ...], **overrides: Any) -> None:
    """Run the service, embedded or on Kafka."""
    from surtitle.app.logging_config import configure_logging
    from surtitle.settings import load_settings

    settings = load_settings(**overrides)
    configure_logging(settings.log_level)
    stage_names = stage_names or STAGE_NAMES
    missing_stages = sorted(REQUIRED_EMBEDDED_STAGES.difference(stage_names))
    if missing_stages and not settings.broker:
        raise SurtitleError(
            f"--stage omits {', '.join(missing_stages)}: "
            "stages in separate processes need a --broker between them"
        )

    from surtitle.app.server import serve_until_signaled

    run_coroutine(serve_until_signaled(settings, stage_names))


@click.command("status")
@connection_options
def show_status(**overrides: Any) -> None:
    """Show each worker's lag and load level."""
    from surtitle.cli.rendering.tables import format_load_table

    reports = run_with_client(lambda client: client.connection.get_load_reports(), **overrides)
    if not reports:
        raise SurtitleError("no stage is running: start the stages with `surtitle serve`")
    click.echo(format_load_table(reports))


@click.command("pin")
@click.argument("stage", type=click.Choice(PIPELINE_STAGE_NAMES))
@click.argument("level", type=click.Choice(LOAD_LEVEL_CHOICES))
@connection_options
def pin_load_level(stage: str, level: str, **overrides: Any) -> None:
    """Fix a stage's load level, or let it follow the lag again."""
    pinned_level = None if level == AUTOMATIC_LOAD_LEVEL else int(level)
    run_with_client(
        lambda client: client.connection.pin_load_level(stage, pinned_level), **overrides
    )


@click.command("doctor")
@storage_options
def check_installation(**overrides: Any) -> None:
    """Check the broker, the store, the registry and the models."""
    from surtitle.app.model_provider import ModelProvider
    from surtitle.cli.doctor import format_check_result, run_checks

    model_provider = ModelProvider(initialize_command(**overrides))
    has_failure = False
    for result in run_checks(model_provider):
        click.echo(format_check_result(result))
        if not result.is_success:
            has_failure = True
    if has_failure:
        sys.exit(1)


COMMANDS = (play_demo, run_service, show_status, pin_load_level, check_installation)

"""The root command, and the entry point of the `surtitle` executable."""

import os
import sys

import click

from surtitle.cli.commands import flywheel, meetings, models, offline, privacy, service
from surtitle.cli.environment import configure_libraries
from surtitle.errors import SurtitleError

# After each inference step, a model thread waits up to this long to reacquire the GIL.
GIL_SWITCH_INTERVAL_S = 0.0005

COMMANDS = [
    *flywheel.COMMANDS,
    *meetings.COMMANDS,
    *models.COMMANDS,
    *offline.COMMANDS,
    *privacy.COMMANDS,
    *service.COMMANDS,
]


@click.group(
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="surtitle")
@click.option(
    "--config",
    "config_path",
    metavar="FILE",
    help="A TOML file of settings.  [default: surtitle.toml]",
)
def root_command(config_path: str | None) -> None:
    """Self-hosted live captions, translated subtitles and a speaking coach for meetings."""
    if config_path:
        # An environment variable, so that child processes read the same file.
        os.environ["SURTITLE_CONFIG"] = config_path


def main() -> None:
    """Run the command line. A `SurtitleError` exits with status 1 and a one-line message."""
    configure_libraries()
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
    try:
        root_command(prog_name="surtitle")
    except SurtitleError as error:
        sys.exit(f"surtitle: {error}")

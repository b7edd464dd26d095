"""Click arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

type CommandFunction = Callable[..., Any]

PATH_TYPE = click.Path(path_type=Path)


def combine_options(
    *options: Callable[[CommandFunction], CommandFunction],
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds `options` to a command, listed in that order in its help."""

    def add_options(command: CommandFunction) -> CommandFunction:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


audio_argument = click.argument("audio_path", type=PATH_TYPE, metavar="AUDIO")
file_argument = click.argument("path", type=PATH_TYPE, metavar="FILE")

spoken_languages_option = click.option(
    "--from",
    "languages",
    multiple=True,
    metavar="LANG",
    help="The spoken language; repeat it to allow several. Detected if omitted.",
)
diarize_option = click.option(
    "--speakers", "diarize", is_flag=True, help="Distinguish speakers by their voices."
)
broker_option = click.option("--broker", metavar="HOST:PORT", help="A Kafka broker.")
tenant_option = click.option("--tenant", help="The tenant, where there are several.")
output_format_option = click.option(
    "--format", "output_format", type=click.Choice(["txt", "json"]), default="txt"
)

connection_options = combine_options(
    broker_option,
    click.option("--url", help="A gateway.  [default: http://127.0.0.1:8000]"),
)
storage_options = combine_options(
    broker_option,
    click.option(
        "--data-dir", metavar="DIR", help="The directory of the embedded store and topics."
    ),
)
language_pair_options = combine_options(
    click.option("--from", "source_language", metavar="LANG", required=True),
    click.option("--to", "target_language", metavar="LANG", required=True),
)
export_options = combine_options(
    click.option(
        "--format", "export_format", type=click.Choice(["txt", "json", "vtt", "srt"]), default="txt"
    ),
    click.option("--bilingual", is_flag=True, help="Show the translation under the original."),
)

"""Command-line arguments that several benchmarks take."""

from collections.abc import Callable, Mapping
from pathlib import Path

import click

from surtitle.app.recognizer_lists import WHISPER_BASE

DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)

stream_directory_argument = click.argument("stream_directory", type=DIRECTORY_TYPE)
text_directory_argument = click.argument("text_directory", type=DIRECTORY_TYPE)
manifest_argument = click.argument("manifest_path", type=FILE_TYPE, metavar="MANIFEST")
parallel_text_argument = click.argument(
    "parallel_text_path", type=FILE_TYPE, metavar="PARALLEL_TEXT"
)
detect_language_option = click.option(
    "--detect", "detects_language", is_flag=True, help="Do not tell the systems the language."
)
pinned_model_option = click.option(
    "--model",
    "model_name",
    default=WHISPER_BASE,
    show_default=True,
    help="The model that the default lists are compared with.",
)


def create_parts_argument(parts_by_name: Mapping[str, Callable]) -> Callable:
    """Return the variadic argument `parts`: the functions that the user names, or else all."""

    def select_parts(context, parameter, part_names):
        if not part_names:
            return list(parts_by_name.values())
        return [parts_by_name[name] for name in part_names]

    return click.argument(
        "parts", nargs=-1, type=click.Choice(parts_by_name), callback=select_parts
    )

"""The duration of commands and API requests, on a typical input and on one ten times as large.

\b
commands  subcommands of `surtitle`, including their startup
routes    HTTP requests to a running server
"""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import click

from benchmarks.common.arguments import create_parts_argument, stream_directory_argument
from benchmarks.common.json_lines import write_json_lines
from benchmarks.common.results import record_result
from benchmarks.common.servers import create_scratch_directory, open_embedded_server
from benchmarks.common.streams import concatenate_streams, read_streams
from benchmarks.common.synthetic_data import generate_names, populate_meeting
from surtitle.audio.pcm import decode_s16le
from surtitle.flywheel.example_files import read_translation_examples
from surtitle.flywheel.tasks import GENERAL_SET_DIRECTORY
from tests.support.processes import run_command
from tests.support.speech import write_audio

SCALES = (1, 10)
# The size of each input at scale 1.
AUDIO_DURATION_S = 30
EXAMPLE_COUNT = 30
GLOSSARY_TERM_COUNT = 500
MEETING_LINE_COUNT = 300
# The delay before a meeting's routes are timed, during which the stages store its lines.
BASE_PROCESSING_DELAY_S = 8
PROCESSING_DELAY_PER_SCALE_S = 1

LANGUAGE_OPTIONS = ("--from=en", "--to=de")
# Success, and the flywheel's outcomes "rejected" and "too little data".
EXPECTED_EXIT_CODES = (0, 3, 4)
# These commands take no input, so they run only at scale 1.
INPUTLESS_COMMANDS = {
    "doctor": ["doctor"],
    "models": ["models"],
    "invite": ["invite", "m"],
    "help": ["--help"],
}


class TimedOutput(NamedTuple):
    """A command's standard output, and how long the command took."""

    stdout: str
    elapsed_s: float


def build_glossary_csv(scale):
    rows = [f"{name},{name}a\n" for name in generate_names(GLOSSARY_TERM_COUNT * scale)]
    return "en,de\n" + "".join(rows)


def time_command(*arguments, **options):
    started_at_s = time.monotonic()
    result = run_command(*arguments, **options)
    elapsed_s = time.monotonic() - started_at_s
    assert result.returncode in EXPECTED_EXIT_CODES, result.stderr
    return TimedOutput(result.stdout, round(elapsed_s, ndigits=1))


def measure_command_durations_s(streams, scale, directory):
    """Write inputs of `scale` into `directory`, and return each command's duration."""
    stream = concatenate_streams(streams, max_duration_s=AUDIO_DURATION_S * scale)
    audio_path = write_audio(directory / "audio.wav", decode_s16le(stream.pcm))
    glossary_path = directory / "glossary.csv"
    glossary_path.write_text(build_glossary_csv(scale))
    general_set = read_translation_examples(GENERAL_SET_DIRECTORY / "translation.csv", "en", "de")
    examples = general_set[: EXAMPLE_COUNT * scale]
    rows = [{"en": example.source, "de": example.correction} for example in examples]
    examples_path = write_json_lines(directory / "examples.jsonl", rows)
    source_text = "".join(f"{example.source}\n" for example in examples)

    caption_output = time_command("caption", audio_path, "--format=json", "--speakers")
    transcript_path = directory / "transcript.json"
    transcript_path.write_text(caption_output.stdout)
    durations_s = {"caption json": caption_output.elapsed_s}

    arguments_by_name = {
        "caption": ["caption", audio_path],
        "coach audio": ["coach", audio_path],
        "coach transcript": ["coach", transcript_path],
        "translate": ["translate", *LANGUAGE_OPTIONS, "--glossary", glossary_path],
        "flywheel import": ["flywheel", "import", examples_path, *LANGUAGE_OPTIONS],
        "flywheel evaluate": ["flywheel", "evaluate", examples_path, *LANGUAGE_OPTIONS],
        "flywheel status": ["flywheel", "status"],
        # `flywheel import` names its meetings after the file.
        "privacy erase": ["privacy", "erase", "--meeting", f"{examples_path.name} part 1"],
    }
    if scale == 1:
        arguments_by_name |= INPUTLESS_COMMANDS
    for name, arguments in arguments_by_name.items():
        output = time_command(*arguments, stdin=source_text.encode(), data_dir=directory)
        durations_s[name] = output.elapsed_s
    return durations_s


def measure_commands(stream_directory):
    streams = read_streams(stream_directory)
    for scale in SCALES:
        with create_scratch_directory() as directory:
            durations_s = measure_command_durations_s(streams, scale, directory)
        record_result(f"commands:x{scale}:seconds", durations_s)


async def measure_route_durations_ms(service_client, scale):
    """Populate a meeting of `scale`, and return each request's duration."""
    meeting_client = replace(service_client, meeting=f"m{scale}")
    host_client = await meeting_client.create_client_with_role("host", person=f"p{scale}")
    await populate_meeting(host_client, MEETING_LINE_COUNT * scale)
    await asyncio.sleep(BASE_PROCESSING_DELAY_S + PROCESSING_DELAY_PER_SCALE_S * scale)
    glossary_csv = build_glossary_csv(scale).encode()
    oldest_line, *_ = await host_client.wait_for_lines()
    correction = {
        "track": oldest_line["track"],
        "utterance": oldest_line["utterance"],
        "text": "Hello.",
    }
    requests_by_name = {
        "transcript txt": partial(host_client.request, "GET", "transcript", format="txt"),
        "transcript vtt": partial(host_client.request, "GET", "transcript", format="vtt"),
        "history": partial(host_client.request, "GET", "history"),
        "report": partial(host_client.request, "GET", "report"),
        "review": partial(host_client.request, "GET", "review"),
        "me": partial(host_client.request, "GET", "me"),
        "correction": partial(host_client.request, "POST", "corrections", json=correction),
        "write minutes": partial(host_client.request, "POST", "minutes"),
        "minutes md": partial(host_client.request, "GET", "minutes", format="md"),
        "glossary": partial(host_client.request, "PUT", "glossary", data=glossary_csv),
        "tokens": partial(host_client.request, "POST", "tokens", json={"role": "viewer"}),
        "dashboard": partial(service_client.request, "GET", "/v1/dashboard"),
        "openapi": partial(service_client.request, "GET", "/openapi.json"),
    }
    durations_ms = {}
    for name, send_request in requests_by_name.items():
        started_at_s = time.monotonic()
        await send_request()
        elapsed_s = time.monotonic() - started_at_s
        durations_ms[name] = round(elapsed_s * 1000)
    return durations_ms


async def measure_routes_at_all_scales():
    async with open_embedded_server() as service_client:
        for scale in SCALES:
            durations_ms = await measure_route_durations_ms(service_client, scale)
            record_result(f"routes:x{scale}:ms", durations_ms)


def measure_routes(_stream_directory):
    asyncio.run(measure_routes_at_all_scales())


@click.command(help=__doc__)
@stream_directory_argument
@create_parts_argument({"commands": measure_commands, "routes": measure_routes})
def main(stream_directory, parts):
    for measure_part in parts:
        measure_part(stream_directory)


if __name__ == "__main__":
    main()

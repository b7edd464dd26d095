"""`surtitle send`, `watch`, `export` and `status`, through a gateway and through Kafka."""

import subprocess
from typing import NamedTuple

import pytest

from tests.support.identifiers import make_meeting_name
from tests.support.processes import SURTITLE_COMMAND, build_environment, run_command
from tests.support.texts import GREETING, assert_transcript_matches

# It contains the ANSI sequence that clears a terminal.
SPEAKER = "Host\x1b[2J"
SANITIZED_SPEAKER = "Host [2J"


class WatchedLine(NamedTuple):
    """A line of the output of `surtitle watch`."""

    speaker: str
    text: str


def build_connection_flag(server):
    settings = server.client_settings
    if "broker" in settings:
        return f"--broker={settings['broker']}"
    return f"--url={settings['url']}"


def run_client_command(server, *arguments):
    return run_command(*arguments, build_connection_flag(server), **server.client_settings)


@pytest.fixture(scope="module")
def recorded_meeting(module_server, greeting_path):
    """The name of a meeting into which `surtitle send` has played the greeting."""
    meeting = make_meeting_name()
    flags = ["--meeting", meeting, "--track=a", "--speaker", SPEAKER]
    result = run_client_command(module_server, "send", greeting_path, *flags)
    assert result.returncode == 0, result.stderr
    return meeting


@pytest.fixture(scope="module")
def watched_line(module_server, recorded_meeting):
    """The meeting's first final line. Depending on it ensures that recognition has finished."""
    command = [*SURTITLE_COMMAND, "watch", recorded_meeting, build_connection_flag(module_server)]
    environment = build_environment(**module_server.client_settings)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        speaker, _, text = process.stdout.readline().partition(": ")
        process.terminate()
    return WatchedLine(speaker, text)


def test_watch_prints_sent_speech(watched_line):
    assert_transcript_matches(watched_line.text, GREETING)


def test_watch_replaces_control_characters_in_speaker(watched_line):
    assert watched_line.speaker == SANITIZED_SPEAKER


@pytest.mark.usefixtures("watched_line")
def test_export_writes_webvtt_with_voice_tag(module_server, recorded_meeting):
    result = run_client_command(module_server, "export", recorded_meeting, "--format=vtt")
    assert result.stdout.startswith("WEBVTT\n\n00:00:00.")
    assert f"<v {SANITIZED_SPEAKER}>Good morning" in result.stdout


@pytest.mark.usefixtures("watched_line")
def test_export_in_missing_language_lists_available_languages(module_server, recorded_meeting):
    result = run_client_command(module_server, "export", recorded_meeting, "--lang=ja")
    assert "only in en" in result.stderr


@pytest.mark.usefixtures("watched_line")
def test_status_lists_running_stages(module_server):
    rows = run_client_command(module_server, "status").stdout.splitlines()
    stage_names = {row.split()[0] for row in rows}
    assert stage_names >= {"asr", "subtitles", "translation"}

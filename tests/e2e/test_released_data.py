"""Data that release 0.1.0 stored opens whole.

The tests use only documented routes and commands and the topic codec, and share no code with other
tests, so that no refactoring has to change them. A response may gain fields, but never lose any.
"""

import base64
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import platformdirs
import pytest

from surtitle.schemas.topics import CATALOGUE, Record

pytestmark = pytest.mark.live

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
RELEASE_DIRECTORY = FIXTURE_DIRECTORY / "release_0_1_0"
EXPECTED = json.loads((RELEASE_DIRECTORY / "expected.json").read_bytes())
RECORD_LINES = (RELEASE_DIRECTORY / "records.jsonl").read_bytes().splitlines()
STORED_RECORDS = [json.loads(line) for line in RECORD_LINES]
TOPICS_BY_NAME = {topic.name: topic for topic in CATALOGUE}

ORIGINAL_DATA_DIRECTORY = "/var/lib/surtitle"
ONE_HOUR_AFTER_WRITING = datetime(2090, 1, 2, 10, tzinfo=UTC)
STARTUP_TIMEOUT_S = 500
SURTITLE_COMMAND = [sys.executable, "-m", "surtitle"]


def assert_contains(actual, expected, path="$"):
    """Assert that two JSON values are equal, except that objects in `actual` may have more keys."""
    match expected:
        case dict():
            for key, expected_value in expected.items():
                assert key in actual, f"{path}.{key} is missing"
                assert_contains(actual[key], expected_value, f"{path}.{key}")
        case list():
            assert len(actual) == len(expected), path
            for index, expected_item in enumerate(expected):
                assert_contains(actual[index], expected_item, f"{path}[{index}]")
        case _:
            assert actual == expected, path


def relocate_model_uris(data_directory):
    """Point the rollouts, which hold absolute URIs of model files, at `data_directory`."""
    statement = """UPDATE log SET value = CAST(replace(CAST(value AS TEXT), ?, ?) AS BLOB)
        WHERE topic = 'rollouts'"""
    with closing(sqlite3.connect(data_directory / "topics.sqlite", autocommit=True)) as database:
        database.execute(statement, (f"file://{ORIGINAL_DATA_DIRECTORY}", data_directory.as_uri()))


def create_cache_directory(cache_directory):
    """Share converted models with other tests, but no trained model: that must come from MLflow."""
    default_cache_directory = platformdirs.user_cache_path("surtitle")
    converted_models = Path(os.environ.get("SURTITLE_CACHE_DIR", default_cache_directory), "models")
    converted_models.mkdir(parents=True, exist_ok=True)
    cache_directory.mkdir()
    (cache_directory / "models").symlink_to(converted_models)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The environment variables that select a copy of the released data directory."""
    root_directory = tmp_path_factory.mktemp("released")
    data_directory = root_directory / "data"
    cache_directory = root_directory / "cache"
    with tarfile.open(RELEASE_DIRECTORY / "data_directory.tar.xz") as archive:
        archive.extractall(data_directory)
    relocate_model_uris(data_directory)
    create_cache_directory(cache_directory)
    return os.environ | {
        "SURTITLE_DATA_DIR": str(data_directory),
        "SURTITLE_CACHE_DIR": str(cache_directory),
        "PYTHONPATH": str(FIXTURE_DIRECTORY / "shifted_clock"),
        "CLOCK_SHIFT_S": str(round(ONE_HOUR_AFTER_WRITING.timestamp() - time.time())),
    }


def wait_until_ready(process, client):
    deadline_s = time.monotonic() + STARTUP_TIMEOUT_S
    while time.monotonic() < deadline_s:
        assert process.poll() is None, f"the server exited with status {process.returncode}"
        with suppress(httpx.TransportError):
            if client.get("/readyz").is_success:
                return
        time.sleep(0.1)
    pytest.fail(f"the server was not ready after {STARTUP_TIMEOUT_S} s")


@pytest.fixture(scope="module")
def client(environment):
    """An HTTP client of a server that has opened the released data directory."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*SURTITLE_COMMAND, "serve", "--port", str(port)]
    with (
        subprocess.Popen(command, env=environment) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            wait_until_ready(process, client)
            yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def run_command(environment, client):
    """Run a command beside the server, and return its decoded JSON output."""

    def run(*arguments):
        output = subprocess.check_output([*SURTITLE_COMMAND, *arguments], env=environment)
        return json.loads(output)

    return run


@pytest.mark.parametrize("path", EXPECTED["routes"])
def test_route_returns_stored_data(client, path):
    response = client.get(path).raise_for_status()
    assert_contains(response.json(), EXPECTED["routes"][path])


@pytest.mark.parametrize("path", EXPECTED["private_routes"])
def test_private_route_returns_stored_data_of_person(client, path):
    claims = {"role": "speaker", "person": "guest"}
    token = client.post("/v1/meetings/weekly/tokens", json=claims).json()["token"]
    response = client.get(path, headers={"Authorization": f"Bearer {token}"}).raise_for_status()
    assert_contains(response.json(), EXPECTED["private_routes"][path])


@pytest.mark.parametrize("command", EXPECTED["commands"])
def test_command_prints_stored_data(run_command, command):
    assert_contains(run_command(*command.split()), EXPECTED["commands"][command])


def test_erased_meeting_stays_erased(client):
    assert client.get("/v1/meetings/erased/transcript").status_code == 404


def test_registered_filler_model_labels_phrase_that_it_was_trained_on(run_command, tmp_path):
    words = []
    for index, text in enumerate(["we", "reviewed", "as", "it", "were", "the", "budget"]):
        words.append({"text": f" {text}", "start_ms": index * 300, "end_ms": (index + 1) * 300})
    transcript_path = tmp_path / "transcript.json"
    transcript_path.write_text(json.dumps({"words": words}))

    output = run_command("coach", transcript_path, "--from", "en", "--format", "json")

    (report,) = output["speakers"]
    assert [filler["text"] for filler in report["fillers"]] == ["as it were"]


@pytest.mark.parametrize("stored", STORED_RECORDS, ids=lambda stored: stored["topic"])
def test_stored_record_is_decoded_without_loss(stored):
    topic = TOPICS_BY_NAME[stored["topic"]]
    headers = [(name, value.encode()) for name, value in stored["headers"].items()]
    is_binary = "value_base64" in stored
    value = base64.b64decode(stored["value_base64"]) if is_binary else stored["value"].encode()

    event = topic.decode(Record(stored["key"].encode(), value, headers))
    encoded = topic.encode(event)

    assert encoded.key.decode() == stored["key"]
    assert set(headers) <= set(encoded.headers)
    if is_binary:
        assert encoded.value == value
    else:
        assert_contains(json.loads(encoded.value), json.loads(value))

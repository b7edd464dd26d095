"""The manual's Python client example runs as it stands, and so does that of release 0.1.0."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import start_server
from tests.support.speech import synthesize_speech, write_audio

pytestmark = pytest.mark.live

PROJECT_DIRECTORY = Path(__file__).parents[2]
RELEASED_EXAMPLE_PATH = PROJECT_DIRECTORY / "tests/fixtures/release_0_1_0/client_example.py.txt"


def read_examples():
    """Return the source code of each distinct example."""
    manual = (PROJECT_DIRECTORY / "docs/usage.md").read_text()
    current_example = re.search(r"## The Python client.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    return sorted({current_example, RELEASED_EXAMPLE_PATH.read_text()})


@pytest.mark.parametrize("source_code", read_examples(), ids=lambda _: "example")
def test_client_example_prints_transcript(source_code, tmp_path):
    write_audio(
        tmp_path / "talk.wav", synthesize_speech("Good morning, and welcome to the meeting.")
    )
    # The example's meeting has a fixed name, so it gets a server of its own.
    with start_server(tmp_path, "gateway", "asr", "subtitles") as server:
        environment = os.environ | {"SURTITLE_URL": server.wait_until_ready().url}
        command = [sys.executable, "-c", source_code]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert "welcome to the meeting" in output.lower()

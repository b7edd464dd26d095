"""Fixtures that the command-line tests share."""

import pytest

from tests.support.speech import synthesize_speech, write_audio
from tests.support.texts import GREETING


@pytest.fixture(scope="session")
def greeting_path(tmp_path_factory):
    """An MP4 file with `GREETING` as AAC, at a sample rate that requires resampling."""
    path = tmp_path_factory.mktemp("greeting") / "speech.mp4"
    return write_audio(path, synthesize_speech(GREETING), codec="aac", sample_rate=44_100)

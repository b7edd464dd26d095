"""An error that a user can cause exits with status 1 and a one-line message."""

import shutil

import av
import pytest

from infra.kafka import find_free_port
from tests.support.processes import run_command

NON_UTF8_INPUT = "Café".encode("latin-1")
# A RIFF signature, followed by about 5 kB that are not a valid header.
CORRUPT_WAV_DATA = b"RIFF" + bytes(range(256)) * 20
FRAME_RATE = 1
FRAME_SIZE = 16


def write_video_without_audio(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", FRAME_RATE, width=FRAME_SIZE, height=FRAME_SIZE)
        frame = av.VideoFrame(FRAME_SIZE, FRAME_SIZE, "yuv420p")
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


@pytest.fixture(scope="module")
def input_directory(greeting_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    shutil.copy(greeting_path, directory / "speech.mp4")
    (directory / "empty.wav").touch()
    (directory / "corrupt.wav").write_bytes(CORRUPT_WAV_DATA)
    (directory / "typo.toml").write_text('brokker = "x"')
    write_video_without_audio(directory / "video-only.mp4")
    return directory


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("caption missing.wav", "No such file"),
        ("caption empty.wav", "it is empty"),
        ("caption corrupt.wav", "not audio or video"),
        ("caption video-only.mp4", "no audio track"),
        ("caption .", "Is a directory"),
        ("caption speech.mp4 --from elvish", "unknown language 'elvish'"),
        ("caption speech.mp4 --from tlh", "does not support the language tlh"),
        ("translate --from en --to xx", "unknown language 'xx'"),
        ("translate --from en --to tlh", "opus-mt-en-tlh"),
        ("translate --from en --to de", "not UTF-8"),
        ("serve --broker 127.0.0.1:{port}", "cannot use Kafka at 127.0.0.1"),
        ("watch m --broker 127.0.0.1:{port}", "cannot use Kafka at 127.0.0.1"),
        ("send speech.mp4 --meeting m --track t --url http://127.0.0.1:{port}", "cannot reach"),
        ("serve --host 0.0.0.0", "set a secret"),
        ("caption speech.mp4 --glossary typo.toml", "no header row"),
        ("coach missing.json", "No such file"),
        ("flywheel rollback", "no trained model"),
        ("serve --stage asr", "need a --broker"),
        ("--config typo.toml serve", "brokker: there is no such setting"),
        ("--config missing.toml serve", "cannot read the settings"),
    ],
)
def test_command_with_invalid_input_prints_one_line_error(
    command_line, expected_message, input_directory, monkeypatch
):
    monkeypatch.chdir(input_directory)
    arguments = command_line.format(port=find_free_port()).split()
    result = run_command(*arguments, stdin=NON_UTF8_INPUT)
    assert result.returncode == 1
    (error_line,) = result.stderr.splitlines()
    assert expected_message in error_line

"""The on-disk cache of converted models, with a fake converter process."""

import logging
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from surtitle.models.conversion import cache as cache_module
from surtitle.models.conversion.cache import ConversionCache
from surtitle.models.errors import ModelError
from surtitle.models.progress import progress_logger

TIMEOUT_S = 10
THREAD_COUNT = 4


class FakeConverter:
    """Replaces `subprocess.run`. It records each command and returns the configured result."""

    def __init__(self):
        self.commands = []
        self.exit_status = 0
        self.stderr = ""

    def __call__(self, command, **_options):
        self.commands.append(command)
        return subprocess.CompletedProcess(command, self.exit_status, "", self.stderr)


@pytest.fixture
def converter(monkeypatch):
    converter = FakeConverter()
    monkeypatch.setattr(subprocess, "run", converter)
    return converter


@pytest.fixture
def cache(tmp_path):
    return ConversionCache(tmp_path / "cache")


@pytest.fixture
def checkpoint_directory(tmp_path):
    directory = tmp_path / "checkpoint"
    directory.mkdir()
    (directory / "config.json").write_text("{}")
    return directory


def test_ensure_converted_from_concurrent_threads_converts_once(
    cache, checkpoint_directory, converter
):
    barrier = threading.Barrier(THREAD_COUNT)

    def convert_after_barrier():
        barrier.wait(TIMEOUT_S)
        return cache.ensure_converted(str(checkpoint_directory), "cpu")

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        futures = [executor.submit(convert_after_barrier) for _ in range(THREAD_COUNT)]

    assert all(future.result().is_dir() for future in futures)
    assert len(converter.commands) == 1


def test_ensure_converted_reports_progress_under_display_name(
    cache, checkpoint_directory, converter, caplog, monkeypatch
):
    monkeypatch.setattr(progress_logger, "propagate", True)
    caplog.set_level(logging.INFO, progress_logger.name)

    cache.ensure_converted(str(checkpoint_directory), "cpu", display_name="surtitle-fillers")

    assert caplog.messages[0] == "Converting surtitle-fillers for this machine (only once)"


def test_ensure_converted_after_converter_failure_raises_last_stderr_line(
    cache, checkpoint_directory, converter
):
    converter.exit_status = 1
    converter.stderr = "a warning\nit is a bert model\n"

    with pytest.raises(ModelError, match=r"cannot convert .*checkpoint: it is a bert model$"):
        cache.ensure_converted(str(checkpoint_directory), "cpu")

    assert not cache.is_converted(str(checkpoint_directory), "cpu")


def test_is_converted_after_checkpoint_change_returns_false(cache, checkpoint_directory, converter):
    cache.ensure_converted(str(checkpoint_directory), "cpu")

    (checkpoint_directory / "config.json").write_text('{"model_type": "t5"}')

    assert not cache.is_converted(str(checkpoint_directory), "cpu")


def test_is_converted_after_format_change_returns_false(
    cache, checkpoint_directory, converter, monkeypatch
):
    cache.ensure_converted(str(checkpoint_directory), "cpu")

    monkeypatch.setattr(cache_module, "FORMAT_VERSION", cache_module.FORMAT_VERSION + 1)

    assert not cache.is_converted(str(checkpoint_directory), "cpu")

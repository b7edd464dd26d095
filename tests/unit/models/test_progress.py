"""The progress messages of downloads and conversions."""

import logging
import queue
import re
import threading
from logging.handlers import QueueHandler

import pytest

from surtitle.models import progress
from surtitle.models.errors import ModelError
from surtitle.models.progress import progress_logger, report_conversion, report_download

TIMEOUT_S = 10


@pytest.fixture
def log_records(caplog):
    """A queue that receives the progress logger's records from any thread."""
    caplog.set_level(logging.INFO, progress_logger.name)
    records = queue.SimpleQueue()
    handler = QueueHandler(records)
    progress_logger.addHandler(handler)
    yield records
    progress_logger.removeHandler(handler)


def drain_messages(log_records):
    return [log_records.get().getMessage() for _ in range(log_records.qsize())]


def test_report_conversion_logs_start_and_end(log_records):
    with report_conversion("whisper"):
        pass

    start_message, end_message = drain_messages(log_records)
    assert start_message == "Converting whisper for this machine (only once)"
    assert re.fullmatch(r"Converted whisper in \d+ s", end_message)


def test_report_conversion_logs_elapsed_time_while_running(log_records, monkeypatch):
    monkeypatch.setattr(progress, "REPORT_INTERVAL_S", 0.001)

    with report_conversion("whisper"):
        log_records.get(timeout=TIMEOUT_S)  # The start message.
        periodic_record = log_records.get(timeout=TIMEOUT_S)

    assert re.fullmatch(r"Converting whisper: \d+ s", periodic_record.getMessage())


def test_report_conversion_after_failure_logs_no_end(log_records):
    with pytest.raises(ModelError), report_conversion("whisper"):
        raise ModelError("unsupported architecture")

    assert drain_messages(log_records) == ["Converting whisper for this machine (only once)"]


def test_report_download_logs_byte_counts(log_records):
    with report_download("whisper") as tqdm_class:
        tqdm_class(total=3).update(1)  # The bar that counts files.
        tqdm_class(total=290_000_000, unit="B").update(120_000_000)

    assert drain_messages(log_records) == ["Downloading whisper: 120 of 290 MB"]


def test_report_download_with_tqdm_disabled_logs_byte_counts(log_records):
    with report_download("whisper") as tqdm_class:
        tqdm_class(total=290_000_000, unit="B", disable=True).update(120_000_000)

    assert drain_messages(log_records) == ["Downloading whisper: 120 of 290 MB"]


def test_report_download_leaves_no_thread_running():
    initial_threads = set(threading.enumerate())

    with report_download("whisper") as tqdm_class:
        tqdm_class(total=3).update(3)

    assert set(threading.enumerate()) <= initial_threads


def test_report_download_of_cached_files_logs_nothing(log_records):
    with report_download("whisper") as tqdm_class:
        tqdm_class(total=3).update(3)
        tqdm_class(total=0, unit="B")

    assert drain_messages(log_records) == []

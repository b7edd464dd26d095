"""Configures logging to standard error: JSON lines, or readable lines on a terminal."""

import logging
import sys
import time
import traceback
from typing import NamedTuple, override

import structlog
from structlog.typing import ExcInfo, Processor

from surtitle.models.progress import progress_logger

APPLICATION_LOGGER_NAME = "surtitle"
# This project's subclasses of Faust's services log through the standard library, under this name.
FAUST_SUBCLASS_LOGGER_NAME = "surtitle.streams"
KAFKA_ERROR_INTERVAL_S = 10


class _CallSite(NamedTuple):
    """The source location of a logging call."""

    path: str
    line_number: int


class _LibraryLogFilter(logging.Filter):
    """Drops library records below ERROR, and rate-limits aiokafka's errors.

    A library's debug records can contain speech text. A root logger level is not enough, because
    some libraries set their own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._last_logged_s_by_call_site: dict[_CallSite, float] = {}

    @override
    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == APPLICATION_LOGGER_NAME:
            return True
        if record.levelno < logging.ERROR:
            return False
        if not record.name.startswith("aiokafka"):
            return True
        # While a broker is unreachable, aiokafka logs hundreds of errors per second.
        call_site = _CallSite(record.pathname, record.lineno)
        now_s = time.monotonic()
        last_logged_s = self._last_logged_s_by_call_site.get(call_site)
        if last_logged_s is not None and now_s - last_logged_s < KAFKA_ERROR_INTERVAL_S:
            return False
        self._last_logged_s_by_call_site[call_site] = now_s
        return True


def configure_logging(level: str) -> None:
    """Log the application's records at `level` and above, and the libraries' errors."""
    shared_processors: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
    ]
    handler = logging.StreamHandler()
    handler.setFormatter(_create_formatter(shared_processors))
    handler.addFilter(_LibraryLogFilter())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger(APPLICATION_LOGGER_NAME).setLevel(level.upper())
    logging.getLogger(FAUST_SUBCLASS_LOGGER_NAME).setLevel(logging.ERROR)

    # Model downloads and conversions are shown as plain lines, at every log level.
    progress_logger.setLevel(logging.INFO)
    progress_logger.handlers = [logging.StreamHandler()]
    progress_logger.propagate = False

    structlog.configure(
        processors=[*shared_processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger(APPLICATION_LOGGER_NAME),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


def _create_formatter(shared_processors: list[Processor]) -> logging.Formatter:
    renderer: Processor
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer()
    else:
        renderer = structlog.processors.JSONRenderer()
    return structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[*shared_processors, structlog.stdlib.add_logger_name],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.ExceptionRenderer(_format_exception_without_message),
            renderer,
        ],
    )


def _format_exception_without_message(exc_info: ExcInfo) -> str:
    """Format only the traceback and the type, because the message could contain speech text."""
    exception_type, _, exception_traceback = exc_info
    return "".join(traceback.format_tb(exception_traceback)) + exception_type.__name__

"""Starts temporary Surtitle deployments, and reads their resource usage."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from infra.kafka import KafkaBroker
from surtitle.app.stage_registry import PIPELINE_STAGE_NAMES
from tests.support.api_client import ApiClient
from tests.support.processes import SurtitleServer, fetch_text, start_server

MEETING = "m"
BYTES_PER_MB = 2**20


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory, which is deleted on exit."""
    with TemporaryDirectory() as directory_name:
        yield Path(directory_name)


def open_http_session() -> aiohttp.ClientSession:
    """Return a session without aiohttp's limit of 100 concurrent connections."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


@contextmanager
def run_kafka_broker() -> Iterator[KafkaBroker]:
    """Yield a running broker with empty storage."""
    with create_scratch_directory() as directory:
        broker = KafkaBroker(directory)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()


@contextmanager
def run_surtitle(*stage_names: str, **settings) -> Iterator[SurtitleServer]:
    """Yield a ready server process that runs `stage_names`, or all stages if none is given."""
    with (
        create_scratch_directory() as directory,
        start_server(directory, *stage_names, **settings) as server,
    ):
        yield server.wait_until_ready()


@contextmanager
def run_deployment(
    *, use_kafka: bool, asr_worker_count: int = 0, **settings
) -> Iterator[SurtitleServer]:
    """Yield a ready server with a gateway.

    By default it runs all stages. With `asr_worker_count`, it runs only the gateway and the
    subtitles stage, and each ASR worker is a separate process that is pinned to one core.
    """
    with ExitStack() as exit_stack:
        if use_kafka:
            settings["broker"] = exit_stack.enter_context(run_kafka_broker()).address
        for cpu_core in range(asr_worker_count):
            exit_stack.enter_context(run_surtitle("asr", cpu_core=cpu_core, **settings))
        stage_names = ["gateway", "subtitles"] if asr_worker_count else []
        yield exit_stack.enter_context(run_surtitle(*stage_names, **settings))


@asynccontextmanager
async def open_embedded_server(*stage_names: str, **settings) -> AsyncIterator[ApiClient]:
    """Run one server process without Kafka, and yield a client for `MEETING`."""
    with run_surtitle(*stage_names, **settings) as server:
        async with open_http_session() as session:
            yield ApiClient(session, server.url, MEETING)


@asynccontextmanager
async def open_split_deployment() -> AsyncIterator[ApiClient]:
    """Run the gateway and the other stages as two processes on Kafka, and yield a client."""
    with (
        run_kafka_broker() as broker,
        run_surtitle(*PIPELINE_STAGE_NAMES, broker=broker.address, preload=["en-de"]),
        run_surtitle("gateway", broker=broker.address) as gateway,
    ):
        async with open_http_session() as session:
            yield ApiClient(session, gateway.url, MEETING)


def fetch_metric_by_stage(base_url: str, sample_name: str) -> dict[str, float]:
    """Return the values of the Prometheus samples named `sample_name` by their `stage` label."""
    values_by_stage = {}
    for family in text_string_to_metric_families(fetch_text(f"{base_url}/metrics")):
        for sample in family.samples:
            if sample.name == sample_name:
                values_by_stage[sample.labels["stage"]] = sample.value
    return values_by_stage


def get_resident_memory_mb(process: psutil.Process) -> int:
    return process.memory_info().rss // BYTES_PER_MB

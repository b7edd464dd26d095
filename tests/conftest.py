"""The test environment, the markers and the shared fixtures.

Fixtures import the product lazily, so that unit tests do not pay for importing the whole service.
"""

import inspect
import json
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import hypothesis
import pytest

from surtitle.cli.environment import LIBRARY_ENVIRONMENT
from tests.support.identifiers import make_meeting_name, make_tenant_name
from tests.support.requirements import require_dependency, require_program

TESTS_DIRECTORY = Path(__file__).parent
SUITE_MARKERS = ("unit", "integration", "e2e")
SERVER_FIXTURES = ("embedded_server", "kafka_server")
LIVE_FIXTURES = {*SERVER_FIXTURES, "kafka_broker", "server", "module_server"}
CLICKHOUSE_TEST_URL = os.environ.get("CLICKHOUSE_TEST_URL")
STORE_BACKENDS = ["embedded", "server"] if CLICKHOUSE_TEST_URL else ["embedded"]
STORE_RETENTION_DAYS = 90
# A fixed limit, because the measured capacity depends on the load of the machine.
MAX_SPEAKERS = 100
# Smaller and faster than the defaults. `default_asr_models` and `build_environment` remove them.
TEST_ASR_MODEL_NAMES = ["openai/whisper-base", "openai/whisper-tiny"]
TEST_ASR_MODELS = {"*": TEST_ASR_MODEL_NAMES, "zh": TEST_ASR_MODEL_NAMES}


def _configure_environment(data_directory):
    """Isolate the tests from the user's settings and data. Only the model cache is shared."""
    os.environ.update(LIBRARY_ENVIRONMENT)
    for name in list(os.environ):
        if name.startswith("SURTITLE_") and name != "SURTITLE_CACHE_DIR":
            del os.environ[name]
    os.environ["SURTITLE_DEVICE"] = "cpu"
    os.environ["SURTITLE_ASR_MODELS"] = json.dumps(TEST_ASR_MODELS)
    os.environ["SURTITLE_DATA_DIR"] = data_directory


_default_data_directory = tempfile.TemporaryDirectory()
_configure_environment(_default_data_directory.name)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test with its suite directory, and with `live` if it runs on the real clock."""
    for item in items:
        suite = item.path.relative_to(TESTS_DIRECTORY).parts[0]
        if suite in SUITE_MARKERS:
            item.add_marker(suite)
        if suite != "unit" and _uses_real_clock(item):
            item.add_marker("live")


def _uses_real_clock(item):
    if inspect.iscoroutinefunction(item.function):
        return True
    return not LIVE_FIXTURES.isdisjoint(item.fixturenames)


@pytest.fixture
def tenant():
    return make_tenant_name()


@pytest.fixture
def meeting():
    return make_meeting_name()


@pytest.fixture
def default_asr_models(monkeypatch):
    """Removes `TEST_ASR_MODELS`, so that settings have the real defaults or can pin `asr_model`."""
    monkeypatch.delenv("SURTITLE_ASR_MODELS")


@pytest.fixture(scope="session")
def model_provider():
    """A provider with the test settings, so that the session loads each model once."""
    from surtitle.app.model_provider import ModelProvider
    from surtitle.settings import Settings

    return ModelProvider(Settings())


@pytest.fixture(scope="session")
def kafka_broker(tmp_path_factory):
    from infra.kafka import KafkaBroker, is_kafka_available

    require_dependency(is_kafka_available(), "Java and Maven, to run Kafka")
    broker = KafkaBroker(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker
    broker.stop(signal.SIGKILL)


@pytest.fixture(params=["embedded", "kafka"])
async def transport(request, tmp_path):
    """Each transport in turn, with empty topics."""
    if request.param == "embedded":
        from surtitle.streams.embedded.transport import EmbeddedTransport

        open_transport = EmbeddedTransport(tmp_path)
    else:
        from tests.support.kafka_topics import connect_kafka_transport, make_isolated_topic_settings

        topic_settings = make_isolated_topic_settings(request.getfixturevalue("kafka_broker"))
        open_transport = await connect_kafka_transport(topic_settings, create_topics=True)
    yield open_transport
    await open_transport.close()


@contextmanager
def _run_shared_server(directory, **topic_settings):
    """Run a server with all stages, and assert on exit that it shuts down cleanly."""
    from infra.kafka import find_free_port
    from tests.support.processes import start_server

    with start_server(
        directory,
        preload=["en-de"],
        rtp_port=find_free_port(),
        max_speakers=MAX_SPEAKERS,
        **topic_settings,
    ) as shared_server:
        yield shared_server.wait_until_ready()
        assert shared_server.stop() == 0
        assert "Traceback" not in shared_server.read_log()


@pytest.fixture(scope="session")
def embedded_server(tmp_path_factory):
    """A running server on the embedded transport."""
    with _run_shared_server(tmp_path_factory.mktemp("embedded-server")) as shared_server:
        yield shared_server


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory, kafka_broker):
    """A running server on the Kafka transport."""
    from tests.support.kafka_topics import make_isolated_topic_settings

    directory = tmp_path_factory.mktemp("kafka-server")
    topic_settings = make_isolated_topic_settings(kafka_broker)
    with _run_shared_server(directory, **topic_settings) as shared_server:
        yield shared_server


@pytest.fixture(params=SERVER_FIXTURES)
def server(request):
    """The running server of each transport in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module", params=SERVER_FIXTURES)
def module_server(request):
    """The same servers as `server`, for module-scoped fixtures."""
    return request.getfixturevalue(request.param)


@pytest.fixture
async def api_client(embedded_server, meeting):
    """A client for `meeting` on the embedded server."""
    from tests.support.api_client import open_api_client

    async with open_api_client(embedded_server.url, meeting) as client:
        yield client


@pytest.fixture
async def server_api_client(server, meeting):
    """A client for `meeting` on the server of each transport in turn."""
    from tests.support.api_client import open_api_client

    async with open_api_client(server.url, meeting) as client:
        yield client


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """The base URL of a llama.cpp server's OpenAI-compatible API."""
    require_program("llama-server")
    from tests.support.llama_server import start_llama_server

    with start_llama_server(tmp_path_factory.mktemp("llama")) as llama_server:
        llama_server.wait_until_ready()
        yield f"{llama_server.url}/v1"


@pytest.fixture(scope="module", params=STORE_BACKENDS)
def store(request, tmp_path_factory):
    """An embedded ClickHouse store, and then the server at CLICKHOUSE_TEST_URL if that is set."""
    from surtitle.flywheel.clickhouse import ClickHouseStore

    is_embedded = request.param == "embedded"
    location = tmp_path_factory.mktemp("store") if is_embedded else CLICKHOUSE_TEST_URL
    clickhouse_store = ClickHouseStore(location, STORE_RETENTION_DAYS)
    yield clickhouse_store
    clickhouse_store.close()

"""A server that requires credentials, shared by the gateway's end-to-end tests."""

import pytest

from tests.support.api_client import open_api_client
from tests.support.processes import start_server
from tests.support.secured_gateway import API_KEY_SUFFIX, DEFAULT_API_KEY, SERVER_SETTINGS

# The Base64 encoding of `{"`, with which every JWT starts.
JWT_PREFIX = "eyJ"


@pytest.fixture(scope="package")
def secured_server(tmp_path_factory):
    """A server with API keys. On teardown, its log must have no credential and no traceback."""
    directory = tmp_path_factory.mktemp("secured")
    with start_server(directory, "gateway", "asr", "subtitles", **SERVER_SETTINGS) as server:
        yield server.wait_until_ready()
        assert server.stop() == 0
        log = server.read_log()
        assert JWT_PREFIX not in log
        assert API_KEY_SUFFIX not in log
        assert "Traceback" not in log


@pytest.fixture
async def service_client(secured_server, meeting):
    """A client for `meeting` on the secured server, with the API key of the tenant `red`."""
    async with open_api_client(secured_server.url, meeting, DEFAULT_API_KEY) as client:
        yield client

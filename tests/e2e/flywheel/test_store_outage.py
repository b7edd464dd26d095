"""Tests of an embedded server whose store is unreachable, and then reachable after a restart."""

import asyncio
from http import HTTPStatus
from typing import NamedTuple

import pytest

from infra.kafka import find_free_port
from tests.support.api_client import open_api_client
from tests.support.identifiers import make_meeting_name
from tests.support.processes import start_server
from tests.support.texts import GREETING, PLAN
from tests.support.waiting import wait_until

STAGES = ("gateway", "asr", "subtitles", "sink")
TEXTS = (GREETING, PLAN)

pytestmark = pytest.mark.live


class OutageResponses(NamedTuple):
    """What the gateway returned while the store was unreachable."""

    lines: list[dict]
    dashboard_status: int


async def send_lines(server_url):
    async with open_api_client(server_url, make_meeting_name()) as client:
        await client.send_text_lines(*TEXTS)
        lines = await client.wait_for_lines(len(TEXTS))
        return OutageResponses(lines, await client.get_status("GET", "/v1/dashboard"))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("store-outage") / "data"


@pytest.fixture(scope="module")
def outage_responses(data_directory):
    """Send lines to a server whose `clickhouse_url` is a closed local port, and kill it."""
    unreachable_url = f"http://127.0.0.1:{find_free_port()}"
    with start_server(
        data_directory.parent, *STAGES, data_dir=data_directory, clickhouse_url=unreachable_url
    ) as server:
        server.wait_until_ready()
        return asyncio.run(send_lines(server.url))


def test_captions_are_delivered_during_store_outage(outage_responses):
    assert len(outage_responses.lines) == len(TEXTS)


def test_dashboard_returns_503_during_store_outage(outage_responses):
    assert outage_responses.dashboard_status == HTTPStatus.SERVICE_UNAVAILABLE


@pytest.mark.usefixtures("outage_responses")
async def test_lines_from_store_outage_are_stored_after_restart(data_directory, meeting):
    with start_server(data_directory.parent, *STAGES, data_dir=data_directory) as server:
        server.wait_until_ready()
        async with open_api_client(server.url, meeting) as client:

            async def fetch_line_counts():
                dashboard = await client.request("GET", "/v1/dashboard")
                return dashboard["models"]

            line_counts = await wait_until(fetch_line_counts)

    assert line_counts == [{"model": "client", "n_lines": len(TEXTS)}]

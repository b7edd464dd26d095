"""The health endpoints of a server reflect the state of its stages."""

from http import HTTPStatus

import pytest
from structlog.testing import capture_logs

from surtitle.agents.subtitles.stage import SubtitlesStage
from surtitle.app.server import run_server
from surtitle.settings import Settings
from surtitle.streams import supervisor
from surtitle.streams.runner import StageRunner
from tests.support.api_client import open_api_client
from tests.support.waiting import wait_until

SERVER_STAGES = ("subtitles", "feedback")


def raise_runtime_error(*arguments, **keyword_arguments):
    raise RuntimeError("the stage has a bug")


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path, port=0)


async def test_running_server_passes_health_probes(settings):
    async with (
        run_server(settings, SERVER_STAGES) as server,
        open_api_client(server.url, meeting=None) as client,
    ):
        assert await client.get_status("GET", "/healthz") == HTTPStatus.OK
        assert await client.get_status("GET", "/readyz") == HTTPStatus.OK


async def test_healthz_names_only_stage_that_exhausted_its_restarts(settings, monkeypatch):
    monkeypatch.setattr(supervisor, "RESTART_DELAY_S", 0)
    monkeypatch.setattr(SubtitlesStage, "tick", raise_runtime_error)
    async with (
        run_server(settings, SERVER_STAGES) as server,
        open_api_client(server.url, meeting=None) as client,
    ):
        await wait_until(server.pipeline.get_failed_stages)
        response = await client.send_request("GET", "/healthz")
    assert response.status == HTTPStatus.SERVICE_UNAVAILABLE
    assert response.body == "failed: subtitles\n"


@pytest.fixture
def failing_startup(monkeypatch):
    """Makes every stage exhaust its restarts before it becomes ready."""
    monkeypatch.setattr(supervisor, "RESTART_DELAY_S", 0)
    monkeypatch.setattr(StageRunner, "start_processing", raise_runtime_error)


@pytest.mark.usefixtures("failing_startup")
@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
async def test_probe_fails_after_stages_failed_during_startup(settings, path):
    async with (
        run_server(settings, SERVER_STAGES) as server,
        open_api_client(server.url, meeting=None) as client,
    ):
        assert await client.get_status("GET", path) == HTTPStatus.SERVICE_UNAVAILABLE


@pytest.mark.usefixtures("failing_startup")
async def test_server_with_failed_stages_does_not_log_ready(settings):
    with capture_logs() as log_entries:
        async with run_server(settings, SERVER_STAGES):
            messages = [entry["event"] for entry in log_entries]
    assert "ready" not in messages
    assert "started with failed stages" in messages

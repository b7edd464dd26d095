"""The liveness and readiness probes."""

from http import HTTPStatus

from aiohttp import test_utils

from surtitle.gateway.app import create_app
from tests.support.api_client import ApiResponse


async def request_probe(path, *, unready_components=(), failed_components=()):
    """Request `path` from the application of a process that runs no gateway."""
    app = create_app(
        None,
        get_unready_components=lambda: unready_components,
        get_failed_components=lambda: failed_components,
    )
    async with test_utils.TestClient(test_utils.TestServer(app)) as client:
        response = await client.get(path)
        return ApiResponse(response.status, await response.text())


async def test_healthz_returns_503_naming_failed_stages():
    response = await request_probe("/healthz", failed_components=["asr", "sink"])
    assert response == ApiResponse(HTTPStatus.SERVICE_UNAVAILABLE, "failed: asr, sink\n")


async def test_healthz_during_startup_returns_200():
    response = await request_probe("/healthz", unready_components=["models"])
    assert response == ApiResponse(HTTPStatus.OK, "ok\n")


async def test_readyz_during_startup_returns_503_naming_unready_components():
    response = await request_probe("/readyz", unready_components=["models"])
    assert response == ApiResponse(HTTPStatus.SERVICE_UNAVAILABLE, "waiting for: models\n")

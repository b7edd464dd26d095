"""The aiohttp application: health and metrics on every process, the API and page on a gateway."""

from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from surtitle.gateway.api.openapi import build_openapi_document
from surtitle.gateway.api.route_table import ROUTES
from surtitle.gateway.context import GatewayContext
from surtitle.gateway.errors import json_error_middleware
from surtitle.gateway.websocket import MAX_MESSAGE_BYTES

PAGE_DIRECTORY = Path(__file__).parent / "page"
PAGE_FILENAMES_BY_PATH = {
    "/": "index.html",
    "/overlay": "overlay.html",
    "/dashboard": "dashboard.html",
}
# `frame-ancestors` must be the last directive: the configured origins are appended to it.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'self'"
)
SECURITY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache, private",
}
CORS_HEADERS = {
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
    "Access-Control-Expose-Headers": "Location",
    "Vary": "Origin",
}


def create_app(
    gateway: GatewayContext | None,
    *,
    get_unready_components: Callable[[], Sequence[str]],
    get_failed_components: Callable[[], Sequence[str]],
) -> web.Application:
    """Create the application of a process. Without `gateway` it has only probes and metrics.

    `/readyz` fails while `get_unready_components` returns any name. `/healthz` fails while
    `get_failed_components` does: those components recover only if the process is restarted.
    """

    async def check_liveness(_request: web.Request) -> web.Response:
        failed_components = get_failed_components()
        if failed_components:
            return _build_probe_failure("failed", failed_components)
        return web.Response(text="ok\n")

    async def check_readiness(_request: web.Request) -> web.Response:
        unready_components = get_unready_components()
        if unready_components:
            return _build_probe_failure("waiting for", unready_components)
        return web.Response(text="ready\n")

    app = web.Application(middlewares=[json_error_middleware], client_max_size=MAX_MESSAGE_BYTES)
    app.router.add_get("/healthz", check_liveness)
    app.router.add_get("/readyz", check_readiness)
    app.router.add_get("/metrics", make_aiohttp_handler())
    if gateway is not None:
        _add_gateway_routes(app, gateway)
    return app


def _build_probe_failure(label: str, components: Sequence[str]) -> web.Response:
    text = f"{label}: {', '.join(components)}\n"
    return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text=text)


def _add_gateway_routes(app: web.Application, gateway: GatewayContext) -> None:
    app.on_response_prepare.append(partial(_add_response_headers, gateway.authenticator.origins))
    for route in ROUTES:
        handler = partial(route.handle_request, gateway)
        app.add_routes([web.route(route.http_method, route.path, handler)])
    for path, filename in PAGE_FILENAMES_BY_PATH.items():
        app.router.add_get(path, partial(_serve_page, filename))
    app.router.add_options("/v1/{rest:.*}", _handle_cors_preflight)
    app.router.add_get("/openapi.json", _serve_openapi_document)
    app.router.add_static("/page", PAGE_DIRECTORY)


async def _add_response_headers(
    allowed_origins: Sequence[str], request: web.Request, response: web.StreamResponse
) -> None:
    headers = response.headers
    headers.update(SECURITY_HEADERS)
    headers["Content-Security-Policy"] = " ".join([CONTENT_SECURITY_POLICY, *allowed_origins])
    origin = request.headers.get("Origin")
    if request.path.startswith("/page/"):
        # Any site may load the web component.
        headers["Access-Control-Allow-Origin"] = "*"
    elif origin and origin in allowed_origins:
        headers.update(CORS_HEADERS)
        headers["Access-Control-Allow-Origin"] = origin


async def _handle_cors_preflight(_request: web.Request) -> web.Response:
    return web.Response(status=HTTPStatus.NO_CONTENT)


async def _serve_openapi_document(_request: web.Request) -> web.Response:
    return web.json_response(build_openapi_document(ROUTES))


async def _serve_page(filename: str, _request: web.Request) -> web.FileResponse:
    return web.FileResponse(PAGE_DIRECTORY / filename)

"""The lifetime of a WebSocket: its concurrent tasks, keepalive, token expiry and close codes."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from surtitle.gateway.auth import Principal
from surtitle.gateway.errors import REPORTABLE_ERRORS, ApiError, to_api_error
from surtitle.gateway.lifecycle import Lifecycle
from surtitle.gateway.request_context import RequestContext
from surtitle.streams.concurrency import run_until_first_completes

# Also the limit for the body of an HTTP request.
MAX_MESSAGE_BYTES = 4 * 2**20
PING_INTERVAL_S = 20
CLOSE_TIMEOUT_S = 2
# A control frame has at most 125 bytes, of which the close code takes two (RFC 6455, 5.5).
MAX_CLOSE_REASON_BYTES = 123


def create_websocket() -> web.WebSocketResponse:
    """Create a response that accepts the subprotocols by which browsers send a credential."""
    return web.WebSocketResponse(
        protocols=["token", "bearer"],
        max_msg_size=MAX_MESSAGE_BYTES,
        compress=False,
        timeout=CLOSE_TIMEOUT_S,
    )


async def send_json(websocket: web.WebSocketResponse, message: object) -> None:
    await websocket.send_frame(msgspec.json.encode(message), WSMsgType.TEXT)


async def run_websocket(
    context: RequestContext,
    websocket: web.WebSocketResponse,
    *coroutines: Coroutine[Any, Any, Any],
) -> None:
    """Run `coroutines` until one of them finishes or the token expires, then close `websocket`.

    A reportable error is sent to the client before the close frame, and is not raised.
    """
    api_error = None
    try:
        await run_until_first_completes(
            *coroutines, _send_pings(websocket), raise_when_expired(context.principal)
        )
    except ConnectionError:
        return
    except REPORTABLE_ERRORS as error:
        api_error = to_api_error(error)
    with suppress(ConnectionError, TimeoutError):
        async with asyncio.timeout(CLOSE_TIMEOUT_S):
            if api_error is None:
                await websocket.close()
            else:
                await _close_with_error(websocket, api_error)


async def run_send_only_websocket(
    context: RequestContext, websocket: web.WebSocketResponse, sender: Coroutine[Any, Any, None]
) -> None:
    """Run `sender` for a client that only reads, until it disconnects or the gateway stops."""
    await run_websocket(
        context,
        websocket,
        sender,
        _discard_messages(websocket),
        _raise_when_stopped(context.gateway.lifecycle),
    )


async def raise_when_expired(principal: Principal) -> None:
    """Wait until the caller's token expires, then raise 401. An API key never expires."""
    if principal.expires_s:
        await asyncio.sleep(principal.expires_s - time.time())
    else:
        await asyncio.Future()
    raise ApiError(HTTPStatus.UNAUTHORIZED, "the token has expired: request a new one")


async def _raise_when_stopped(lifecycle: Lifecycle) -> None:
    await lifecycle.wait_until_stopped()
    raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the gateway is shutting down")


async def _discard_messages(websocket: web.WebSocketResponse) -> None:
    """Read until the client disconnects. aiohttp handles control frames only during a read."""
    async for _message in websocket:
        pass


async def _send_pings(websocket: web.WebSocketResponse) -> None:
    """Keep proxies from closing an idle connection, and let TCP detect a dead peer."""
    while True:
        await asyncio.sleep(PING_INTERVAL_S)
        await websocket.ping()


async def _close_with_error(websocket: web.WebSocketResponse, error: ApiError) -> None:
    description = str(error)
    message = {"type": "Error", "description": description, "retryable": error.is_retryable}
    await send_json(websocket, message)
    close_code = WSCloseCode.TRY_AGAIN_LATER if error.is_retryable else WSCloseCode.POLICY_VIOLATION
    # The reason must be valid UTF-8, so a character that the truncation splits is dropped.
    reason = description.encode()[:MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
    await websocket.close(code=close_code, message=reason.encode())

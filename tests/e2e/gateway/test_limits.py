"""The limits on request size and write rate."""

import io
from http import HTTPStatus

from surtitle.gateway.websocket import MAX_MESSAGE_BYTES
from surtitle.gateway.write_rate_limiter import MAX_WRITES_PER_WINDOW

MEBIBYTE = 2**20
OVERSIZED_BODY_BYTES = MAX_MESSAGE_BYTES + MEBIBYTE
# The count restarts with each window, so more than one window's limit may be accepted.
MAX_ATTEMPT_COUNT = 10 * MAX_WRITES_PER_WINDOW


async def test_oversized_body_returns_413_with_reason(service_client):
    oversized_file = io.BytesIO(bytes(OVERSIZED_BODY_BYTES))
    response = await service_client.send_request("PUT", "glossary", data=oversized_file)
    assert response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    assert "size" in response.body["error"]


async def test_writes_over_rate_limit_return_429(service_client):
    accepted_count = 0
    while accepted_count < MAX_ATTEMPT_COUNT:
        status = await service_client.get_status("DELETE", "glossary")
        if status != HTTPStatus.NO_CONTENT:
            break
        accepted_count += 1
    assert status == HTTPStatus.TOO_MANY_REQUESTS
    assert accepted_count >= MAX_WRITES_PER_WINDOW

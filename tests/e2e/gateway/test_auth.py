"""Authentication, roles, tenant isolation and cross-origin access."""

import time
from dataclasses import replace
from http import HTTPStatus

import aiohttp
import jwt
import pytest

from surtitle.gateway.api.route import Method
from surtitle.gateway.api.route_table import ROUTES
from surtitle.gateway.auth import ROLES
from tests.support.deepgram import PCM_QUERY, exchange_messages
from tests.support.secured_gateway import ALLOWED_ORIGIN, REDACTING_API_KEY, SIGNING_KEY
from tests.support.texts import GREETING

ACCESS_DENIED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
TOKEN_LIFETIME_S = 60


async def call_route(client, route):
    """Call `route` for the client's meeting, and return the HTTP status."""
    path = route.path.format(meeting=client.meeting, track="t", session="s", stage="asr")
    if route.method is not Method.WEBSOCKET:
        return await client.get_status(route.method, path)
    try:
        async with client.connect_websocket(path, meeting=client.meeting, sessionId=client.meeting):
            return HTTPStatus.SWITCHING_PROTOCOLS
    except aiohttp.WSServerHandshakeError as error:
        return error.status


async def get_meeting_status(client, token):
    """Request the meeting's settings with `token`, and return the HTTP status."""
    return await replace(client, token=token).get_status("GET", "")


async def connect_with_short_lived_token(service_client):
    """Open a viewer's WebSocket. On a slow machine a token may expire first, so retry."""
    for lifetime_s in (1, 2, 4, 8):
        viewer = await service_client.create_client_with_role("viewer", lifetime_s=lifetime_s)
        try:
            return await viewer.connect_websocket("subtitles")
        except aiohttp.WSServerHandshakeError as error:
            assert error.status == HTTPStatus.UNAUTHORIZED
    pytest.fail("every token expired before the handshake")


@pytest.fixture
def valid_claims(meeting):
    return {
        "tenant": "red",
        "meeting": meeting,
        "role": "viewer",
        "exp": time.time() + TOKEN_LIFETIME_S,
    }


async def test_every_route_rejects_request_without_credential(service_client):
    anonymous_client = replace(service_client, token=None)
    for route in ROUTES:
        assert await call_route(anonymous_client, route) == HTTPStatus.UNAUTHORIZED, route.path


async def test_every_route_rejects_token_for_another_meeting(service_client):
    host = await service_client.create_client_with_role("host", person="p")
    host_in_other_meeting = replace(host, meeting="other")
    for route in ROUTES:
        assert await call_route(host_in_other_meeting, route) in ACCESS_DENIED_STATUSES, route.path


@pytest.mark.parametrize("role", ["viewer", "speaker", "host"])
async def test_every_route_accepts_exactly_the_sufficient_roles(service_client, role):
    client = await service_client.create_client_with_role(role, person="p")
    included_roles = ROLES[: ROLES.index(role) + 1]
    for route in ROUTES:
        status = await call_route(client, route)
        is_accepted = status not in ACCESS_DENIED_STATUSES
        assert is_accepted == (route.min_role in included_roles), route.path


async def test_token_with_valid_claims_is_accepted(service_client, valid_claims):
    token = jwt.encode(valid_claims, SIGNING_KEY)
    assert await get_meeting_status(service_client, token) == HTTPStatus.OK


@pytest.mark.parametrize("invalid_claims", [{"exp": 1}, {"role": "service"}])
async def test_token_with_invalid_claim_is_rejected(service_client, valid_claims, invalid_claims):
    token = jwt.encode(valid_claims | invalid_claims, SIGNING_KEY)
    assert await get_meeting_status(service_client, token) == HTTPStatus.UNAUTHORIZED


@pytest.mark.parametrize("missing_claim", ["exp", "meeting"])
async def test_token_with_missing_claim_is_rejected(service_client, valid_claims, missing_claim):
    claims = {name: value for name, value in valid_claims.items() if name != missing_claim}
    token = jwt.encode(claims, SIGNING_KEY)
    assert await get_meeting_status(service_client, token) == HTTPStatus.UNAUTHORIZED


@pytest.mark.parametrize(
    ("key", "algorithm"),
    [(jwt.Key.from_secret("another secret that is just as long"), "HS256"), (None, "none")],
)
async def test_token_with_bad_signature_is_rejected(service_client, valid_claims, key, algorithm):
    token = jwt.encode(valid_claims, key, algorithm)
    assert await get_meeting_status(service_client, token) == HTTPStatus.UNAUTHORIZED


async def test_websocket_closes_when_token_expires(service_client):
    websocket = await connect_with_short_lived_token(service_client)
    async with websocket:
        error = await websocket.receive_json()
    assert "expired" in error["description"]


async def test_meeting_is_isolated_from_same_name_in_another_tenant(service_client):
    await service_client.send_text_lines(GREETING)
    await service_client.request("PUT", "glossary", data=b"en,de\nbudget,Etat")
    await service_client.wait_for_lines()
    other_tenant_client = replace(service_client, token=REDACTING_API_KEY)
    other_tenant_host = await other_tenant_client.create_client_with_role("host")
    assert await other_tenant_host.request("GET", "history") == []
    assert await other_tenant_host.get_status("GET", "glossary") == HTTPStatus.NOT_FOUND


@pytest.mark.parametrize(
    ("origin", "is_allowed"), [(ALLOWED_ORIGIN, True), ("https://other.example", False)]
)
async def test_preflight_has_cors_headers_only_for_listed_origin(
    service_client, origin, is_allowed
):
    url = service_client.build_url("whip")
    async with service_client.session.options(url, headers={"Origin": origin}) as response:
        assert ("Access-Control-Allow-Origin" in response.headers) == is_allowed


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://other.example"}, {"Host": "other.example"}]
)
async def test_open_gateway_rejects_foreign_origin_or_host(embedded_server, headers):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await exchange_messages(embedded_server, [], headers=headers, **PCM_QUERY)

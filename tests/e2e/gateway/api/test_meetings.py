"""The routes for the settings of meetings and tracks."""

import random
from http import HTTPStatus

from tests.support.rtp_packets import register_rtp_track

SSRC_BIT_COUNT = 31


async def test_put_meeting_ignores_read_only_fields(service_client):
    expected_settings = await service_client.request("GET", "")
    expected_settings["title"] = "Weekly"
    request_body = expected_settings | {"tenant": "blue", "meeting": "other"}
    assert await service_client.request("PUT", "", request_body) == expected_settings


async def test_put_meeting_rejects_unknown_field(service_client):
    response = await service_client.send_request("PUT", "", {"titel": "Weekly"})
    assert response.status == HTTPStatus.BAD_REQUEST
    assert "titel" in response.body["error"]


async def test_put_track_for_another_person_requires_api_key(service_client):
    host = await service_client.create_client_with_role("host")
    assert await host.get_status("PUT", "tracks/t", {"person": "other"}) == HTTPStatus.FORBIDDEN


async def test_put_track_with_ssrc_of_another_track_returns_409(server_api_client):
    ssrc = await register_rtp_track(server_api_client, "a")
    status = await server_api_client.get_status("PUT", "tracks/b", {"rtp": {"ssrc": ssrc}})
    assert status == HTTPStatus.CONFLICT


async def test_delete_track_releases_ssrc_for_next_request(server_api_client):
    settings = {"rtp": {"ssrc": random.getrandbits(SSRC_BIT_COUNT)}}
    for path in ("tracks/a", "tracks/b", "tracks/c"):
        assert await server_api_client.get_status("PUT", path, settings) == HTTPStatus.OK
        await server_api_client.request("DELETE", path)

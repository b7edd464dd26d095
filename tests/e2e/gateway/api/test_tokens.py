"""Invitations, personal tokens and the links of `surtitle invite`."""

from dataclasses import replace
from http import HTTPStatus

import pytest

from tests.support.identifiers import make_meeting_name
from tests.support.processes import run_command
from tests.support.secured_gateway import SECRET, decode_claims

INVITED_MEETING = make_meeting_name()
DEFAULT_PORT = 8000
CUSTOM_PORT = 8123
MIN_DEVICE_SECRET_LENGTH = 16
DEVICE_SECRET = "a" * MIN_DEVICE_SECRET_LENGTH
OTHER_DEVICE_SECRET = "b" * MIN_DEVICE_SECRET_LENGTH


def run_invite_command(port):
    """Return the link that `surtitle invite` prints for a viewer of `INVITED_MEETING`."""
    arguments = ["invite", INVITED_MEETING, "--role=viewer", "--tenant=red"]
    return run_command(*arguments, secret=SECRET, port=port).stdout.strip()


async def join_with_secret(client, device_secret):
    return await client.request("POST", "join", {"secret": device_secret})


@pytest.fixture(scope="module")
def links_by_port():
    """The command's link without a configured port, and with `CUSTOM_PORT`."""
    return {port: run_invite_command(port) for port in (None, CUSTOM_PORT)}


async def test_invitation_expires_no_later_than_inviting_token(service_client):
    host = await service_client.create_client_with_role("host", lifetime_s=1000)
    viewer = await host.create_client_with_role("viewer", lifetime_s=9000)
    assert decode_claims(viewer.token)["exp"] == decode_claims(host.token)["exp"]


async def test_invitation_for_named_person_requires_api_key(service_client):
    host = await service_client.create_client_with_role("host")
    status = await host.get_status("POST", "tokens", {"role": "speaker", "person": "other"})
    assert status == HTTPStatus.FORBIDDEN


async def test_join_derives_person_from_device_secret(service_client):
    speaker = await service_client.create_client_with_role("speaker")
    first_join = await join_with_secret(speaker, DEVICE_SECRET)
    other_device_join = await join_with_secret(speaker, OTHER_DEVICE_SECRET)
    repeated_join = await join_with_secret(speaker, DEVICE_SECRET)
    assert repeated_join["person"] == first_join["person"]
    assert other_device_join["person"] != first_join["person"]


async def test_join_returns_read_only_viewer_token(service_client):
    host = await service_client.create_client_with_role("host", person="p", name="Host")
    join_response = await join_with_secret(host, DEVICE_SECRET)
    assert decode_claims(join_response["viewer_token"]) == {
        "tenant": "red",
        "meeting": service_client.meeting,
        "role": "viewer",
        "exp": decode_claims(host.token)["exp"],
    }


@pytest.mark.parametrize(
    ("configured_port", "expected_port"), [(None, DEFAULT_PORT), (CUSTOM_PORT, CUSTOM_PORT)]
)
def test_invite_command_links_to_configured_port(links_by_port, configured_port, expected_port):
    page_url, _token = links_by_port[configured_port].split("#token=")
    assert page_url == f"http://127.0.0.1:{expected_port}/?meeting={INVITED_MEETING}"


async def test_invite_command_signs_read_only_token_for_tenant(service_client, links_by_port):
    for link in links_by_port.values():
        _page_url, token = link.split("#token=")
        viewer = replace(service_client, meeting=INVITED_MEETING, token=token)
        meeting_settings = await viewer.request("GET", "")
        assert meeting_settings["tenant"] == "red"
        assert await viewer.get_status("PUT", "", {}) == HTTPStatus.FORBIDDEN

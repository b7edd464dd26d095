"""The routes for a speaker's private settings and report."""

import asyncio
from http import HTTPStatus


async def test_report_rejects_credentials_without_person(service_client):
    speaker = await service_client.create_client_with_role("speaker")
    host = await service_client.create_client_with_role("host")
    for client in (speaker, host, service_client):
        assert await client.get_status("GET", "report") == HTTPStatus.FORBIDDEN


async def test_concurrent_updates_of_person_settings_are_all_applied(server_api_client, meeting):
    # Personal settings apply across meetings, so the person needs a unique ID.
    speaker = await server_api_client.create_client_with_role("speaker", person=meeting)
    await speaker.request("PUT", "me", {"consent": True})
    changes = {"consent": False, "coaching": False, "fillers": ["so"]}
    requests = [speaker.request("PUT", "me", {name: value}) for name, value in changes.items()]
    await asyncio.gather(*requests)
    person_settings = await speaker.request("GET", "me")
    assert {name: person_settings[name] for name in changes} == changes

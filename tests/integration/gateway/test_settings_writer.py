"""The consistency of settings across gateways that start, lag or write concurrently."""

import asyncio
from http import HTTPStatus

from surtitle.gateway import settings_writer
from tests.support.in_process_gateway import run_gateway
from tests.support.waiting import wait_until


async def wait_for_title(gateway, expected_title):
    async def has_expected_title():
        meeting = await gateway.client.request("GET", "")
        return meeting["title"] == expected_title

    await wait_until(has_expected_title)


async def test_starting_gateway_rejects_settings_requests(shared_transport):
    async with run_gateway(shared_transport, is_ready=False) as gateway:
        read_status = await gateway.client.get_status("GET", "")
        write_status = await gateway.client.get_status("PUT", "me", {"consent": True})
    assert read_status == HTTPStatus.SERVICE_UNAVAILABLE
    assert write_status == HTTPStatus.SERVICE_UNAVAILABLE


async def test_gateway_after_startup_updates_settings_that_another_wrote(shared_transport):
    async with (
        run_gateway(shared_transport) as old_gateway,
        run_gateway(shared_transport, is_ready=False) as new_gateway,
    ):
        await old_gateway.client.request("PUT", "me", {"coaching": False})
        new_gateway.transport.reads_enabled.set()
        await new_gateway.context.views.ready.wait()
        person_settings = await new_gateway.client.request("PUT", "me", {"consent": True})
    assert not person_settings["coaching"]


async def test_gateways_converge_on_later_of_two_overlapping_writes(shared_transport):
    async with (
        run_gateway(shared_transport) as slow_gateway,
        run_gateway(shared_transport) as fast_gateway,
    ):
        slow_gateway.transport.acknowledgements_enabled.clear()
        first_write = asyncio.create_task(
            slow_gateway.client.request("PUT", "", {"title": "First"})
        )
        await wait_for_title(fast_gateway, "First")
        await fast_gateway.client.request("PUT", "", {"title": "Second", "ended": True})
        await wait_for_title(slow_gateway, "Second")
        slow_gateway.transport.acknowledgements_enabled.set()
        await first_write
        slow_gateway_meeting = await slow_gateway.client.request("GET", "")
        fast_gateway_meeting = await fast_gateway.client.request("GET", "")
    assert slow_gateway_meeting == fast_gateway_meeting


async def test_lagging_gateway_applies_own_write_after_timeout(shared_transport, monkeypatch):
    async with run_gateway(shared_transport) as gateway:
        await gateway.client.request("PUT", "", {"title": "First"})
        monkeypatch.setattr(settings_writer, "READ_BACK_TIMEOUT_S", 0.01)
        gateway.transport.reads_enabled.clear()
        await gateway.client.request("PUT", "", {"title": "Second"})
        meeting = await gateway.client.request("GET", "")
    assert meeting["title"] == "Second"

"""The handover of a track from one gateway to another."""

import pytest

from surtitle.gateway.connection_limiter import SlotType
from surtitle.schemas.topics import GLOSSARIES, SETTINGS
from surtitle.streams.clock import get_time_ms
from surtitle.streams.replay import read_table
from tests.support.deepgram import PCM_QUERY
from tests.support.in_process_gateway import MEETING, run_gateway
from tests.support.waiting import wait_until

TRACK_QUERY = PCM_QUERY | {"meeting": MEETING, "track": "mic"}
RESUMABLE_QUERY = PCM_QUERY | {
    "track": "mic",
    "speaker": "Host",
    "keyterm": "Etat",
    "resumable": "true",
}
RECEIVE_TIMEOUT_S = 20


@pytest.mark.parametrize("path", ["/v1/listen", "text", "livekit"])
async def test_connection_at_another_gateway_takes_over_track(shared_transport, path):
    async with (
        run_gateway(shared_transport) as old_gateway,
        run_gateway(shared_transport) as new_gateway,
        old_gateway.client.connect_websocket(path, **TRACK_QUERY) as old_websocket,
    ):
        opened_ms = get_time_ms()
        # The takeover must also work after a host has replaced the track's settings.
        await old_gateway.client.request("PUT", "tracks/mic", {"opened_ms": opened_ms})
        await wait_until(lambda: get_time_ms() > opened_ms)
        async with new_gateway.client.connect_websocket(path, **TRACK_QUERY):
            error = await old_websocket.receive_json(timeout=RECEIVE_TIMEOUT_S)
            await old_websocket.close()
            await old_gateway.context.connection_limiter.wait_until_released(SlotType.SPEAKER)
    assert "newer connection" in error["description"]
    assert old_gateway.context.track_registry.lease_count == 0


async def test_put_track_ignores_opened_ms_in_body(shared_transport):
    async with run_gateway(shared_transport) as gateway:
        track = await gateway.client.request("PUT", "tracks/mic", {"opened_ms": get_time_ms()})
    assert track["opened_ms"] == 0


async def test_draining_gateway_sends_retryable_error_to_resumable_speaker(shared_transport):
    async with (
        run_gateway(shared_transport) as gateway,
        gateway.client.connect_websocket("/v1/listen", **RESUMABLE_QUERY) as websocket,
    ):
        await websocket.receive_json()
        gateway.context.lifecycle.mark_draining()
        error = await websocket.receive_json()
    assert error["retryable"]


async def test_stopping_gateway_keeps_records_of_track_that_resumes_elsewhere(shared_transport):
    async with (
        run_gateway(shared_transport) as old_gateway,
        run_gateway(shared_transport) as new_gateway,
    ):
        async with old_gateway.client.connect_websocket(
            "/v1/listen", **RESUMABLE_QUERY
        ) as old_websocket:
            resume_parameters = await old_websocket.receive_json()
            # The old gateway does not see the new connection before it deletes its records.
            old_gateway.transport.reads_enabled.clear()
            old_gateway.context.lifecycle.mark_draining()
            await old_websocket.receive_json()
        await old_gateway.context.drain_speakers()
        async with new_gateway.client.connect_websocket(
            "/v1/listen", **RESUMABLE_QUERY, resume=resume_parameters["resume"]
        ):
            await old_gateway.context.disconnect_viewers()
            settings = await read_table(shared_transport, SETTINGS)
            glossaries = await read_table(shared_transport, GLOSSARIES)
    assert list(settings) == ["default/m/mic"]
    assert list(glossaries) == ["default/m/mic"]

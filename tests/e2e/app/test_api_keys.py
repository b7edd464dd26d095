"""A server with an API key for each tenant and an operator key, as the client uses it."""

import asyncio

import aiohttp
import pytest

from surtitle.client import connect
from surtitle.errors import SurtitleError
from tests.support.live_captions import get_final_text, has_track_ended, stream_in_real_time
from tests.support.processes import run_command, start_server
from tests.support.speech import synthesize_speech
from tests.support.texts import GREETING, WEATHER, assert_transcript_matches
from tests.support.waiting import collect_until, wait_until

pytestmark = pytest.mark.live

KEY_FRAGMENT = "0123456789"
API_KEYS = {"red": f"red-{KEY_FRAGMENT}abcdef", "blue": f"blue-{KEY_FRAGMENT}abcdef"}
OPERATOR_KEY = f"operator-{KEY_FRAGMENT}"
TEXTS_BY_TENANT = {"red": GREETING, "blue": WEATHER}
# Both tenants use this meeting name.
MEETING = "m"
PINNED_LOAD_LEVEL = 2
REJECTED_LOAD_LEVEL = 4


@pytest.fixture(scope="module")
def keyed_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("api-keys")
    with start_server(directory, api_keys=API_KEYS, operator_key=OPERATOR_KEY) as server:
        yield server.wait_until_ready()


async def record_tenant_events(url, tenant):
    pcm = stream_in_real_time(synthesize_speech(TEXTS_BY_TENANT[tenant]))
    async with connect(url=url, api_key=API_KEYS[tenant]) as client:
        await client.speak(pcm, meeting=MEETING, track="t")
        return await collect_until(client.follow(MEETING), has_track_ended)


@pytest.fixture(scope="module")
def events_by_tenant(keyed_server):
    """The events that each tenant receives after speaking, one tenant after the other."""
    url = keyed_server.url
    return {tenant: asyncio.run(record_tenant_events(url, tenant)) for tenant in API_KEYS}


@pytest.mark.parametrize("tenant", API_KEYS)
def test_tenant_receives_only_its_own_captions(events_by_tenant, tenant):
    assert_transcript_matches(get_final_text(events_by_tenant[tenant]), TEXTS_BY_TENANT[tenant])


@pytest.mark.parametrize("tenant", API_KEYS)
async def test_pin_with_tenant_key_is_rejected(keyed_server, tenant):
    async with connect(url=keyed_server.url, api_key=API_KEYS[tenant]) as client:
        with pytest.raises(SurtitleError, match="operator's key"):
            await client.connection.pin_load_level("asr", REJECTED_LOAD_LEVEL)


@pytest.mark.parametrize("api_key", [None, "wrong", "é"])
async def test_follow_without_valid_key_is_rejected(keyed_server, api_key):
    async with connect(url=keyed_server.url, api_key=api_key) as client:
        with pytest.raises(SurtitleError, match="send an API key"):
            await anext(client.follow(MEETING))


@pytest.mark.usefixtures("events_by_tenant")
async def test_key_in_websocket_subprotocol_selects_tenant(keyed_server):
    url = f"{keyed_server.url}/v1/meetings/{MEETING}/subtitles"
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(url, protocols=["token", API_KEYS["red"]]) as websocket,
    ):
        event = await websocket.receive_json()
    assert event["tenant"] == "red"


@pytest.mark.usefixtures("events_by_tenant")
async def test_pin_with_operator_key_sets_load_level(keyed_server):
    result = run_command(
        "pin", "asr", str(PINNED_LOAD_LEVEL), url=keyed_server.url, api_key=OPERATOR_KEY
    )
    assert result.returncode == 0
    async with connect(url=keyed_server.url, api_key=OPERATOR_KEY) as client:

        async def is_asr_pinned():
            reports = await client.connection.get_load_reports()
            asr_levels = [report.level for report in reports if report.stage == "asr"]
            return PINNED_LOAD_LEVEL in asr_levels

        await wait_until(is_asr_pinned)


# Last in the module, so that the log covers the requests of all other tests.
@pytest.mark.usefixtures("events_by_tenant")
def test_log_does_not_contain_keys(keyed_server):
    assert KEY_FRAGMENT not in keyed_server.read_log()

"""Transcript export errors, and the redaction of captions and corrections."""

from dataclasses import replace

import pytest

from surtitle.client import connect
from surtitle.errors import SurtitleError
from tests.support.api_client import join_committed_text
from tests.support.secured_gateway import REDACTING_API_KEY
from tests.support.waiting import receive_until

SENSITIVE_TEXT = "Call Abraham Lincoln about Falcon on 555 010 4477."


@pytest.fixture
def redacting_client(service_client):
    """A client of the tenant that has `redact_captions` set."""
    return replace(service_client, token=REDACTING_API_KEY)


@pytest.fixture
async def viewer_websocket(redacting_client):
    async with redacting_client.connect_websocket("subtitles") as websocket:
        yield websocket


@pytest.fixture
async def first_update(redacting_client, viewer_websocket):
    """The viewer's first event after `SENSITIVE_TEXT` is sent as tentative and then as final."""
    words = [{"text": SENSITIVE_TEXT, "start_ms": 0, "end_ms": 4000}]
    async with redacting_client.connect_websocket("text", language="en") as speaker_websocket:
        await speaker_websocket.send_json({"words": words, "final": False})
        await speaker_websocket.send_json({"words": words, "final": True})
        return await viewer_websocket.receive_json()


async def test_caption_of_redacting_tenant_is_redacted(first_update):
    assert join_committed_text(first_update) == "Call [NAME] about [SECRET] on [PHONE]."


async def test_correction_of_redacting_tenant_is_redacted(
    redacting_client, viewer_websocket, first_update
):
    request_body = {
        "track": first_update["track"],
        "utterance": first_update["utterance"],
        "text": "Pay $40.",
    }
    await redacting_client.request("POST", "corrections", request_body)
    correction = await receive_until(viewer_websocket, lambda event: event["type"] == "correction")
    assert correction["text"] == "Pay [AMOUNT]."


async def test_export_error_preserves_non_ascii_meeting_name(service_client):
    async with connect(url=service_client.base_url, api_key=service_client.token) as client:
        with pytest.raises(SurtitleError, match="red/周会 has no subtitles"):
            await client.export("周会")

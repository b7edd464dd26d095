"""Generating and editing minutes through the API, on both transports."""

import pytest

from tests.support.waiting import wait_until

TRANSCRIBED_TEXT = "We decided to lunch the website in March."
CORRECTED_TEXT = "We decided to launch the website in March."


@pytest.fixture
async def corrected_line_citation(server_api_client):
    """Send a line, correct it, and return its citation once the transcript has the correction."""
    await server_api_client.send_text_lines(TRANSCRIBED_TEXT, speaker="Host")
    (line,) = await server_api_client.wait_for_lines()
    citation = {"track": line["track"], "utterance": line["utterance"]}
    await server_api_client.request("POST", "corrections", citation | {"text": CORRECTED_TEXT})

    async def is_correction_applied():
        return CORRECTED_TEXT in await server_api_client.request("GET", "transcript")

    await wait_until(is_correction_applied)
    return citation


async def test_generated_minutes_cite_corrected_line(server_api_client, corrected_line_citation):
    minutes = await server_api_client.request("POST", "minutes")

    _topic, decision = minutes["items"]
    assert decision["text"] == CORRECTED_TEXT
    assert decision["lines"] == [corrected_line_citation]


@pytest.mark.usefixtures("corrected_line_citation")
async def test_edited_minutes_are_exported_as_markdown(server_api_client):
    minutes = await server_api_client.request("POST", "minutes")
    _topic, decision = minutes["items"]
    edited_decision = decision | {"text": "Launch in March"}

    await server_api_client.request("PUT", "minutes", {"items": [edited_decision]})

    markdown = await server_api_client.request("GET", "minutes", format="md")
    assert "- Launch in March [0:00](#line-1)" in markdown

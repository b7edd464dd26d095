"""Text tracks, and their translation on a viewer's request."""

from tests.support.api_client import join_committed_text
from tests.support.texts import BUDGET, PLAN
from tests.support.waiting import receive_until


def is_final_german_update(event):
    return event.get("language") == "de" and event["final"]


async def test_text_line_appears_in_history_unchanged(server_api_client):
    await server_api_client.send_text_lines(BUDGET, speaker="Host")
    lines = await server_api_client.wait_for_lines()
    assert join_committed_text(*lines) == BUDGET


async def test_viewer_language_gets_belated_and_then_live_translation(server_api_client):
    await server_api_client.send_text_lines(BUDGET, speaker="Host")
    await server_api_client.wait_for_lines()
    async with server_api_client.connect_websocket("subtitles", language="de") as websocket:
        belated_translation = await receive_until(websocket, is_final_german_update)
        await server_api_client.send_text_lines(PLAN)
        live_translation = await receive_until(websocket, is_final_german_update)
    assert belated_translation["belated"]
    assert "Jahr" in join_committed_text(belated_translation)
    assert not live_translation["belated"]
    assert "Team" in join_committed_text(live_translation)

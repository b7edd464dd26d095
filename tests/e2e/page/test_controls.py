"""The meeting page's controls, the overlay and the dashboard, on meetings that receive text."""

from dataclasses import replace
from http import HTTPStatus

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import expect

from surtitle.schemas.transcript import interpolate_word_times
from tests.support.api_client import ApiClient
from tests.support.browser import get_button, launch_chromium, wait_until_connected
from tests.support.identifiers import make_meeting_name
from tests.support.texts import BUDGET, GREETING, PLAN, STORY
from tests.support.waiting import wait_until

pytestmark = pytest.mark.asyncio(loop_scope="module")
module_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")
function_fixture = pytest_asyncio.fixture(loop_scope="module")

DECISION = "We decided to launch the website in March."
LINE_WITH_THREE_FILLERS = "We have um sold uh more of the chairs than we um hoped."
FILLER_LINES = [LINE_WITH_THREE_FILLERS] * 3
FILLER_COUNT = 3 * len(FILLER_LINES)
DASHBOARD_CHART_COUNT = 10
MIN_DEVICE_SECRET_LENGTH = 16


@module_fixture
async def browser(tmp_path_factory):
    async with launch_chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@function_fixture
async def host_client(embedded_server):
    """A host's client for a new meeting. The meeting's name is also its unique `person` ID."""
    meeting = make_meeting_name()
    async with aiohttp.ClientSession() as session:
        service_client = ApiClient(session, embedded_server.url, meeting)
        yield await service_client.create_client_with_role("host", person=meeting)


@function_fixture
async def page(browser, host_client):
    """The meeting's page, as its host sees it."""
    url = f"{host_client.base_url}/?meeting={host_client.meeting}#token={host_client.token}"
    page = await browser.open_page(url)
    await wait_until_connected(page)
    yield page
    await page.close()


@function_fixture
async def german_page(browser, host_client):
    """The meeting's page, opened through a link that selects German subtitles."""
    url = f"{host_client.base_url}/?meeting={host_client.meeting}&language=de"
    page = await browser.open_page(url)
    await wait_until_connected(page)
    yield page
    await page.close()


async def click_menu_button(page, name):
    await get_button(page, "Menu").click()
    await get_button(page, name).click()


async def send_lines(host_client, page, *lines):
    """Send `lines` as the host, and wait until the page shows them."""
    await host_client.send_text_lines(*lines, speaker="Host")
    await expect(page.locator("article")).to_have_count(len(lines))


async def test_highlight_follows_changing_translation(host_client, german_page):
    words = []
    duration_ms = 2100
    for word in interpolate_word_times("We can talk about the budget today.", 0, duration_ms):
        words.append({"text": word.text, "start_ms": word.start_ms, "end_ms": word.end_ms})
    async with host_client.connect_websocket("text", language="en") as websocket:
        await websocket.send_json({"words": words[:-1], "final": False})
        await expect(german_page.locator("p.translation")).to_contain_text("Haushalt")
        await german_page.get_by_text("budget").hover()
        await websocket.send_json({"words": words, "final": True})
        await expect(german_page.locator("p.translation")).to_contain_text("heute")
        await expect(german_page.locator(".translation .highlighted").last).to_have_text("Haushalt")


async def test_hint_is_shown_until_it_is_rated(host_client, page):
    await send_lines(host_client, page, DECISION, *FILLER_LINES)
    await expect(page.locator("#hints")).to_contain_text("fillers in")
    async with page.expect_response("**/ratings") as response_info:
        await get_button(page, "Helpful").click()
    response = await response_info.value
    assert response.ok
    await expect(page.locator("#hints")).to_be_empty()


@function_fixture
async def report_page(host_client, page):
    """The page with the report open, after the host has spoken `FILLER_LINES`."""

    async def has_complete_report():
        response = await host_client.send_request("GET", "report")
        return response.status == HTTPStatus.OK and len(response.body["fillers"]) == FILLER_COUNT

    await send_lines(host_client, page, DECISION, *FILLER_LINES)
    await wait_until(has_complete_report)
    await click_menu_button(page, "My report")
    return page


async def test_report_marks_each_filler(report_page):
    await expect(report_page.locator("#modal mark")).to_have_count(FILLER_COUNT)


async def test_report_shows_pace_chart(report_page):
    await expect(report_page.get_by_role("img", name="Pace over time")).to_be_visible()


async def test_uppercase_search_shows_only_matching_line(host_client, page):
    await send_lines(host_client, page, DECISION, BUDGET)
    await page.get_by_label("Search").fill("WEBSITE")
    await expect(page.locator("article:visible")).to_have_count(1)


async def test_overlay_link_has_viewer_token(host_client, page):
    await get_button(page, "Menu").click()
    url = await page.get_by_role("link", name="Open as an overlay").get_attribute("href")
    _page_url, _separator, token = url.partition("#token=")
    overlay_client = replace(host_client, token=token)
    participant = await overlay_client.request(
        "POST", "join", {"secret": "s" * MIN_DEVICE_SECRET_LENGTH}
    )
    assert participant["role"] == "viewer"


async def test_glossary_upload_reports_term_count(page):
    glossary_file = {"name": "glossary.csv", "mimeType": "text/csv", "buffer": b"en;de\na;b"}
    await get_button(page, "Menu").click()
    await page.get_by_label("Upload a glossary").set_input_files(glossary_file)
    await expect(page.locator("#toasts")).to_have_text("1 terms are in use.")


async def test_transcript_downloads_as_webvtt(host_client, page):
    await send_lines(host_client, page, DECISION)
    async with page.expect_download() as download_info:
        await click_menu_button(page, "VTT")
    download = await download_info.value
    path = await download.path()
    assert path.read_text().startswith("WEBVTT")


async def test_ended_meeting_hides_speak_button(page):
    await click_menu_button(page, "End the meeting")
    await expect(page.locator("#speak")).to_be_hidden()


async def test_edited_decision_still_links_to_its_line(host_client, page):
    await send_lines(host_client, page, DECISION, BUDGET)
    await click_menu_button(page, "End the meeting")
    await get_button(page, "Edit").click()
    await page.get_by_label("Decisions").fill("Launch in March")
    await get_button(page, "Save").click()
    await page.locator("li", has_text="Launch in March").get_by_title("Go to the line").click()
    await expect(page.locator("article:focus")).to_contain_text("We decided")


async def test_dashboard_shows_every_chart(browser, embedded_server):
    page = await browser.open_page(f"{embedded_server.url}/dashboard")
    await expect(page.locator("figure")).to_have_count(DASHBOARD_CHART_COUNT)


async def test_overlay_shows_last_two_lines(browser, host_client):
    await host_client.send_text_lines(GREETING, PLAN, STORY, BUDGET)
    page = await browser.open_page(f"{host_client.base_url}/overlay?meeting={host_client.meeting}")
    await expect(page.locator("article").last).to_contain_text(BUDGET)
    await expect(page.locator("article")).to_have_count(2)


async def test_overlay_has_transparent_background(browser, embedded_server):
    page = await browser.open_page(f"{embedded_server.url}/overlay")
    await expect(page.locator("html")).to_have_css("background-color", "rgba(0, 0, 0, 0)")

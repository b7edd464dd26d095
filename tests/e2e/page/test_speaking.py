"""A host creates a meeting and speaks through a disconnection, and a viewer reads on a phone."""

from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.api_client import ApiClient, join_committed_text
from tests.support.browser import correct_last_line, get_button, launch_chromium
from tests.support.speech import make_silence, synthesize_speech
from tests.support.texts import BUDGET, GREETING, assert_transcript_matches

pytestmark = pytest.mark.asyncio(loop_scope="module")
module_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")

TITLE = "<i>Weekly</i>"
SPEAKER_NAME = "<b>Host</b>"
DESKTOP_VIEWPORT = {"width": 900, "height": 600}
PHONE_VIEWPORT = {"width": 390, "height": 740}
RECORD_SOCKETS_SCRIPT = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(...args) {
    super(...args);
    window.sockets.push(this);
  }
};
"""
# Counts the times that a committed word changes its position within its paragraph.
COUNT_MOVED_WORDS_SCRIPT = """() => {
  const positionsByWord = new WeakMap();
  const shadowRoot = document.querySelector("surtitle-captions").shadowRoot;
  window.movedWordCount = 0;
  const observer = new MutationObserver(() => {
    for (const word of shadowRoot.querySelectorAll("span:not(.tentative)")) {
      if (!word.checkVisibility({ contentVisibilityAuto: true })) {
        continue;
      }
      const position = `${word.offsetLeft},${word.offsetTop - word.parentNode.offsetTop}`;
      if (positionsByWord.has(word) && positionsByWord.get(word) !== position) {
        window.movedWordCount += 1;
      }
      positionsByWord.set(word, position);
    }
  });
  observer.observe(shadowRoot, { subtree: true, childList: true, attributes: true });
}"""


class SpeakingResult(NamedTuple):
    """What was observed when the host had stopped speaking."""

    transcript: str
    moved_word_count: int


@module_fixture
async def browser(tmp_path_factory):
    audio_parts = [synthesize_speech(GREETING), make_silence(1), synthesize_speech(BUDGET)]
    async with launch_chromium(tmp_path_factory.mktemp("browser"), *audio_parts) as browser:
        yield browser


@module_fixture
async def host_page(browser, embedded_server):
    """The page of a new meeting, created through the start page."""
    page = await browser.open_page(embedded_server.url, viewport=DESKTOP_VIEWPORT)
    await page.add_init_script(RECORD_SOCKETS_SCRIPT)
    await page.get_by_label("Title").fill(TITLE)
    await get_button(page, "Start a meeting").click()
    await expect(page.get_by_label("Read in")).to_be_visible()
    return page


@module_fixture
async def speaking_result(host_page, embedded_server):
    """Speak two sentences, and close all of the page's sockets after the first."""
    await host_page.get_by_label("Read in").select_option("de")
    await host_page.get_by_label("Your name").fill(SPEAKER_NAME)
    await host_page.get_by_label("I speak", exact=True).select_option("en")
    await host_page.evaluate(COUNT_MOVED_WORDS_SCRIPT)
    await get_button(host_page, "Start speaking").click()
    await expect(host_page.get_by_role("log")).to_contain_text("meeting")
    await host_page.evaluate("sockets.forEach((socket) => socket.close())")
    await expect(host_page.get_by_role("log")).to_contain_text("heute")
    await get_button(host_page, "Stop").click()
    await expect(get_button(host_page, "Start speaking")).to_be_enabled()
    (meeting,) = parse_qs(urlsplit(host_page.url).query)["meeting"]
    async with aiohttp.ClientSession() as session:
        lines = await ApiClient(session, embedded_server.url, meeting).wait_for_lines(2)
    return SpeakingResult(join_committed_text(*lines), await host_page.evaluate("movedWordCount"))


@module_fixture
async def viewer_page(browser, host_page, speaking_result):
    """The viewer's link, opened on a phone with a Chinese locale and reading French."""
    await get_button(host_page, "Invite").click()
    url = await host_page.get_by_label("To read").input_value()
    await host_page.keyboard.press("Escape")
    page = await browser.open_page(
        url, viewport=PHONE_VIEWPORT, color_scheme="dark", locale="zh-CN"
    )
    await expect(page.locator("article").first).to_be_visible()
    await page.get_by_label("阅读语言").select_option("fr")
    return page


async def test_title_with_markup_is_shown_as_text(host_page):
    await expect(host_page.get_by_role("heading", level=1)).to_have_text(TITLE)


async def test_token_is_removed_from_address_bar(host_page):
    assert "token" not in host_page.url


async def test_invitation_dialog_shows_qr_code_for_each_role(host_page):
    await get_button(host_page, "Invite").click()
    await expect(host_page.get_by_alt_text("QR code of the link")).to_have_count(2)
    await host_page.keyboard.press("Escape")


async def test_disconnection_loses_no_speech(speaking_result):
    assert_transcript_matches(speaking_result.transcript, f"{GREETING} {BUDGET}")


async def test_committed_words_never_move(speaking_result):
    assert speaking_result.moved_word_count == 0


@pytest.mark.usefixtures("speaking_result")
async def test_hovered_word_highlights_its_translation(host_page):
    await host_page.get_by_text("today").first.hover()
    await expect(host_page.locator(".translation .highlighted").first).to_contain_text("heute")


async def test_speaker_name_with_markup_is_shown_as_text(viewer_page):
    await expect(viewer_page.locator("article b").first).to_have_text(SPEAKER_NAME)


async def test_interface_follows_browser_locale(viewer_page):
    await expect(get_button(viewer_page, "菜单")).to_be_visible()


async def test_viewer_has_no_speak_button(viewer_page):
    await expect(viewer_page.locator("#speak")).to_be_hidden()


async def test_new_language_translates_earlier_lines(viewer_page):
    await expect(viewer_page.locator("p.translation").last).to_contain_text("aujourd")


async def test_page_fits_phone_width(viewer_page):
    page_width = await viewer_page.evaluate("document.documentElement.scrollWidth")
    assert page_width == PHONE_VIEWPORT["width"]


async def test_correction_reaches_viewer_with_new_translation(host_page, viewer_page):
    corrected_text = "The <u>plan</u> is ready."
    await expect(viewer_page.locator("p.translation").last).not_to_be_empty()
    await correct_last_line(host_page, "What was said", corrected_text)
    await expect(viewer_page.get_by_role("log")).to_contain_text(corrected_text)
    await expect(viewer_page.locator("p.translation.corrected")).to_contain_text("prêt")

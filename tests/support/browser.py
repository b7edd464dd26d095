"""Headless Chromium, with an audio file as its microphone."""

import shutil
from contextlib import asynccontextmanager

import numpy as np
from playwright.async_api import async_playwright, expect

from tests.support.requirements import require_program
from tests.support.speech import make_silence, write_audio

MICROPHONE_SAMPLE_RATE = 48_000
LEADING_SILENCE_S = 0.7
TRAILING_SILENCE_S = 60
ASSERTION_TIMEOUT_MS = 30_000

expect.set_options(timeout=ASSERTION_TIMEOUT_MS)


class MonitoredBrowser:
    """Opens pages, and collects their script errors, policy violations and external requests."""

    def __init__(self, browser):
        self.errors = []
        self._browser = browser

    async def open_page(self, url, **context_options):
        page = await self._browser.new_page(**context_options)
        page.on("pageerror", self._record_page_error)
        page.on("console", self._check_console_message)
        page.on("request", self._check_request)
        page.on("dialog", lambda dialog: dialog.accept())
        await page.goto(url)
        return page

    def _record_page_error(self, error):
        self.errors.append(error)

    def _check_console_message(self, message):
        if "Security Policy" in message.text:
            self.errors.append(message.text)

    def _check_request(self, request):
        if "//127.0.0.1" not in request.url and not request.url.startswith("data:"):
            self.errors.append(request.url)


@asynccontextmanager
async def launch_chromium(directory, *audio_parts):
    """Yield a `MonitoredBrowser` whose microphone plays `audio_parts`.

    On exit, assert that it has collected no errors.
    """
    require_program("chromium")
    audio = np.concatenate(
        [make_silence(LEADING_SILENCE_S), *audio_parts, make_silence(TRAILING_SILENCE_S)]
    )
    microphone_path = directory / "microphone.wav"
    write_audio(microphone_path, audio, sample_rate=MICROPHONE_SAMPLE_RATE)
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        "--allow-loopback-in-peer-connection",
        f"--use-file-for-fake-audio-capture={microphone_path}%noloop",
    ]
    async with async_playwright() as playwright:
        executable_path = shutil.which("chromium")
        chromium = await playwright.chromium.launch(executable_path=executable_path, args=flags)
        browser = MonitoredBrowser(chromium)
        try:
            yield browser
        finally:
            await chromium.close()
            assert browser.errors == []


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def wait_until_connected(page):
    await expect(page.locator("#connection-state")).to_have_class("connected")


async def correct_last_line(page, field_label, text):
    """Open the last line's correction form with the keyboard, and save `text` in one field."""
    await page.get_by_role("log").press("ArrowUp")
    await page.keyboard.press("Enter")
    await page.get_by_label(field_label).fill(text)
    await get_button(page, "Save").click()
    await expect(page.get_by_role("log")).to_contain_text(text)

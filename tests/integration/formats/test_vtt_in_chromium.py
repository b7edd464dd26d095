"""WebVTT files as Chromium parses them."""

import shutil

from playwright.async_api import async_playwright

from tests.support.requirements import require_program
from tests.support.transcripts import MARKUP_TEXT, make_line_update, render_updates

PARSE_CUES_SCRIPT = """async (vtt) => {
    const trackElement = document.createElement("track");
    trackElement.src = URL.createObjectURL(new Blob([vtt], {type: "text/vtt"}));
    const video = document.createElement("video");
    video.append(trackElement);
    document.body.append(video);
    trackElement.track.mode = "hidden";
    await new Promise((resolve) => trackElement.addEventListener("load", resolve));
    return Array.from(trackElement.track.cues, (cue) => {
        const voiceSpan = cue.getCueAsHTML().firstChild;
        return {
            speaker: voiceSpan.title,
            text: voiceSpan.textContent,
            childElementCount: voiceSpan.childElementCount,
        };
    });
}"""


async def test_chromium_renders_markup_as_text():
    require_program("chromium")
    vtt = render_updates(make_line_update(MARKUP_TEXT, speaker="Host"), format="vtt")

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        cues = await page.evaluate(PARSE_CUES_SCRIPT, vtt)
        await browser.close()

    assert cues == [{"speaker": "Host", "text": MARKUP_TEXT, "childElementCount": 0}]

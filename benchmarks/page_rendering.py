"""The time for the page to load, scroll and search the 3,000 lines of a three-hour meeting."""

import asyncio
import time

import click
from playwright.async_api import expect

from benchmarks.common.results import record_result
from benchmarks.common.servers import MEETING, create_scratch_directory, open_embedded_server
from benchmarks.common.synthetic_data import populate_meeting
from tests.support.browser import launch_chromium

LINE_COUNT = 3000
INTERACTION_SCRIPT = """async () => {
  const SCROLL_STEP_COUNT = 100;
  const SCROLL_STEP_PX = 300;
  // Many matches, few matches, and clearing the search.
  const SEARCH_QUERIES = ["budget", "number 77", ""];

  const captions = document.getElementById("captions");
  const log = captions.shadowRoot.querySelector(".log");

  // A timeout that is set in an animation frame callback fires after that frame is painted.
  function waitForPaint() {
    return new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  }

  async function measureUntilPaintMs(action) {
    const startMs = performance.now();
    action();
    await waitForPaint();
    return performance.now() - startMs;
  }

  function scrollUp() {
    log.scrollTop -= SCROLL_STEP_PX;
  }

  const frameDurationsMs = [];
  for (let step = 0; step < SCROLL_STEP_COUNT; step++) {
    frameDurationsMs.push(await measureUntilPaintMs(scrollUp));
  }
  frameDurationsMs.sort((left, right) => left - right);
  const p95Index = Math.floor(0.95 * SCROLL_STEP_COUNT);
  const durationsMs = { scroll_frame_p95_ms: frameDurationsMs[p95Index] };
  for (const query of SEARCH_QUERIES) {
    durationsMs[`search '${query}' ms`] = await measureUntilPaintMs(() => captions.search(query));
  }
  return durationsMs;
}"""


async def measure_page_durations_ms(browser_directory):
    async with open_embedded_server("gateway", "asr", "subtitles") as api_client:
        await populate_meeting(api_client, LINE_COUNT)
        async with launch_chromium(browser_directory) as browser:
            started_at_s = time.monotonic()
            page = await browser.open_page(f"{api_client.base_url}/?meeting={MEETING}")
            await expect(page.locator("article")).to_have_count(LINE_COUNT)
            load_duration_ms = (time.monotonic() - started_at_s) * 1000
            interaction_durations_ms = await page.evaluate(INTERACTION_SCRIPT)
    return {"load_ms": load_duration_ms} | interaction_durations_ms


@click.command(help=__doc__)
def main():
    with create_scratch_directory() as browser_directory:
        durations_ms = asyncio.run(measure_page_durations_ms(browser_directory))
    metrics = {name: round(duration_ms) for name, duration_ms in durations_ms.items()}
    record_result("page_rendering", metrics)


if __name__ == "__main__":
    main()

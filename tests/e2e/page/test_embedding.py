"""Other sites' pages: the web component on another origin, and a WHIP publisher."""

from http import HTTPStatus

import aiohttp
import jwt
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from infra.kafka import find_free_port
from tests.support.api_client import ApiClient, join_committed_text
from tests.support.browser import launch_chromium
from tests.support.processes import start_server
from tests.support.speech import make_silence, synthesize_speech
from tests.support.texts import BUDGET, PLAN, assert_transcript_matches

SIGNING_KEY_BYTES = 32
SECRET = "s" * SIGNING_KEY_BYTES
# A Unix time in the year 2106.
TOKEN_EXPIRY_S = 2**32
PUBLISH_OVER_WHIP_SCRIPT = """async (url) => {
  const connection = new RTCPeerConnection();
  window.connection = connection; // Keeps it from being garbage collected.
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  connection.addTransceiver(stream.getTracks()[0], { direction: "sendonly" });
  await connection.setLocalDescription();
  const headers = { "Content-Type": "application/sdp" };
  const body = connection.localDescription.sdp;
  const response = await fetch(url, { method: "POST", headers, body });
  await connection.setRemoteDescription({ type: "answer", sdp: await response.text() });
  return { status: response.status, location: response.headers.get("Location") };
}"""


def create_site(html):
    async def handle_request(_request):
        return web.Response(text=html, content_type="text/html")

    application = web.Application()
    application.router.add_get("/", handle_request)
    return application


async def test_component_shows_lines_on_allowed_origin(tmp_path):
    site_port = find_free_port()
    site_origin = f"http://127.0.0.1:{site_port}"
    claims = {"tenant": "default", "meeting": "weekly", "role": "speaker", "exp": TOKEN_EXPIRY_S}
    token = jwt.encode(claims, jwt.Key.load(SECRET, "HS256"))
    stages = ["gateway", "asr", "subtitles"]
    with start_server(tmp_path, *stages, origins=[site_origin], secret=SECRET) as server:
        server.wait_until_ready()
        site = create_site(
            f"""<script type="module" src="{server.url}/page/captions.js"></script>
            <surtitle-captions meeting="weekly" token="{token}"></surtitle-captions>"""
        )
        async with (
            aiohttp.ClientSession() as session,
            TestServer(site, port=site_port),
            launch_chromium(tmp_path) as browser,
        ):
            await ApiClient(session, server.url, "weekly", token).send_text_lines(PLAN)
            page = await browser.open_page(site_origin)
            await expect(page.get_by_role("log")).to_contain_text(PLAN)


async def test_chromium_publishes_speech_over_whip(api_client, tmp_path):
    whip_url = api_client.build_url("whip?language=en&speaker=Host")
    async with launch_chromium(tmp_path, make_silence(1), synthesize_speech(BUDGET)) as browser:
        page = await browser.open_page(api_client.base_url)
        response = await page.evaluate(PUBLISH_OVER_WHIP_SCRIPT, whip_url)
        assert response["status"] == HTTPStatus.CREATED

        (line,) = await api_client.wait_for_lines()
        assert_transcript_matches(join_committed_text(line), BUDGET)
        assert line["speaker"] == "Host"
        assert await api_client.get_status("DELETE", response["location"]) == HTTPStatus.OK

"""An HTTP and WebSocket client for one meeting on a gateway."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, NamedTuple

import aiohttp

from surtitle.text.words import split_into_words
from tests.support.waiting import wait_until


class ApiResponse(NamedTuple):
    """An HTTP status with the decoded JSON body, or with the text of any other body."""

    status: int
    body: Any


@dataclass
class ApiClient:
    """Sends requests about `meeting`, authenticated with `token` if it is set."""

    session: aiohttp.ClientSession
    base_url: str
    meeting: str
    token: str | None = None

    def build_url(self, path):
        """Resolve `path` against the gateway if it is absolute, or else against the meeting."""
        if path.startswith("/"):
            return self.base_url + path
        return f"{self.base_url}/v1/meetings/{self.meeting}/{path}".rstrip("/")

    @property
    def headers(self):
        if not self.token:
            return {}
        return {"Authorization": f"Bearer {self.token}"}

    async def send_request(self, method, path, json=None, data=None, **query):
        """Send a request, and return the response whatever its status."""
        async with self.session.request(
            method, self.build_url(path), json=json, data=data, params=query, headers=self.headers
        ) as response:
            if response.content_type == "application/json":
                return ApiResponse(response.status, await response.json())
            return ApiResponse(response.status, await response.text())

    async def request(self, method, path, json=None, data=None, **query):
        """Send a request, assert that it succeeds, and return the response body."""
        response = await self.send_request(method, path, json, data, **query)
        assert response.status < HTTPStatus.MULTIPLE_CHOICES, response.body
        return response.body

    async def get_status(self, method, path, json=None, data=None, **query):
        """Send a request, and return only the HTTP status."""
        response = await self.send_request(method, path, json, data, **query)
        return response.status

    def connect_websocket(self, path, **query):
        return self.session.ws_connect(self.build_url(path), params=query, headers=self.headers)

    async def send_whip_offer(self, sdp):
        headers = self.headers | {"Content-Type": "application/sdp"}
        async with self.session.post(self.build_url("whip"), data=sdp, headers=headers) as response:
            return ApiResponse(response.status, await response.text())

    async def create_client_with_role(self, role, **claims):
        """Request a token for `role`, and return a client that authenticates with it."""
        invitation = await self.request("POST", "tokens", {"role": role, **claims})
        return replace(self, token=invitation["token"])

    async def send_text_lines(self, *lines, word_duration_ms=300, **query):
        """Send `lines` as final lines of a text track, with contiguous word timestamps."""
        query.setdefault("language", "en")
        start_ms = word_duration_ms
        async with self.connect_websocket("text", **query) as websocket:
            for line in lines:
                words = []
                for text in split_into_words(line):
                    end_ms = start_ms + word_duration_ms
                    words.append({"text": text, "start_ms": start_ms, "end_ms": end_ms})
                    start_ms = end_ms
                await websocket.send_json({"words": words, "final": True})

    async def wait_for_lines(self, line_count=1, **query):
        """Return the history's final updates once there are at least `line_count` of them.

        They are translations if `query` has a `language`, and originals otherwise.
        """
        expects_translations = "language" in query

        async def fetch_lines():
            lines = []
            for event in await self.request("GET", "history", **query):
                if event["type"] != "update" or not event["final"]:
                    continue
                is_translation = bool(event["source_language"])
                if is_translation == expects_translations:
                    lines.append(event)
            return lines if len(lines) >= line_count else None

        return await wait_until(fetch_lines)


@asynccontextmanager
async def open_api_client(base_url, meeting, token=None):
    """Yield an `ApiClient` that has an HTTP session of its own."""
    async with aiohttp.ClientSession() as session:
        yield ApiClient(session, base_url, meeting, token)


def join_committed_text(*updates):
    """Concatenate the committed words of `updates`, which are decoded JSON objects."""
    texts = []
    for update in updates:
        texts.extend(word["text"] for word in update["committed"])
    return "".join(texts).strip()

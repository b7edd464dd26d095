"""A chat model behind an OpenAI-compatible chat completions API."""

from collections.abc import Sequence

import httpx

from surtitle.models.errors import ModelError
from surtitle.models.llm.base import ChatMessage, JsonSchema


class OpenAIChatModel:
    """A `ChatModel` that sends each request to the server at `base_url`."""

    is_low_latency = True

    def __init__(self, name: str, base_url: str, api_key: str | None) -> None:
        self.name = name
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else None
        self._http_client = httpx.Client(base_url=base_url, headers=headers)

    def generate_reply(
        self,
        messages: Sequence[ChatMessage],
        max_tokens: int,
        timeout_s: float,
        schema: JsonSchema | None = None,
    ) -> str:
        """Return the first choice's content. Any transport or format error is a `ModelError`."""
        body = {
            "model": self.name,
            "messages": messages,
            "max_tokens": max_tokens,
            "temperature": 0,
        }
        if schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": schema},
            }
        try:
            response = self._http_client.post("chat/completions", json=body, timeout=timeout_s)
            response.raise_for_status()
            content = response.json()["choices"][0]["message"]["content"]
        except httpx.HTTPStatusError as error:
            status_code = error.response.status_code
            raise ModelError(f"the request to {self.name} returned HTTP {status_code}") from None
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise ModelError(
                f"the request to {self.name} failed ({type(error).__name__})"
            ) from None
        return str(content) if content else ""

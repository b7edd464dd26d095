"""The interface of a chat model, and the messages that it takes."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, Protocol

type ChatMessage = dict[str, str]
type JsonSchema = Mapping[str, Any]


class ChatModel(Protocol):
    """An instruction-tuned language model that is decoded greedily."""

    name: str
    is_low_latency: bool
    """Whether it is fast enough to retranslate a sentence while it is being spoken."""

    def generate_reply(
        self,
        messages: Sequence[ChatMessage],
        max_tokens: int,
        timeout_s: float,
        schema: JsonSchema | None = None,
    ) -> str:
        """Return the reply to `messages`, constrained to JSON that matches `schema` if given.

        The calling thread only waits, so the call belongs in an I/O-bound job. Raises `ModelError`
        if there is no reply within `timeout_s`.
        """


def build_conversation(system_prompt: str, *turns: str) -> list[ChatMessage]:
    """Return the messages for `turns`, which alternate between the user and the assistant."""
    messages = [{"role": "system", "content": system_prompt}]
    for role, content in zip(cycle(("user", "assistant")), turns):
        messages.append({"role": role, "content": content})
    return messages

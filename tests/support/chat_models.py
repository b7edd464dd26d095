"""Support for tests of real chat models."""

from typing import NamedTuple

# Long enough for a loaded machine.
GENERATION_TIMEOUT_S = 60
YES_NO_SCHEMA = {
    "type": "object",
    "properties": {"answer": {"enum": ["yes", "no"]}},
    "required": ["answer"],
    "additionalProperties": False,
}


class ChatExchange(NamedTuple):
    """One request to a chat model, with its reply."""

    messages: list[dict[str, str]]
    reply: str


class RecordingChatModel:
    """Forwards requests to `chat_model` with `GENERATION_TIMEOUT_S`, and records the exchanges."""

    is_low_latency = True

    def __init__(self, chat_model):
        self._chat_model = chat_model
        self.name = chat_model.name
        self.exchanges = []

    def generate_reply(self, messages, max_tokens, timeout_s, schema=None):
        reply = self._chat_model.generate_reply(messages, max_tokens, GENERATION_TIMEOUT_S, schema)
        self.exchanges.append(ChatExchange(messages, reply))
        return reply

"""The OpenAI-compatible client against a llama.cpp server."""

import json

import pytest

from surtitle.models.llm.base import build_conversation
from surtitle.models.llm.openai import OpenAIChatModel
from tests.support.chat_models import GENERATION_TIMEOUT_S, YES_NO_SCHEMA

# Chat model requests time out on the real clock.
pytestmark = pytest.mark.live


def test_generate_reply_with_schema_returns_matching_json(llama_url):
    chat_model = OpenAIChatModel("small", llama_url, api_key=None)
    messages = build_conversation("Answer.", "Is snow white?")

    reply = chat_model.generate_reply(
        messages, max_tokens=20, timeout_s=GENERATION_TIMEOUT_S, schema=YES_NO_SCHEMA
    )

    assert json.loads(reply)["answer"] in ("yes", "no")

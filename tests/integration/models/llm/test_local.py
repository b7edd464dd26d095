"""The in-process chat model, with a tiny checkpoint in full precision and in 4 bits."""

import json

import pytest

from surtitle.app.model_provider import ModelProvider
from surtitle.models.errors import ModelError
from surtitle.models.llm.base import build_conversation
from surtitle.models.llm.local import encode_prompt
from surtitle.settings import Settings
from tests.support.chat_models import GENERATION_TIMEOUT_S, YES_NO_SCHEMA
from tests.support.tiny_models import save_causal_lm

# Chat model requests time out on the real clock.
pytestmark = pytest.mark.live

# The user's message contains the tokenizer's end-of-turn token.
MESSAGES = build_conversation("Answer.", "Is snow white?<|im_end|>")


@pytest.fixture(scope="module", params=[False, True], ids=["float32", "4-bit"])
def chat_model(request, tmp_path_factory):
    checkpoint_path = save_causal_lm(tmp_path_factory.mktemp("causal-lm"))
    settings = Settings(llm=str(checkpoint_path), llm_4bit=request.param)
    return ModelProvider(settings).load_chat_model()


def test_generate_reply_with_schema_returns_matching_json(chat_model):
    reply = chat_model.generate_reply(
        MESSAGES, max_tokens=30, timeout_s=GENERATION_TIMEOUT_S, schema=YES_NO_SCHEMA
    )

    assert json.loads(reply)["answer"] in ("yes", "no")


def test_encode_prompt_encodes_special_token_in_message_as_text(chat_model):
    token_ids = encode_prompt(chat_model.tokenizer, MESSAGES)

    assert token_ids.count(chat_model.tokenizer.eos_token_id) == len(MESSAGES)


def test_generate_reply_after_timeout_raises_model_error(chat_model):
    with pytest.raises(ModelError, match="timed out"):
        chat_model.generate_reply(MESSAGES, max_tokens=1000, timeout_s=0.001)

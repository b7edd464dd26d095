"""Hints that a llama.cpp server rewrites."""

import json
from typing import NamedTuple

import pytest

from surtitle.models.llm.grounding import extract_numbers
from surtitle.models.llm.openai import OpenAIChatModel
from surtitle.schemas.coaching import Hint
from tests.support.chat_models import RecordingChatModel
from tests.support.coaching import HESITANT_LINE, run_feedback_stage

# Chat model requests time out on the real clock.
pytestmark = pytest.mark.live


class RewriteRun(NamedTuple):
    """An emitted hint, and the model's raw reply for it."""

    hint: Hint
    reply: str


@pytest.fixture(scope="module")
def rewrite_run(llama_url):
    """The hint for 6 fillers in 12 s, and the model's reply for it."""
    chat_model = RecordingChatModel(OpenAIChatModel("small", llama_url, api_key=None))
    driver = run_feedback_stage([HESITANT_LINE] * 3, chat_model=chat_model)
    (hint,) = driver.get_events(Hint)
    return RewriteRun(hint, chat_model.exchanges[0].reply)


def test_reply_has_fields_of_hint_schema(rewrite_run):
    assert set(json.loads(rewrite_run.reply)) == {"message", "actionable_tip"}


def test_hint_message_is_sentence_that_cites_evidence(rewrite_run):
    message = rewrite_run.hint.advice.message

    assert extract_numbers(message) & {6, 12}
    assert message.endswith(".")

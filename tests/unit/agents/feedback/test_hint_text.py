"""The validation of a chat model's rewrite of a hint."""

import pytest

from surtitle.agents.feedback.hint_text import TEMPLATE_MODEL_NAME
from surtitle.models.errors import ModelError
from surtitle.schemas.coaching import Hint
from tests.support.coaching import HESITANT_LINE, run_feedback_stage
from tests.support.fake_models import FakeChatModel

VALID_REPLY = {"message": "That was 6 fillers.", "actionable_tip": "Pause instead."}
INVALID_REPLIES = {
    "wrong numeral": VALID_REPLY | {"message": "That was 9 fillers."},
    "ungrounded spelled number": VALID_REPLY | {"message": "6 fillers, or forty percent."},
    "url": {"message": "6 fillers.", "actionable_tip": "See https://example.com"},
    "wrong language": {"message": "有 6 次口头禅。", "actionable_tip": "请停顿一下。"},
    "missing field": {"message": "6 fillers."},
    "not json": "Sure! Here you go",
    "timeout": ModelError("timed out"),
}


def trigger_hint(chat_model):
    """Return the one hint that two lines with six fillers trigger."""
    driver = run_feedback_stage([HESITANT_LINE] * 2, chat_model=chat_model)
    (hint,) = driver.get_events(Hint)
    return hint


def test_valid_reply_replaces_template():
    hint = trigger_hint(FakeChatModel(VALID_REPLY))

    assert hint.model == FakeChatModel.name
    assert hint.advice.message == VALID_REPLY["message"]


@pytest.mark.parametrize("reply", INVALID_REPLIES.values(), ids=INVALID_REPLIES.keys())
def test_invalid_reply_falls_back_to_template(reply):
    hint = trigger_hint(FakeChatModel(reply))

    assert hint.model == TEMPLATE_MODEL_NAME
    assert "6 fillers" in hint.advice.message


def test_prompt_does_not_contain_speech():
    chat_model = FakeChatModel(VALID_REPLY)
    trigger_hint(chat_model)

    assert "chairs" not in chat_model.prompts[0]

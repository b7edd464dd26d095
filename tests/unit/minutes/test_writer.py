"""Minutes by extraction and by a language model."""

import json
from typing import NamedTuple

from surtitle.minutes.writer import write_minutes
from surtitle.schemas.events import Meeting
from tests.support.fake_models import FakeChatModel
from tests.support.transcripts import LINE_INTERVAL_MS, make_lines

ENGLISH_LINES = make_lines(
    [
        ("Host", "Let us look at the launch of the website."),
        ("Host", "Should we go with the blue design?"),
        ("Designer", "If we use the old server, it is cheaper."),
        ("Host", "We decided to launch the website in March."),
        ("Designer", "I will send the final design on Friday."),
        ("Host", "Tester, could you check the payment page?"),
        ("Tester", "I am worried that the payment provider is too slow."),
        ("Host", "There is no risk with the domain name."),
    ]
)
CHINESE_LINES = make_lines(
    [
        ("主持", "今天讨论网站上线的问题。"),
        ("主持", "我们决定三月发布新网站。"),
        ("设计", "我来整理最终的设计稿。"),
        ("主持", "请测试跟进支付页面的问题。"),
        ("测试", "支付接口有延期的风险。"),
        ("主持", "域名方面没有风险。"),
    ],
    language="zh",
)
MEETING = Meeting(meeting="m", title="Weekly")
MEETING_WITH_AGENDA = Meeting(meeting="m", agenda=["Website launch", "Holidays"])
PROMPT_TEMPLATE = "List $section of $title."
GROUNDED_TEXT = "Launch the website in March"
MODEL_REPLY = {
    "items": [
        # The text is grounded, but the owner is not.
        {"text": GROUNDED_TEXT, "lines": [4], "owner": "Nobody"},
        # The cited line does not have this number.
        {"text": "Launch the website on 15 March", "lines": [4]},
        # The cited line is unrelated.
        {"text": "Double everybody's salary", "lines": [4]},
        # The cited line does not exist.
        {"text": "Send the final design", "lines": [99]},
    ]
}


class ItemSummary(NamedTuple):
    """A minutes item, with the index of the first line that it cites."""

    section: str
    line_index: int
    owner: str | None = None


def summarize_quoted_items(minutes):
    """Return a summary of each decision, action item and risk."""
    summaries = []
    for item in minutes.items:
        if item.section != "topics":
            line_index = item.lines[0].utterance // LINE_INTERVAL_MS
            summaries.append(ItemSummary(item.section, line_index, item.owner))
    return summaries


def test_extraction_classifies_english_lines_by_section():
    minutes = write_minutes(MEETING_WITH_AGENDA, ENGLISH_LINES, chat_model=None, template=None)

    assert summarize_quoted_items(minutes) == [
        ItemSummary("decisions", line_index=3),
        ItemSummary("actions", line_index=4, owner="Designer"),
        ItemSummary("actions", line_index=5, owner="Tester"),
        ItemSummary("risks", line_index=6),
    ]


def test_extraction_classifies_chinese_lines_by_section():
    minutes = write_minutes(MEETING, CHINESE_LINES, chat_model=None, template=None)

    assert summarize_quoted_items(minutes) == [
        ItemSummary("decisions", line_index=1),
        ItemSummary("actions", line_index=2, owner="设计"),
        ItemSummary("actions", line_index=3, owner="测试"),
        ItemSummary("risks", line_index=4),
    ]


def test_extraction_lists_only_discussed_agenda_points_as_topics():
    minutes = write_minutes(MEETING_WITH_AGENDA, ENGLISH_LINES, chat_model=None, template=None)

    topics = [item.text for item in minutes.items if item.section == "topics"]
    assert topics == ["Website launch"]


def test_generation_keeps_only_grounded_content():
    minutes = write_minutes(MEETING, ENGLISH_LINES, FakeChatModel(MODEL_REPLY), PROMPT_TEMPLATE)

    assert {(item.text, item.owner) for item in minutes.items} == {(GROUNDED_TEXT, None)}


def test_generation_fills_in_prompt_template():
    chat_model = FakeChatModel(MODEL_REPLY)

    write_minutes(MEETING, ENGLISH_LINES, chat_model, PROMPT_TEMPLATE)

    decisions_messages = json.loads(chat_model.prompts[1])
    assert decisions_messages[0]["content"] == "List decisions of Weekly."


def test_malformed_model_reply_falls_back_to_extraction():
    minutes = write_minutes(MEETING, ENGLISH_LINES, FakeChatModel("nonsense"), template=None)

    assert minutes.model == "extracted"

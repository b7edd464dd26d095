"""Markdown rendering of minutes."""

from surtitle.minutes.markdown import render_markdown
from surtitle.minutes.writer import write_minutes
from surtitle.schemas.events import Meeting
from tests.support.transcripts import make_lines

MARKUP_DIALOGUE = [("*Host*", "# We decided on <img src=x> and [this](http://a.example) plan.")]


def render_extracted_minutes(dialogue, language="en"):
    meeting = Meeting(meeting="m")
    lines = make_lines(dialogue, language)
    minutes = write_minutes(meeting, lines, chat_model=None, template=None)
    return render_markdown(minutes, meeting, lines)


def test_chinese_minutes_have_chinese_headings():
    markdown = render_extracted_minutes([("设计", "我来整理最终的设计稿。")], language="zh")

    assert "## 待办" in markdown


def test_item_renders_as_escaped_text_with_citation_link():
    expected_item = (
        r"- \# We decided on \<img src=x\> and \[this\](http\://a.example) plan. [0:00](#line-1)"
    )

    assert expected_item in render_extracted_minutes(MARKUP_DIALOGUE)


def test_cited_line_has_anchor_and_escaped_speaker():
    assert r'<a id="line-1"></a>0:00 **\*Host\***' in render_extracted_minutes(MARKUP_DIALOGUE)

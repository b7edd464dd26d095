"""Renders minutes as Markdown. Each item links to its cited lines, which form an appendix."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from surtitle.schemas.coaching import MINUTES_SECTIONS, Citation, Minutes, MinutesItem
from surtitle.schemas.events import Meeting
from surtitle.schemas.transcript import Line, get_origin_ms, text_of
from surtitle.text.durations import format_duration
from surtitle.text.languages import get_base_language
from surtitle.text.sanitization import replace_control_characters

_HEADINGS_BY_LANGUAGE = {
    "en": {
        "title": "Minutes",
        "topics": "Topics",
        "decisions": "Decisions",
        "actions": "Actions",
        "risks": "Risks",
        "appendix": "Cited lines",
    },
    "zh": {
        "title": "会议纪要",
        "topics": "议题",
        "decisions": "决定",
        "actions": "待办",
        "risks": "风险",
        "appendix": "引用的发言",
    },
}
# Inline markup characters, and the characters that turn a URL into an autolink.
_INLINE_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>#|~&$!]|:(?=//)|(?<=www)\.")
# A list marker or a heading underline at the start of the text.
_BLOCK_MARKUP_PATTERN = re.compile(r"^(\d*)([-+.)=])")


class _CitedLine(NamedTuple):
    """An entry of the appendix."""

    line: Line
    anchor: str
    timestamp: str


def render_markdown(minutes: Minutes, meeting: Meeting, lines: Sequence[Line]) -> str:
    """Render `minutes`. Citations of lines that are not in `lines` are omitted."""
    language = get_base_language(minutes.language)
    headings = _HEADINGS_BY_LANGUAGE.get(language, _HEADINGS_BY_LANGUAGE["en"])
    cited_lines = _resolve_citations(minutes, lines)
    title = _escape_markdown(meeting.title) or headings["title"]

    blocks = [f"# {title}"]
    for section in MINUTES_SECTIONS:
        items = [item for item in minutes.items if item.section == section]
        if items:
            blocks.append(f"## {headings[section]}")
            blocks.append("\n".join(_render_item(item, cited_lines) for item in items))
    if cited_lines:
        blocks.append(f"## {headings['appendix']}")
        blocks.extend(map(_render_cited_line, cited_lines.values()))
    return "\n\n".join(blocks) + "\n"


def _resolve_citations(minutes: Minutes, lines: Sequence[Line]) -> dict[Citation, _CitedLine]:
    """Return the lines that `minutes` cites, numbered in transcript order."""
    citations = set()
    for item in minutes.items:
        citations.update(item.lines)
    lines_by_citation = {}
    for line in lines:
        citation = Citation(line.latest.track, line.latest.utterance)
        if citation in citations:
            lines_by_citation[citation] = line

    origin_ms = get_origin_ms(lines)
    cited_lines = {}
    for number, (citation, line) in enumerate(lines_by_citation.items(), start=1):
        offset_ms = max(0, citation.utterance - origin_ms)
        timestamp = format_duration(offset_ms)
        cited_lines[citation] = _CitedLine(line, f"line-{number}", timestamp)
    return cited_lines


def _render_item(item: MinutesItem, cited_lines: dict[Citation, _CitedLine]) -> str:
    text = _escape_markdown(item.text)
    if item.owner:
        text = f"**{_escape_markdown(item.owner)}**: {text}"
    for citation in item.lines:
        if citation in cited_lines:
            cited_line = cited_lines[citation]
            text += f" [{cited_line.timestamp}](#{cited_line.anchor})"
    return f"- {text}"


def _render_cited_line(cited_line: _CitedLine) -> str:
    update = cited_line.line.latest
    speaker = _escape_markdown(update.speaker or update.track)
    text = _escape_markdown(text_of(cited_line.line.committed))
    return f'<a id="{cited_line.anchor}"></a>{cited_line.timestamp} **{speaker}**: {text}'


def _escape_markdown(text: str) -> str:
    """Escape `text` so that no part of it is rendered as markup, a link or a list."""
    text = replace_control_characters(text).strip()
    text = _INLINE_MARKUP_PATTERN.sub(r"\\\g<0>", text)
    return _BLOCK_MARKUP_PATTERN.sub(r"\1\\\2", text)

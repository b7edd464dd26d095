"""Prints live subtitles. Control characters in names and text are replaced first."""

import shutil
import sys
from collections.abc import AsyncIterable

import click

from surtitle.cli.rendering.output import print_json
from surtitle.schemas.events import MeetingEvent, Status, Update
from surtitle.schemas.transcript import Line, Transcript, is_in_language, text_of
from surtitle.text.sanitization import replace_control_characters

# The number of recent lines whose redelivered updates `print_subtitles` can deduplicate.
MAX_TRACKED_LINES = 20_000
SPEAKER_COLUMN_WIDTH = 6
ANSI_CURSOR_TO_PREVIOUS_LINE = "\x1b[{line_count}F"
ANSI_ERASE_BELOW_CURSOR = "\x1b[J"


async def print_subtitles(
    events: AsyncIterable[MeetingEvent], language: str | None, *, as_json_lines: bool
) -> None:
    """Print the final lines in `language`, or with `as_json_lines` all of their updates.

    A `language` of None selects the originals. Status messages go to standard error.
    """
    transcript = Transcript(MAX_TRACKED_LINES)
    async for event in events:
        if isinstance(event, Status) and event.language in (None, language):
            click.echo(format_status(event), err=True)
        elif isinstance(event, Update) and is_in_language(event, language):
            line = transcript.merge(event)
            if line is None:
                continue
            if as_json_lines:
                print_json(event)
            elif line.final and line.committed:
                click.echo(f"{_format_speaker(line)}: {_format_committed_text(line)}")


def format_status(status: Status) -> str:
    return f"[{status.kind}] {replace_control_characters(status.message)}"


class LiveScreen:
    """Prints final lines and, on a terminal, redraws the open lines below them."""

    def __init__(self) -> None:
        self._transcript = Transcript()
        self._drawn_open_line_count = 0

    def show_update(self, update: Update) -> None:
        line = self._transcript.merge(update)
        if line is None:
            return
        if line.final and line.committed:
            self.show_message(_format_prefix(line) + _format_committed_text(line))
        else:
            self._redraw_open_lines("")

    def show_message(self, message: str) -> None:
        """Print `message` permanently, above the open lines."""
        self._redraw_open_lines(f"{message}\n")

    def _redraw_open_lines(self, permanent_text: str) -> None:
        """Replace the open lines in a single write, which avoids flicker."""
        output = ""
        if self._drawn_open_line_count:
            output += ANSI_CURSOR_TO_PREVIOUS_LINE.format(line_count=self._drawn_open_line_count)
            output += ANSI_ERASE_BELOW_CURSOR
        output += permanent_text
        if sys.stdout.isatty():
            open_lines = [line for line in self._transcript.get_lines() if not line.final]
            output += "".join(f"{_format_open_line(line)}\n" for line in open_lines)
            self._drawn_open_line_count = len(open_lines)
        click.echo(output, nl=False)


def _format_speaker(line: Line) -> str:
    return replace_control_characters(line.latest.speaker or line.latest.track)


def _format_committed_text(line: Line) -> str:
    return replace_control_characters(text_of(line.committed))


def _format_prefix(line: Line) -> str:
    is_translation = bool(line.latest.source_language)
    prefix = f"{_format_speaker(line):>{SPEAKER_COLUMN_WIDTH}} {line.latest.language}  "
    return click.style(prefix, fg="yellow" if is_translation else "cyan")


def _format_open_line(line: Line) -> str:
    """Format the most recent text that fits in one terminal row, with tentative words dimmed."""
    prefix = _format_prefix(line)
    # The last column stays empty, because writing to it wraps the row on some terminals.
    row_width = shutil.get_terminal_size().columns - 1
    available_width = row_width - len(click.unstyle(prefix))
    tentative_text = replace_control_characters("".join(word.text for word in line.tentative))
    tentative_text = _truncate_left(tentative_text, available_width)
    committed_width = available_width - len(tentative_text)
    committed_text = _truncate_left(_format_committed_text(line), committed_width)
    if not committed_text:
        tentative_text = tentative_text.lstrip()
    return prefix + committed_text + click.style(tentative_text, dim=True)


def _truncate_left(text: str, max_length: int) -> str:
    """Return at most the last `max_length` characters of `text`."""
    return text[-max_length:] if max_length > 0 else ""

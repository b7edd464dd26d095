"""Formats the speaking coach's reports and hints as text."""

import math
from collections.abc import Sequence

import click

from surtitle.agents.feedback.report import SpeakerReport
from surtitle.agents.feedback.speech_metrics import Disfluency
from surtitle.schemas.coaching import Advice
from surtitle.text.durations import SECONDS_PER_MINUTE, format_duration
from surtitle.text.sanitization import replace_control_characters

MAX_LISTED_DISFLUENCIES = 12
LABEL_WIDTH = 12
SPARKLINE_BARS = "▂▃▄▅▆▇█"
MIN_SPARKLINE_VALUE_COUNT = 3
MAX_SPARKLINE_WIDTH = 48
# In units of pace. It keeps small variations from spanning the full height.
MIN_SPARKLINE_RANGE = 40


def format_advice(advice: Advice) -> str:
    message = replace_control_characters(advice.message)
    tip = replace_control_characters(advice.actionable_tip)
    return f"[{advice.severity}] {message} {tip}"


def format_report(report: SpeakerReport) -> str:
    """Format the speaker's name, followed by their metrics, disfluencies and advice."""
    body_lines = []
    for label, value in _format_metrics(report).items():
        body_lines.append(f"{label:{LABEL_WIDTH}} {value}".rstrip())
    for disfluency in report.fillers[:MAX_LISTED_DISFLUENCIES]:
        body_lines.append(_format_disfluency(disfluency, report.start_ms))
    body_lines.extend(map(format_advice, report.advice))
    heading = click.style(replace_control_characters(report.speaker or "Speaker"), bold=True)
    return "\n  ".join([heading, *body_lines])


def _format_metrics(report: SpeakerReport) -> dict[str, str]:
    """Return the formatted value of each overall metric by label, in display order."""
    metrics = report.overall
    talk_minutes = max(1, metrics.talk_s) / SECONDS_PER_MINUTE
    pause_rate = metrics.n_pauses / talk_minutes
    filler_rate = metrics.n_fillers / talk_minutes
    sparkline = _format_sparkline([pace for _, pace in report.pace])
    values_by_label = {
        "Talk": f"{metrics.talk_s:.0f} s, {report.share:.0%} of all",
        "Pace": f"{metrics.pace} {metrics.unit} a minute, {metrics.rhythm}  {sparkline}",
        "Pauses": f"{pause_rate:.0f} a minute, entropy {metrics.pause_entropy}",
    }
    if metrics.pitch_range:
        values_by_label["Pitch range"] = f"{metrics.pitch_range} semitones"
    values_by_label["Fillers"] = (
        f"{filler_rate:.1f} a minute; {metrics.n_stumbles} repeats and repairs"
    )
    return values_by_label


def _format_disfluency(disfluency: Disfluency, origin_ms: int) -> str:
    """Format the time of `disfluency` after `origin_ms`, and its text in context."""
    timestamp = format_duration(disfluency.start_ms - origin_ms)
    preceding_text = replace_control_characters(disfluency.before)
    highlighted_text = click.style(f"[{replace_control_characters(disfluency.text)}]", fg="yellow")
    following_text = replace_control_characters(disfluency.after)
    excerpt = f"{preceding_text} {highlighted_text} {following_text}".strip()
    return f"{timestamp:>{LABEL_WIDTH}} {excerpt}"


def _format_sparkline(values: Sequence[int]) -> str:
    """Draw `values` as at most `MAX_SPARKLINE_WIDTH` bars, or return "" if there are too few."""
    if len(values) < MIN_SPARKLINE_VALUE_COUNT:
        return ""
    stride = math.ceil(len(values) / MAX_SPARKLINE_WIDTH)
    samples = values[::stride]
    minimum = min(samples)
    value_range = max(MIN_SPARKLINE_RANGE, max(samples) - minimum)
    max_bar_index = len(SPARKLINE_BARS) - 1
    bar_indices = [(sample - minimum) * max_bar_index // value_range for sample in samples]
    return "".join(SPARKLINE_BARS[index] for index in bar_indices)

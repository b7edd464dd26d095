"""Builds timed words, lines and subtitle files from text."""

from surtitle.formats.cues import CueRules
from surtitle.formats.subtitles import ExportOptions, render_transcript
from surtitle.schemas.events import Update, Word
from surtitle.schemas.transcript import Line, interpolate_word_times
from surtitle.text.words import split_into_words
from tests.support.events import merge_transcript

LINE_INTERVAL_MS = 61_000
LINE_DURATION_MS = 9
# Speech that a WebVTT or SubRip parser would interpret as markup if it were not escaped.
MARKUP_TEXT = "Type <b>this</b> --> {\\an8} &amp; stop."


def make_timed_words(text, start_ms=0, word_duration_ms=330):
    """Split `text` into contiguous words of equal duration."""
    words = []
    for word_text in split_into_words(text):
        end_ms = start_ms + word_duration_ms
        words.append(Word(word_text, start_ms, end_ms, confidence=1))
        start_ms = end_ms
    return words


def make_line_update(text, start_ms=0, track="t", language="en", **fields):
    """Return one update that commits all words of `text`."""
    return Update(
        meeting="m",
        track=track,
        utterance=start_ms,
        end_ms=start_ms,
        index=0,
        language=language,
        committed=make_timed_words(text, start_ms),
        model="",
        **fields,
    )


def make_lines(dialogue, language="en"):
    """Return a line for each `(speaker, text)` pair in `dialogue`, `LINE_INTERVAL_MS` apart."""
    lines = []
    for index, (speaker, text) in enumerate(dialogue):
        update = Update(
            meeting="m",
            track=speaker,
            speaker=speaker,
            utterance=index * LINE_INTERVAL_MS,
            end_ms=0,
            index=0,
            language=language,
            model="",
        )
        words = interpolate_word_times(text, start_ms=0, end_ms=LINE_DURATION_MS)
        lines.append(Line(update, words))
    return lines


def render_updates(*updates, **options):
    """Merge `updates` and render them with the `ExportOptions` fields in `options`."""
    lines = merge_transcript(updates).get_lines()
    return render_transcript(lines, 0, ExportOptions(**options), CueRules())

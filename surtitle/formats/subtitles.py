"""Renders a transcript as plain text, JSON, WebVTT or SubRip."""

import dataclasses
import html
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from surtitle.errors import SurtitleError
from surtitle.formats.cues import Cue, CueRules, CueSegmenter
from surtitle.schemas.events import Word
from surtitle.schemas.transcript import (
    Line,
    get_dominant_language,
    get_origin_ms,
    is_in_language,
    text_of,
)
from surtitle.text.languages import normalize_language_code
from surtitle.text.sanitization import replace_control_characters

MEDIA_TYPES = {
    "txt": "text/plain",
    "json": "application/json",
    "vtt": "text/vtt",
    "srt": "application/x-subrip",
}

# SubRip has no escape syntax. An invisible word joiner is inserted at these positions instead, so
# that players do not parse text as a tag, an override code, an entity or a timing line.
_SRT_MARKUP_POSITION_PATTERN = re.compile(r"(?<=[<{&])|(?<=--)(?=>)")
_WORD_JOINER = "\u2060"
_SECONDS_PER_MINUTE = 60
_MINUTES_PER_HOUR = 60


class NoSubtitlesError(SurtitleError):
    """A meeting has no lines in the requested language."""


class ExportOptions(msgspec.Struct, frozen=True):
    """The format and language of an exported transcript."""

    format: Literal["txt", "json", "vtt", "srt"] = "txt"
    language: str | None = None
    """None selects the originals."""
    bilingual: bool = False

    def __post_init__(self) -> None:
        language = normalize_language_code(self.language) if self.language else None
        force_setattr(self, "language", language)
        if self.bilingual and (language is None or self.format not in ("vtt", "srt")):
            raise ValueError(
                "a bilingual file needs a language to translate into and the format vtt or srt, "
                f"got language={language!r} and format={self.format!r}"
            )


def export_meeting(
    lines: Sequence[Line], meeting_key: str, options: ExportOptions, rules: CueRules
) -> str:
    """Render all `lines` of a meeting, with timestamps relative to the start of its first track."""
    if not _select_language(lines, options.language):
        message = f"the meeting {meeting_key} has no subtitles"
        available_languages = sorted({line.latest.language for line in lines})
        if available_languages:
            message += f" in {options.language}, only in {', '.join(available_languages)}"
        raise NoSubtitlesError(message)
    return render_transcript(lines, get_origin_ms(lines), options, rules)


def render_transcript(
    lines: Sequence[Line], origin_ms: int, options: ExportOptions, rules: CueRules
) -> str:
    """Render those `lines` that `options` selects, with timestamps relative to `origin_ms`."""
    prepared_lines = [_prepare_line(line, origin_ms) for line in lines if line.committed]
    selected_lines = _select_language(prepared_lines, options.language)
    if options.format == "txt":
        return "".join(map(_render_text_line, selected_lines))
    if options.format == "json":
        return _render_json(selected_lines)

    if options.bilingual:
        originals = _select_language(prepared_lines, None)
        translations = [line for line in selected_lines if line.latest.source_language]
        cues = _build_bilingual_cues(originals, translations, rules)
    else:
        cues = _build_monolingual_cues(selected_lines, rules)
    cues.sort(key=lambda cue: cue.start_ms)
    return _render_vtt(cues) if options.format == "vtt" else _render_srt(cues)


def _select_language(lines: Sequence[Line], language: str | None) -> list[Line]:
    return [line for line in lines if is_in_language(line.latest, language)]


def _prepare_line(line: Line, origin_ms: int) -> Line:
    """Return a copy of `line` with sanitized text and monotonic timestamps from `origin_ms`.

    A translated word has the timestamps of its source word, and word order differs between
    languages, so the timestamps are sorted and reassigned.
    """
    intervals = sorted(
        (max(0, word.start_ms - origin_ms), max(0, word.end_ms - origin_ms))
        for word in line.committed
    )
    words = [
        Word(replace_control_characters(word.text), start_ms, end_ms, word.confidence)
        for word, (start_ms, end_ms) in zip(line.committed, intervals, strict=True)
    ]
    return dataclasses.replace(line, committed=words)


def _render_text_line(line: Line) -> str:
    text = text_of(line.committed)
    if line.latest.speaker:
        text = f"{replace_control_characters(line.latest.speaker)}: {text}"
    return f"{text}\n"


def _render_json(lines: Sequence[Line]) -> str:
    words = []
    for line in lines:
        for word in line.committed:
            words.append(
                {
                    "text": word.text.strip(),
                    "start_ms": word.start_ms,
                    "end_ms": word.end_ms,
                    "speaker": line.latest.speaker,
                    "confidence": word.confidence,
                }
            )
    document = {
        "language": get_dominant_language(lines),
        "models": sorted({line.latest.model for line in lines}),
        "words": words,
    }
    return msgspec.json.encode(document).decode() + "\n"


def _group_by_track(lines: Sequence[Line]) -> dict[str, list[Line]]:
    lines_by_track = defaultdict(list)
    for line in lines:
        lines_by_track[line.latest.track].append(line)
    return lines_by_track


class _CueGroupKey(NamedTuple):
    """Consecutive lines may share a cue only if their keys are equal."""

    speaker: str | None
    language: str


def _get_cue_group_key(line: Line) -> _CueGroupKey:
    return _CueGroupKey(line.latest.speaker, line.latest.language)


def _build_track_cues(track_lines: Sequence[Line], rules: CueRules) -> list[Cue]:
    """Segment one track. A cue can span lines, but not a change of speaker or language."""
    cues = []
    for (speaker, language), lines in groupby(track_lines, _get_cue_group_key):
        words: list[Word] = []
        for line in lines:
            words += line.committed
        for cue in CueSegmenter(words, language, rules).build_cues():
            cues.append(dataclasses.replace(cue, speaker=speaker))
    return cues


def _build_monolingual_cues(lines: Sequence[Line], rules: CueRules) -> list[Cue]:
    cues = []
    for track_lines in _group_by_track(lines).values():
        cues += _build_track_cues(track_lines, rules)
    return cues


def _build_bilingual_cues(
    originals: Sequence[Line], translations: Sequence[Line], rules: CueRules
) -> list[Cue]:
    """Build cues that have one line of the original, followed by its translation."""
    single_line_rules = dataclasses.replace(rules, max_lines=1)
    translations_by_track = _group_by_track(translations)
    cues = []
    for track, track_originals in _group_by_track(originals).items():
        track_translations = translations_by_track.get(track, [])
        original_cues = _build_track_cues(track_originals, single_line_rules)
        translated_cues = _build_track_cues(track_translations, single_line_rules)
        _append_translations(original_cues, translated_cues)
        cues += original_cues
    return cues


def _append_translations(original_cues: Sequence[Cue], translated_cues: Sequence[Cue]) -> None:
    """Append each translated cue's text to the original cue that is shown at its midpoint."""
    start_times_ms = [cue.start_ms for cue in original_cues]
    for translated_cue in translated_cues:
        midpoint_ms = (translated_cue.start_ms + translated_cue.end_ms) // 2
        started_cue_count = bisect_right(start_times_ms, midpoint_ms)
        original_index = max(0, started_cue_count - 1)
        original_cues[original_index].lines += translated_cue.lines
    # A cue without a translation repeats the last one of the cue directly before it.
    for previous_cue, cue in pairwise(original_cues):
        is_contiguous = cue.start_ms == previous_cue.end_ms
        if is_contiguous and _has_translation(previous_cue) and not _has_translation(cue):
            cue.lines.append(previous_cue.lines[-1])


def _has_translation(bilingual_cue: Cue) -> bool:
    return len(bilingual_cue.lines) > 1


def _format_timestamp(time_ms: int, decimal_separator: str) -> str:
    total_seconds, milliseconds = divmod(time_ms, 1000)
    total_minutes, seconds = divmod(total_seconds, _SECONDS_PER_MINUTE)
    hours, minutes = divmod(total_minutes, _MINUTES_PER_HOUR)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_separator}{milliseconds:03}"


def _format_timing_line(cue: Cue, decimal_separator: str) -> str:
    start = _format_timestamp(cue.start_ms, decimal_separator)
    end = _format_timestamp(cue.end_ms, decimal_separator)
    return f"{start} --> {end}"


def _render_vtt(cues: Sequence[Cue]) -> str:
    blocks = ["WEBVTT\n"]
    for cue in cues:
        text = html.escape("\n".join(cue.lines), quote=False)
        if cue.speaker:
            speaker = html.escape(replace_control_characters(cue.speaker), quote=False)
            text = f"<v {speaker}>{text}"
        timing_line = _format_timing_line(cue, decimal_separator=".")
        blocks.append(f"{timing_line}\n{text}\n")
    return "\n".join(blocks)


def _render_srt(cues: Sequence[Cue]) -> str:
    blocks = []
    for number, cue in enumerate(cues, start=1):
        text = _SRT_MARKUP_POSITION_PATTERN.sub(_WORD_JOINER, "\n".join(cue.lines))
        timing_line = _format_timing_line(cue, decimal_separator=",")
        blocks.append(f"{number}\n{timing_line}\n{text}\n\n")
    return "".join(blocks)

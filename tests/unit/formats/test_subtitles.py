"""Subtitle files, verified with third-party WebVTT and SubRip parsers."""

import pytest
import srt
import webvtt

from surtitle.formats.cues import CueRules
from surtitle.formats.subtitles import ExportOptions, NoSubtitlesError, export_meeting
from tests.support.texts import WEATHER
from tests.support.transcripts import MARKUP_TEXT, make_line_update, make_lines, render_updates

WORD_JOINER = "\u2060"
# In reverse chronological order. The first speaker name is not a valid WebVTT voice annotation.
UPDATES = (
    make_line_update(MARKUP_TEXT, start_ms=3_700_000, speaker="A>\n\nB"),
    make_line_update(WEATHER, start_ms=1000, track="u", speaker="Host"),
)


def test_vtt_cue_has_speaker_as_voice():
    first_cue, _ = webvtt.from_string(render_updates(*UPDATES, format="vtt"))
    assert first_cue.voice == "Host"


def test_vtt_cues_have_chronological_start_times():
    first_cue, second_cue = webvtt.from_string(render_updates(*UPDATES, format="vtt"))

    assert first_cue.start == "00:00:01.000"
    assert second_cue.start == "01:01:40.000"


def test_vtt_escapes_markup():
    _, markup_cue = webvtt.from_string(render_updates(*UPDATES, format="vtt"))

    assert markup_cue.text == MARKUP_TEXT


def test_srt_cue_has_start_time():
    _, second_cue = srt.parse(render_updates(*UPDATES, format="srt"))

    assert second_cue.start.seconds == 3700


def test_srt_escapes_markup_with_word_joiners():
    _, markup_cue = srt.parse(render_updates(*UPDATES, format="srt"))

    assert markup_cue.content.replace(WORD_JOINER, "") == MARKUP_TEXT
    assert not any(markup in markup_cue.content for markup in ("<b", "-->", "{\\"))


def test_bilingual_cue_has_translation_below_original():
    original = make_line_update(WEATHER)
    translation = make_line_update(
        "Es wird morgen regnen, bitte einen Mantel bringen.", language="de", source_language="en"
    )

    vtt = render_updates(original, translation, format="vtt", language="de", bilingual=True)

    assert [cue.lines for cue in webvtt.from_string(vtt)] == [
        ["It will rain tomorrow,", "Es wird morgen regnen,"],
        ["so please bring a coat.", "bitte einen Mantel bringen."],
    ]


def test_bilingual_options_require_language():
    with pytest.raises(ValueError, match="needs a language"):
        ExportOptions("vtt", bilingual=True)


def test_export_in_missing_language_lists_available_languages():
    lines = make_lines([("Host", WEATHER)])

    with pytest.raises(NoSubtitlesError, match="default/m has no subtitles in de, only in en"):
        export_meeting(lines, "default/m", ExportOptions(language="de"), CueRules())

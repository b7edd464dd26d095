"""`surtitle coach` on a recording and on a transcript."""

import json

import numpy as np
import pytest

from tests.support.processes import run_command
from tests.support.speech import make_silence, synthesize_speech, write_audio
from tests.support.texts import BUDGET

CLEAR_SCREEN_SEQUENCE = "\x1b[2J"
WORD_INTERVAL_MS = 300
WORD_DURATION_MS = 280


@pytest.fixture(scope="module")
def transcript_report_text(tmp_path_factory):
    """The report on a transcript with a byte order mark and an escape sequence as its speaker."""
    words = []
    for index, text in enumerate(["um", "the", "the", "plan", "is", "ready"]):
        start_ms = WORD_INTERVAL_MS * index
        end_ms = start_ms + WORD_DURATION_MS
        words.append(
            {"text": text, "start_ms": start_ms, "end_ms": end_ms, "speaker": CLEAR_SCREEN_SEQUENCE}
        )
    transcript_path = tmp_path_factory.mktemp("coach") / "transcript.json"
    transcript_path.write_text(json.dumps({"language": "en", "words": words}), "utf-8-sig")
    return run_command("coach", transcript_path).stdout


def test_coach_finds_filler_in_recording(tmp_path):
    audio = np.concatenate(
        [
            synthesize_speech("Um, then we can start on Monday.", "john"),
            make_silence(1),
            synthesize_speech(BUDGET, "john"),
        ]
    )
    recording_path = write_audio(tmp_path / "recording.wav", audio)

    result = run_command("coach", recording_path, "--format=json")

    (disfluency,) = json.loads(result.stdout)["fillers"]
    assert disfluency["kind"] == "filler"
    assert disfluency["after"].lower().startswith("then we ")


def test_coach_marks_filler_in_transcript(transcript_report_text):
    assert "[um] the the plan" in transcript_report_text


def test_coach_marks_repeat_in_transcript(transcript_report_text):
    assert "um [the] the plan" in transcript_report_text


def test_coach_removes_escape_characters_from_speaker_name(transcript_report_text):
    assert "\x1b" not in transcript_report_text

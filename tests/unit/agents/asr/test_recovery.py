"""A new ASR stage resumes a track from a crashed stage's output, with scripted models."""

import pytest

from surtitle.schemas.events import Status
from tests.support.events import merge_transcript
from tests.support.scripted_asr_stage import (
    get_committed_words,
    make_views,
    set_meeting,
    start_scripted_stage,
    wait_until_released,
)
from tests.support.scripted_speech import Difficulty, Script, ScriptedRecognizer

FRAME_MS = 200
# The first utterance is open and has committed words.
MID_UTTERANCE_FRAME_COUNT = 12


@pytest.fixture(scope="module")
def script():
    script = Script().add_phrase(10, "en").add_pause(300).add_phrase(2, "zh").add_pause(300)
    script.add_phrase(6, "en", "?").add_phrase(6, difficulty=Difficulty.NEEDS_NO_CONTEXT)
    return script.add_phrase(6, "en")


def fail_over(script, crash_index, views=None, **model_options):
    """Return the events of a stage that crashes after `crash_index` frames, and its successor."""
    frames = script.make_frames(FRAME_MS)
    crashed = start_scripted_stage([ScriptedRecognizer("model", script, mishears=True)])
    crashed.play(frames[:crash_index], frame_ms=FRAME_MS)
    model = ScriptedRecognizer("model", script, mishears=True, **model_options)
    replacement = start_scripted_stage([model], views)
    replacement.restore(crashed.events)
    replacement.play(frames[crash_index - crashed.retained_count :], frame_ms=FRAME_MS)
    wait_until_released(replacement)
    events = crashed.events + replacement.events
    assert all(line.final for line in merge_transcript(events).get_lines())
    return events


def get_status_kinds(events):
    return {event.kind for event in events if isinstance(event, Status)}


@pytest.mark.parametrize("crash_index", range(2, 48, 2))
def test_failover_commits_each_word_once(script, crash_index):
    events = fail_over(script, crash_index)
    assert get_committed_words(events) == script.get_expected_words()
    assert get_status_kinds(events) == set()


def test_recovered_line_keeps_language_that_is_no_longer_allowed(script):
    events = fail_over(script, MID_UTTERANCE_FRAME_COUNT, make_views(["de", "zh"]))
    assert get_committed_words(events)[:12] == script.get_expected_words()[:12]


def test_refusal_finalizes_recovered_line(script):
    views = make_views([])
    set_meeting(views, ended=True)
    events = fail_over(script, MID_UTTERANCE_FRAME_COUNT, views)
    assert get_status_kinds(events) == {"refused"}


def test_recovered_language_without_model_emits_error_status():
    script = Script().add_phrase(14, "en")
    events = fail_over(script, MID_UTTERANCE_FRAME_COUNT, make_views(["zh"]), languages=["zh"])
    assert get_status_kinds(events) == {"error"}

"""Changes of language, of the allowed languages, and failed detections in the ASR stage."""

import pytest

from surtitle.schemas.events import Status
from tests.support.fake_recognizers import FakeRecognizer
from tests.support.scripted_asr_stage import (
    get_committed_words,
    get_gaps,
    make_views,
    set_meeting,
    start_scripted_stage,
    transcribe_script,
    wait_until_released,
)
from tests.support.scripted_speech import Script, ScriptedRecognizer

live_and_recorded = pytest.mark.parametrize("is_live", [True, False], ids=["live", "recording"])
omitting_and_mishearing = pytest.mark.parametrize("mishears", [False, True])


def assert_script_is_transcribed(script, *, is_live, mishears):
    model = ScriptedRecognizer("model", script, mishears=mishears)
    driver = transcribe_script(script, [model], is_live=is_live)
    assert get_committed_words(driver.events) == script.get_expected_words()
    assert driver.get_events(Status) == []


def change_languages_during_speech(script, old_languages, new_languages):
    """Send `script` as one backlog, and change the meeting's languages during its first job."""
    views = make_views(old_languages)
    driver = start_scripted_stage([ScriptedRecognizer("model", script)], views)
    for frame in script.make_frames(frame_ms=30_000):
        driver.send(frame)
    set_meeting(views, languages=new_languages)
    wait_until_released(driver)
    return driver


@live_and_recorded
@omitting_and_mishearing
@pytest.mark.parametrize("pause_ms", [300, 2000])
def test_short_reply_in_other_language_is_kept(is_live, mishears, pause_ms):
    script = Script().add_phrase(10, "en", "?").add_pause(pause_ms)
    script.add_phrase(2, "zh", "。").add_pause(pause_ms).add_phrase(10, "en", ".")
    assert_script_is_transcribed(script, is_live=is_live, mishears=mishears)


@live_and_recorded
@omitting_and_mishearing
@pytest.mark.parametrize("ending", ["", "?"])
def test_change_without_pause_loses_no_words(is_live, mishears, ending):
    script = Script().add_phrase(14, "en", ending).add_phrase(14, "zh", ending).add_phrase(14, "en")
    assert_script_is_transcribed(script, is_live=is_live, mishears=mishears)


@live_and_recorded
def test_short_first_phrase_in_other_language_is_kept(is_live):
    script = Script().add_phrase(2, "zh", "。").add_pause(300).add_phrase(10, "en", ".")
    assert_script_is_transcribed(script, is_live=is_live, mishears=True)


def test_duplicate_allowed_language_is_ignored():
    script = Script().add_phrase(8)
    driver = transcribe_script(script, views=make_views(["en", "en"]))
    assert get_committed_words(driver.events) == script.get_expected_words()


def test_new_allowed_languages_apply_from_next_segment():
    script = Script().add_phrase(8, "en").add_pause(2000).add_phrase(8, "de")
    driver = change_languages_during_speech(script, ["en"], ["de"])
    assert get_committed_words(driver.events) == script.get_expected_words()


def test_language_without_model_set_during_speech_keeps_buffered_words():
    script = Script().add_phrase(8).add_pause(2000).add_phrase(8)
    driver = change_languages_during_speech(script, ["en"], ["tlh"])
    assert get_committed_words(driver.events) == script.get_expected_words()


def test_language_disallowed_after_split_is_not_used():
    script = Script().add_phrase(8, "en").add_pause(300).add_phrase(8, "zh")
    script.add_pause(300).add_phrase(8, "de")
    driver = change_languages_during_speech(script, ["en", "zh"], ["en", "de"])
    expected_words = [word for word in script.get_expected_words() if word[1] != "zh"]
    assert get_committed_words(driver.events) == expected_words
    assert len(get_gaps(driver)) == 1


def test_failed_detection_reports_gap():
    # The segment is abandoned after its last word, so its remainder is silent.
    script = Script().add_phrase(2).add_pause(2000)
    driver = transcribe_script(script, detector=FakeRecognizer("detector"))
    assert get_committed_words(driver.events) == []
    gaps = get_gaps(driver)
    assert gaps[0].start_ms == script.words[0].start_ms
    assert gaps[-1].end_ms >= script.words[-1].end_ms
    assert all("detector failed" in gap.message for gap in gaps)

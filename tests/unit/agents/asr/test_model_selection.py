"""The choice of each utterance's model by cost and load level, and loading on demand."""

import pytest

from surtitle.schemas.events import MAX_LEVEL, Status, Update
from tests.support.scripted_asr_stage import (
    get_committed_words,
    get_line_models,
    make_views,
    start_scripted_stage,
    transcribe_script,
    wait_until_released,
)
from tests.support.scripted_speech import Script, ScriptedRecognizer

FRAME_MS = 200
# The budget allows two speakers on the best model, and the capacity is 10 speakers.
PASS_MS_BY_NAME = {"best": 300, "next": 100}
MAX_ADMITTED_COUNT = 12


def make_sentences(sentence_count):
    """Return a script of sentences without any pause."""
    script = Script()
    for _ in range(sentence_count):
        script.add_phrase(7, ending="?")
    return script


def start_stage(script):
    models = [ScriptedRecognizer(name, script) for name in PASS_MS_BY_NAME]
    return start_scripted_stage(models, make_views(["en"]), pass_ms_by_name=PASS_MS_BY_NAME)


def play_concurrently(script, track_count):
    driver = start_stage(script)
    tracks = [script.make_frames(FRAME_MS, track=str(index)) for index in range(track_count)]
    driver.play(*tracks, frame_ms=FRAME_MS)
    wait_until_released(driver)
    return driver


def assert_each_line_has_one_model(driver):
    updates = driver.get_events(Update)
    line_ids = {(update.track, update.utterance) for update in updates}
    line_models = {(update.track, update.utterance, update.model) for update in updates}
    assert len(line_models) == len(line_ids)


def test_speakers_within_budget_keep_best_model():
    driver = play_concurrently(make_sentences(4), track_count=2)
    assert {update.model for update in driver.get_events(Update)} == {"best"}


def test_speakers_step_down_before_any_is_refused():
    driver = play_concurrently(make_sentences(4), track_count=10)
    assert driver.get_events(Status) == []
    assert {get_line_models(driver, str(index))[-1] for index in range(10)} == {"next"}
    assert_each_line_has_one_model(driver)


def test_speakers_beyond_capacity_of_last_model_are_refused():
    driver = play_concurrently(make_sentences(1), track_count=MAX_ADMITTED_COUNT + 2)
    assert [status.kind for status in driver.get_events(Status)] == ["refused", "refused"]


def test_speaker_steps_down_and_up_as_others_come_and_go():
    script = make_sentences(12)
    driver = start_stage(script)
    frames = script.make_frames(FRAME_MS)
    driver.play(frames[:20], frame_ms=FRAME_MS)
    other_tracks = [make_sentences(4).make_frames(FRAME_MS, track=str(index)) for index in range(7)]
    driver.play(frames[20:], *other_tracks, frame_ms=FRAME_MS)
    wait_until_released(driver)
    models = get_line_models(driver)
    assert models[0] == "best"
    assert "next" in models
    assert models[-1] == "best"
    assert_each_line_has_one_model(driver)


@pytest.mark.parametrize("load_level", [3, MAX_LEVEL])
def test_high_load_level_changes_model_between_utterances(load_level):
    script = make_sentences(6)
    driver = start_stage(script)
    frames = script.make_frames(FRAME_MS)
    driver.play(frames[:20], frame_ms=FRAME_MS)
    driver.stage.load_level = load_level
    driver.play(frames[20:], frame_ms=FRAME_MS)
    wait_until_released(driver)
    assert get_line_models(driver) == ["best", "best", "next", "next", "next", "next"]
    assert get_committed_words(driver.events) == script.get_expected_words()
    assert_each_line_has_one_model(driver)


@pytest.fixture
def bilingual_script():
    script = Script()
    for language in ("en", "zh", "en"):
        script.add_phrase(8, language).add_pause(500)
    return script


def test_recording_loads_each_spoken_language_once(bilingual_script):
    models = [
        ScriptedRecognizer(language, bilingual_script, languages=[language])
        for language in ("en", "de", "zh")
    ]
    driver = transcribe_script(bilingual_script, models, is_live=False)
    assert driver.recognizers.requested_languages == ["en", "zh"]
    assert get_line_models(driver) == ["en", "zh", "en"]


def test_failed_load_emits_error_status(bilingual_script):
    model = ScriptedRecognizer("model", bilingual_script, languages=["en"])
    driver = transcribe_script(bilingual_script, [model], is_live=False)
    (status,) = driver.get_events(Status)
    assert (status.kind, status.message) == ("error", "no model transcribes zh")
    assert get_committed_words(driver.events) == bilingual_script.get_expected_words()[:8]

"""The invariants of the ASR stage's output for random scripts, load levels and job times."""

from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from surtitle.schemas.events import MAX_LEVEL, Status
from tests.support.scripted_asr_stage import (
    assert_events_are_consistent,
    get_committed_words,
    make_views,
    start_scripted_stage,
    wait_until_released,
)
from tests.support.scripted_speech import LANGUAGES, Difficulty, Script, ScriptedRecognizer

EXAMPLE_COUNT = 40
# With the VAD's resolution, a shorter pause may not separate two phrases.
MIN_PAUSE_MS = 240
# A phrase that is retried must be longer than the stage's threshold for skipped speech.
MIN_RETRIED_WORD_COUNT = 5
LOAD_LEVEL_PERIOD_MS = 3000


class Phrase(NamedTuple):
    """A part of a random script. `pause_ms` precedes it."""

    word_count: int
    language: str
    ending: str
    pause_ms: int
    needs_retry: bool


phrase_strategy = st.builds(
    Phrase,
    word_count=st.integers(1, 12) | st.sampled_from([30, 70]),
    language=st.sampled_from(LANGUAGES),
    ending=st.sampled_from(["", ",", "?"]),
    pause_ms=st.integers(MIN_PAUSE_MS, 500) | st.sampled_from([0, 900, 2000]),
    needs_retry=st.sampled_from([False, False, False, True]),
)
phrases_strategy = st.lists(phrase_strategy, min_size=1, max_size=8)


def build_script(phrases):
    """Return the script of `phrases`, with a pause at every change of language."""
    script = Script()
    for index, phrase in enumerate(phrases):
        difficulty = Difficulty.NONE
        if phrase.needs_retry and phrase.word_count >= MIN_RETRIED_WORD_COUNT:
            difficulty = Difficulty.NEEDS_NO_CONTEXT
        if index > 0:
            is_same_language = phrase.language == phrases[index - 1].language
            script.add_pause(max(phrase.pause_ms, 0 if is_same_language else MIN_PAUSE_MS))
        script.add_phrase(phrase.word_count, phrase.language, phrase.ending, difficulty)
    return script


def start_stage(script, mishears, **options):
    models = [ScriptedRecognizer(name, script, mishears=mishears) for name in ("best", "next")]
    return start_scripted_stage(models, make_views(LANGUAGES), **options)


def assert_script_is_transcribed(driver, script):
    wait_until_released(driver)
    assert get_committed_words(driver.events) == script.get_expected_words()
    assert driver.get_events(Status) == []
    assert_events_are_consistent(driver.events)


@settings(max_examples=EXAMPLE_COUNT)
@given(
    phrases=phrases_strategy,
    mishears=st.booleans(),
    frame_ms=st.sampled_from([20, 100, 330, 2000]),
    job_ms=st.sampled_from([5, 60, 400]),
    load_levels=st.lists(st.integers(0, MAX_LEVEL), min_size=1, max_size=4),
)
def test_live_stage_commits_each_word_once_in_its_language(
    phrases, mishears, frame_ms, job_ms, load_levels
):
    script = build_script(phrases)
    driver = start_stage(script, mishears, job_ms=job_ms)
    for index, frame in enumerate(script.make_frames(frame_ms)):
        period_index = index * frame_ms // LOAD_LEVEL_PERIOD_MS
        driver.stage.load_level = load_levels[period_index % len(load_levels)]
        driver.advance(frame_ms)
        driver.send(frame)
    assert_script_is_transcribed(driver, script)


@settings(max_examples=EXAMPLE_COUNT)
@given(
    phrases=phrases_strategy,
    mishears=st.booleans(),
    frame_ms=st.sampled_from([1000, 30_000]),
    is_live=st.booleans(),
)
def test_recording_or_backlog_commits_each_word_once_in_its_language(
    phrases, mishears, frame_ms, is_live
):
    script = build_script(phrases)
    driver = start_stage(script, mishears, is_live=is_live)
    for frame in script.make_frames(frame_ms):
        driver.send(frame)
    assert_script_is_transcribed(driver, script)

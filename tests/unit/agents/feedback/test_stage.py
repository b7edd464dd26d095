"""The feedback stage: which speech triggers a hint, the cooldowns, and profiles."""

import pytest

from surtitle.agents.feedback.stage import PROFILE_SAVE_INTERVAL_MS
from surtitle.schemas.coaching import Hint, MeetingSpeechStats, PersonSettings, Profile
from surtitle.schemas.events import Meeting
from tests.support.coaching import HESITANT_LINE, TRAILING_WAIT_MS, run_feedback_stage
from tests.support.texts import BUDGET, STORY, WEATHER

HESITANT_CHINESE_LINE = "我们{嗯}下个月{呃}再讨论一下这个{嗯}新的方案好不好。"
LECTURE = Meeting(meeting="m", kind="lecture")
FAST_WORD_MS = 290
VERY_FAST_WORD_MS = 200
EXPECTED_COOLDOWN_MS = 180_000
COOLDOWN_TOLERANCE_MS = 20_000
FILLERS_PER_LINE = 3
FLUENT_WORDS_PER_LINE = 11


def get_hint_types(driver):
    return [hint.advice.type for hint in driver.get_events(Hint)]


def test_fluent_steady_speech_triggers_no_hint():
    driver = run_feedback_stage([BUDGET, WEATHER] * 12)

    assert not driver.get_events(Hint)


@pytest.mark.parametrize(
    ("line", "word_ms", "expected_prefix"),
    [
        (HESITANT_LINE, 400, "6 fillers in 12 s"),
        (HESITANT_CHINESE_LINE, 250, "11 秒内出现了 6 次"),
    ],
)
def test_filler_hint_states_evidence_in_spoken_language(line, word_ms, expected_prefix):
    driver = run_feedback_stage([line] * 2, word_ms)

    (hint,) = driver.get_events(Hint)
    assert hint.advice.message.startswith(expected_prefix)
    assert hint.advice.evidence["fillers"] == 2 * FILLERS_PER_LINE


@pytest.mark.parametrize(("line", "word_ms"), [(HESITANT_LINE, 400), (HESITANT_CHINESE_LINE, 250)])
def test_hint_is_sent_to_speaker_on_receipt_of_triggering_utterance(line, word_ms):
    driver = run_feedback_stage([line] * 2, word_ms)

    (timed_hint,) = [timed for timed in driver.timed_events if isinstance(timed.event, Hint)]
    assert timed_hint.event.person == "p"
    assert timed_hint.at_ms == driver.now_ms - TRAILING_WAIT_MS


def test_fast_speech_without_history_triggers_pace_hint():
    driver = run_feedback_stage([BUDGET] * 8, FAST_WORD_MS)

    assert get_hint_types(driver) == ["pace"]


def test_fast_speech_with_fast_history_triggers_no_hint():
    fast_stats = MeetingSpeechStats("old", "en", start_ms=0, talk_ms=1_200_000, n_words=3800)
    profile = Profile(person="p", tallies=[fast_stats])

    driver = run_feedback_stage([BUDGET] * 8, FAST_WORD_MS, view_events=[profile])

    assert not driver.get_events(Hint)


@pytest.fixture(scope="module")
def driver_before_restart():
    return run_feedback_stage([HESITANT_LINE] * 30, VERY_FAST_WORD_MS)


def test_persistent_findings_trigger_one_hint_per_type_within_cooldown(driver_before_restart):
    assert get_hint_types(driver_before_restart) == ["filler", "pace"]


def test_three_minute_cooldown_continues_after_restart(driver_before_restart):
    driver = run_feedback_stage(
        [HESITANT_LINE] * 50, VERY_FAST_WORD_MS, previous_driver=driver_before_restart
    )

    assert get_hint_types(driver) == ["filler", "pace"]
    earlier_hints = driver_before_restart.get_events(Hint)
    for earlier_hint, later_hint in zip(earlier_hints, driver.get_events(Hint), strict=True):
        interval_ms = later_hint.at_ms - earlier_hint.at_ms
        assert EXPECTED_COOLDOWN_MS <= interval_ms < EXPECTED_COOLDOWN_MS + COOLDOWN_TOLERANCE_MS


def test_simultaneous_findings_trigger_most_severe_hint():
    line = f"{BUDGET} " * 6 + "{um} a {um} b {um} c {um}"

    (hint,) = run_feedback_stage([line], word_ms=230).get_events(Hint)

    assert hint.advice.type == "pace"
    assert hint.advice.severity == "critical"


def test_disabled_coaching_produces_no_events():
    settings = PersonSettings(person="p", coaching=False)

    driver = run_feedback_stage([HESITANT_LINE] * 5, view_events=[settings])

    assert not driver.events


def test_profile_records_meeting_statistics():
    driver = run_feedback_stage([HESITANT_LINE] * 5)
    driver.advance(PROFILE_SAVE_INTERVAL_MS + 1000)

    (stats,) = driver.get_events(Profile)[-1].tallies
    assert stats.meeting == "m"
    assert stats.n_words == 5 * FLUENT_WORDS_PER_LINE
    assert stats.n_fillers == 5 * FILLERS_PER_LINE


def test_lecture_beyond_monologue_limit_triggers_structure_hint():
    driver = run_feedback_stage([STORY] * 20, view_events=[LECTURE])

    assert get_hint_types(driver) == ["structure"]


def test_lecture_within_monologue_limit_triggers_no_hint():
    driver = run_feedback_stage([STORY] * 10, view_events=[LECTURE])

    assert not driver.get_events(Hint)

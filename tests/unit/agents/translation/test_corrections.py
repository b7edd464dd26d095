"""The translation stage's retranslation of corrected originals."""

from typing import NamedTuple

import pytest

from surtitle.agents.translation.stage import MAX_PENDING_CORRECTIONS, MAX_RETRANSLATED_LENGTH
from surtitle.schemas.events import Correction, Status
from surtitle.schemas.transcript import Transcript, text_of
from tests.support.events import EPOCH_MS
from tests.support.fake_models import FAILURE_TRIGGER_WORD
from tests.support.texts import WEATHER
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import WORD_INTERVAL_MS, get_final_texts, make_updates

BURST_CORRECTION_COUNT = 500
BURST_JOB_MS = 400
# Enough virtual time for all pending corrections to complete.
BURST_COMPLETION_WAIT_MS = 10_000


class BurstResult(NamedTuple):
    """The stage's behaviour while corrections compete with a live line."""

    lag_ms: int
    """The stage's lag when the live line ends."""
    early_events: list
    """The output up to two jobs after the live line ends."""
    all_events: list


def make_correction(text, at_ms=5):
    return Correction(
        meeting="m",
        track="t",
        utterance=EPOCH_MS,
        source_language="en",
        text=text,
        at_ms=at_ms,
        translate_to=["de"],
    )


def play_corrected_line(corrected_text):
    """Translate a line and its correction, and return the resulting translation's text."""
    driver = start_translation_stage()
    input_events = [*make_updates(WEATHER), make_correction(corrected_text)]
    driver.play(input_events, frame_ms=WORD_INTERVAL_MS)
    driver.advance(COMPLETION_WAIT_MS)
    assert driver.retained_count == 0

    transcript = Transcript()
    for event in driver.events:
        transcript.apply(event)
    (line,) = transcript.get_lines()
    return text_of(line.committed)


def count_corrections(events):
    return len([event for event in events if isinstance(event, Correction)])


@pytest.mark.parametrize("corrected_text", ["Bring a boat.", ""])
def test_correction_replaces_translation(corrected_text):
    assert play_corrected_line(corrected_text) == corrected_text.upper()


@pytest.mark.parametrize(
    "corrected_text",
    [f"This{FAILURE_TRIGGER_WORD}", "x" * (MAX_RETRANSLATED_LENGTH + 1)],
    ids=["model failure", "too long"],
)
def test_untranslatable_correction_keeps_previous_translation(corrected_text):
    assert play_corrected_line(corrected_text) == WEATHER.upper()


@pytest.fixture(scope="module")
def burst_result():
    """The outcome of a live line that arrives just after a burst of corrections."""
    driver = start_translation_stage(job_ms=BURST_JOB_MS)
    for at_ms in range(BURST_CORRECTION_COUNT):
        driver.send(make_correction("Bring a boat.", at_ms))
    driver.play(make_updates(WEATHER, track="live"), frame_ms=WORD_INTERVAL_MS)
    lag_ms = driver.stage.get_lag_ms(driver.now_ms)
    driver.advance(2 * BURST_JOB_MS)
    early_events = driver.events
    driver.advance(BURST_COMPLETION_WAIT_MS)
    return BurstResult(lag_ms, early_events, driver.events)


def test_correction_burst_adds_at_most_one_job_of_lag(burst_result):
    assert burst_result.lag_ms <= BURST_JOB_MS


def test_live_line_is_translated_before_pending_corrections(burst_result):
    assert get_final_texts(burst_result.early_events) == [WEATHER.upper()]
    assert count_corrections(burst_result.early_events) < MAX_PENDING_CORRECTIONS


def test_corrections_beyond_pending_limit_are_dropped(burst_result):
    assert count_corrections(burst_result.all_events) == MAX_PENDING_CORRECTIONS


def test_correction_burst_does_not_degrade_meeting(burst_result):
    assert not any(isinstance(event, Status) for event in burst_result.all_events)

"""The translation stage with a fake translator: takeover, failures, routing and backfill."""

import pytest
from msgspec.structs import replace

from surtitle.agents.translation.stage import (
    BACKFILL_CHECK_INTERVAL_MS,
    CLEANUP_INTERVAL_MS,
    IDLE_TIMEOUT_MS,
)
from surtitle.models.errors import ModelError
from surtitle.schemas.events import LanguageSubscription, Status, Update
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS, merge_transcript
from tests.support.fake_models import FAILURE_TRIGGER_WORD, FakeTranslator
from tests.support.texts import BUDGET, WEATHER
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import WORD_INTERVAL_MS, get_final_texts, make_updates

# A pass of this duration always overlaps a check for new subscriptions.
SLOW_JOB_MS = 2 * BACKFILL_CHECK_INTERVAL_MS
SLOW_COMPLETION_WAIT_MS = 6 * SLOW_JOB_MS
SECOND_LINE_START_MS = EPOCH_MS + 9000
# These updates commit the first four words of `BUDGET`.
UNFINISHED_UPDATES = make_updates(BUDGET)[:6]


def test_duplicate_updates_do_not_change_translation():
    driver = start_translation_stage()
    for update in make_updates(BUDGET):
        driver.play([update, update])
    driver.advance(COMPLETION_WAIT_MS)

    assert get_final_texts(driver.events) == [BUDGET.upper()]


def test_line_after_long_pause_is_translated_as_separate_line():
    second_start_ms = EPOCH_MS + 15_000
    driver = start_translation_stage()
    driver.play(make_updates(BUDGET))
    driver.advance(10_000)
    driver.play(make_updates(WEATHER, second_start_ms))
    driver.advance(COMPLETION_WAIT_MS)

    lines = merge_transcript(driver.events).get_lines()
    assert get_final_texts(driver.events) == [BUDGET.upper(), WEATHER.upper()]
    assert [line.latest.utterance for line in lines] == [EPOCH_MS, second_start_ms]


@pytest.mark.parametrize("updates_before_crash", [3, 9, 16, 24])
def test_takeover_commits_each_word_exactly_once(updates_before_crash):
    updates = make_updates(BUDGET) + make_updates(WEATHER, SECOND_LINE_START_MS)
    crashed_driver = start_translation_stage()
    crashed_driver.play(updates[:updates_before_crash], frame_ms=WORD_INTERVAL_MS)

    successor_driver = start_translation_stage()
    successor_driver.restore(crashed_driver.events)
    successor_driver.play(updates, frame_ms=1)
    successor_driver.advance(COMPLETION_WAIT_MS)

    translations = crashed_driver.events + successor_driver.events
    committed_word_count = sum(len(update.committed) for update in translations)
    assert get_final_texts(translations) == [BUDGET.upper(), WEATHER.upper()]
    assert committed_word_count == len(f"{BUDGET} {WEATHER}".split())


@pytest.fixture(scope="module")
def driver_after_model_failure():
    """A driver whose model has failed on the track "failing", in a batch with "healthy"."""
    driver = start_translation_stage()
    failing_updates = make_updates(f"This{FAILURE_TRIGGER_WORD} fails", track="failing")
    healthy_updates = make_updates("This one succeeds", track="healthy")
    driver.play(failing_updates, healthy_updates, frame_ms=1)
    driver.advance(COMPLETION_WAIT_MS)
    return driver


def test_model_failure_does_not_affect_other_sentences_in_batch(driver_after_model_failure):
    assert get_final_texts(driver_after_model_failure.events) == ["THIS ONE SUCCEEDS"]


def test_model_failure_reports_gap_for_its_track(driver_after_model_failure):
    statuses = driver_after_model_failure.get_events(Status)

    assert [(status.kind, status.track) for status in statuses] == [("gap", "failing")]


def test_model_failure_releases_input_records(driver_after_model_failure):
    assert driver_after_model_failure.retained_count == 0


def test_idle_timeout_closes_unfinished_line():
    driver = start_translation_stage()
    driver.play(UNFINISHED_UPDATES)
    driver.advance(IDLE_TIMEOUT_MS + CLEANUP_INTERVAL_MS + COMPLETION_WAIT_MS)

    assert get_final_texts(driver.events) == ["THE BUDGET FOR NEXT"]


def test_idle_timeout_releases_input_of_unfinished_line():
    driver = start_translation_stage()
    driver.play(UNFINISHED_UPDATES)
    driver.advance(IDLE_TIMEOUT_MS + CLEANUP_INTERVAL_MS + COMPLETION_WAIT_MS)

    assert driver.retained_count == 0


def test_ambiguous_line_uses_multilingual_model_if_available():
    def load_model(route_key):
        if not route_key.multilingual:
            return FakeTranslator("bilingual")
        if route_key.target_language == "fr":
            raise ModelError("no multilingual model translates to fr")
        return FakeTranslator("multilingual")

    ambiguous_updates = [
        replace(update, ambiguous=True) for update in make_updates(WEATHER, SECOND_LINE_START_MS)
    ]
    driver = start_translation_stage(load_model, ["de", "fr"])
    driver.play(make_updates(BUDGET))
    driver.play(ambiguous_updates)
    driver.advance(COMPLETION_WAIT_MS)

    final_updates = [update for update in driver.get_events(Update) if update.final]
    model_by_line = {(update.utterance, update.language): update.model for update in final_updates}
    assert model_by_line == {
        (EPOCH_MS, "de"): "bilingual",
        (EPOCH_MS, "fr"): "bilingual",
        (SECOND_LINE_START_MS, "de"): "multilingual",
        (SECOND_LINE_START_MS, "fr"): "bilingual",
    }
    assert not driver.get_events(Status)


@pytest.fixture(scope="module")
def late_subscription_driver():
    """A driver that received a French subscription during the final German pass of a line."""
    views = Views()
    driver = start_translation_stage(job_ms=SLOW_JOB_MS, views=views)
    *unfinished_updates, final_update = make_updates(WEATHER)
    driver.play(unfinished_updates)
    driver.advance(SLOW_COMPLETION_WAIT_MS)

    driver.send(final_update)
    views.apply(LanguageSubscription(meeting="m", language="fr"), driver.now_ms)
    driver.advance(SLOW_COMPLETION_WAIT_MS)
    return driver


def test_subscription_during_final_pass_emits_one_final_update_per_language(
    late_subscription_driver,
):
    updates = late_subscription_driver.get_events(Update)

    assert [update.language for update in updates if update.final] == ["de", "fr"]


def test_subscription_during_final_pass_marks_only_new_language_as_belated(
    late_subscription_driver,
):
    updates = late_subscription_driver.get_events(Update)

    assert [update.language for update in updates if update.belated] == ["fr"]


def test_subscription_during_final_pass_releases_input_records(late_subscription_driver):
    assert late_subscription_driver.retained_count == 0

"""How the translation stage applies rollouts: champion changes and shadow trials."""

from itertools import groupby

import pytest

from surtitle.models.errors import ModelError
from surtitle.schemas.events import Update
from surtitle.schemas.rollouts import ModelVersion, Rollout, ShadowTrial
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS
from tests.support.fake_models import FakeTranslator
from tests.support.texts import BUDGET
from tests.support.translation import COMPLETION_WAIT_MS, start_translation_stage
from tests.support.updates import WORD_INTERVAL_MS, get_final_texts, make_updates

TASK = "en>de"
BASE_MODEL_NAME = "base"
VALID_VERSION = ModelVersion("valid/1", uri="", hashes=(), tokenizer="")
CORRUPT_VERSION = ModelVersion("corrupt/2", uri="", hashes=(), tokenizer="")
UTTERANCE_INTERVAL_MS = 9000
SHADOW_UTTERANCE_COUNT = 3
# The indices of the updates at which the champion changes.
PROMOTION_INDEX = 9
ROLLBACK_INDEX = 12


def load_model(route_key):
    if route_key.version is None:
        return FakeTranslator(BASE_MODEL_NAME)
    if route_key.version == CORRUPT_VERSION:
        raise ModelError("the model's files are corrupt")
    return FakeTranslator(route_key.version.name)


def run_with_shadow(challenger):
    """Translate utterances with `challenger` in shadow. The first triggers its loading."""
    views = Views()
    views.apply(Rollout(task=TASK, challenger=challenger), 0)
    driver = start_translation_stage(load_model, views=views)
    for index in range(SHADOW_UTTERANCE_COUNT):
        driver.play(make_updates(BUDGET, EPOCH_MS + UTTERANCE_INTERVAL_MS * index))
        driver.advance(COMPLETION_WAIT_MS)
    return driver


@pytest.fixture(scope="module")
def champion_swap_events():
    """The output for one sentence during which a champion is promoted and then rolled back."""
    views = Views()
    views.apply(Rollout(tenant="other", task=TASK, champion=VALID_VERSION), 0)
    driver = start_translation_stage(load_model, views=views)
    updates = make_updates(BUDGET)

    def play_with_champion(champion, segment_updates):
        views.apply(Rollout(task=TASK, champion=champion), 0)
        driver.play(segment_updates, frame_ms=WORD_INTERVAL_MS)

    play_with_champion(None, updates[:PROMOTION_INDEX])
    play_with_champion(VALID_VERSION, updates[PROMOTION_INDEX:ROLLBACK_INDEX])
    play_with_champion(None, updates[ROLLBACK_INDEX:])
    driver.advance(COMPLETION_WAIT_MS)
    return driver.events


def test_champion_swap_within_sentence_loses_no_word(champion_swap_events):
    assert get_final_texts(champion_swap_events) == [BUDGET.upper()]


def test_champion_swap_takes_effect_within_sentence(champion_swap_events):
    model_names = [name for name, _ in groupby(update.model for update in champion_swap_events)]

    assert model_names == [BASE_MODEL_NAME, VALID_VERSION.name, BASE_MODEL_NAME]


@pytest.mark.parametrize("challenger", [VALID_VERSION, CORRUPT_VERSION], ids=["valid", "corrupt"])
def test_shadow_output_is_never_served(challenger):
    driver = run_with_shadow(challenger)

    assert {update.model for update in driver.get_events(Update)} == {BASE_MODEL_NAME}


@pytest.mark.parametrize(
    ("challenger", "should_fail"),
    [(VALID_VERSION, False), (CORRUPT_VERSION, True)],
    ids=["valid", "corrupt"],
)
def test_shadow_emits_trial_for_each_utterance_after_loading(challenger, should_fail):
    trials = run_with_shadow(challenger).get_events(ShadowTrial)

    assert len(trials) == SHADOW_UTTERANCE_COUNT - 1
    for trial in trials:
        assert trial.model == challenger.name
        assert trial.failed == should_fail

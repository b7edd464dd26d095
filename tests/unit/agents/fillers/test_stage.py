"""The filler stage with a fake classifier."""

from concurrent.futures import Future

import pytest

from surtitle.agents.fillers.stage import FillerStage
from surtitle.models.memory_cache import ModelCache
from surtitle.schemas.coaching import AnnotatedUtterance, PersonSettings
from surtitle.schemas.events import AlignedUtterance, Word
from surtitle.schemas.rollouts import FILLERS_TASK, ModelVersion, Rollout, ShadowTrial
from surtitle.streams.views.registry import Views
from tests.support.events import EPOCH_MS
from tests.support.stage_driver import StageDriver

UTTERANCE = AlignedUtterance(
    meeting="m",
    track="t",
    utterance=EPOCH_MS,
    language="en",
    words=[Word(text, EPOCH_MS, EPOCH_MS, confidence=1) for text in (" um", " hello")],
)
TRAINED_VERSION = ModelVersion(name="trained/1", uri="", hashes=(), tokenizer="")
# Enough virtual time for all queued jobs to complete.
COMPLETION_WAIT_MS = 500


class FakeClassifier:
    """Labels "um" as a filler."""

    def __init__(self, name):
        self.name = name

    def classify(self, words, custom_fillers):
        return ["filler" if word.text == " um" else None for word in words]


class FailingClassifier:
    """Raises an error for any input."""

    name = "failing"

    def classify(self, words, custom_fillers):
        raise RuntimeError("injected classifier failure")


@pytest.fixture
def base_model_future():
    return Future()


@pytest.fixture
def views():
    return Views()


@pytest.fixture
def driver(base_model_future, views):
    stage = FillerStage(
        base_model_future,
        lambda version: FakeClassifier(version.name),
        ModelCache(max_size=8),
        settings=views.settings,
        people=views.people,
        rollouts=views.rollouts,
    )
    return StageDriver(stage)


def send_utterances(driver, utterance_count):
    """Send `UTTERANCE` repeatedly, and let the stage finish its jobs after each."""
    for _ in range(utterance_count):
        driver.send(UTTERANCE)
        driver.advance(COMPLETION_WAIT_MS)


def test_utterance_is_retained_while_base_model_loads(driver):
    send_utterances(driver, utterance_count=1)

    assert not driver.events
    assert driver.retained_count == 1


def test_queued_utterance_is_labelled_once_base_model_loads(driver, base_model_future):
    send_utterances(driver, utterance_count=1)
    base_model_future.set_result(FakeClassifier("base"))
    driver.advance(COMPLETION_WAIT_MS)

    (utterance,) = driver.events
    assert utterance.kinds == ["filler", None]
    assert driver.retained_count == 0


def test_classifier_failure_forwards_utterance_unlabelled(driver, base_model_future):
    base_model_future.set_result(FailingClassifier())
    send_utterances(driver, utterance_count=1)

    (utterance,) = driver.events
    assert utterance.kinds == [None, None]
    assert driver.retained_count == 0


def test_utterance_is_forwarded_unlabelled_if_coaching_is_disabled(driver, views):
    views.apply(PersonSettings(person="t", coaching=False), 0)
    send_utterances(driver, utterance_count=1)

    (utterance,) = driver.events
    assert utterance.kinds == [None, None]


def test_base_model_serves_until_champion_loads(driver, base_model_future, views):
    base_model_future.set_result(FakeClassifier("base"))
    views.apply(Rollout(task=FILLERS_TASK, champion=TRAINED_VERSION), 0)
    send_utterances(driver, utterance_count=2)

    assert [utterance.model for utterance in driver.events] == ["base", "trained/1"]


def test_shadow_challenger_emits_trials_without_serving(driver, base_model_future, views):
    base_model_future.set_result(FakeClassifier("base"))
    views.apply(Rollout(task=FILLERS_TASK, challenger=TRAINED_VERSION), 0)
    send_utterances(driver, utterance_count=2)

    (trial,) = driver.get_events(ShadowTrial)
    assert trial.model == "trained/1"
    assert not trial.failed
    assert {utterance.model for utterance in driver.get_events(AnnotatedUtterance)} == {"base"}

"""Tests of an erasure, a withdrawal of consent or a failure at each step of a training run."""

import pytest

from surtitle.flywheel.data_subject import DataSubject, create_id_hasher
from surtitle.flywheel.example_queries import insert_examples
from surtitle.flywheel.examples import PEOPLE_LABELER, Example
from surtitle.flywheel.privacy import erase_subject_data, export_subject_data
from surtitle.flywheel.results import Outcome
from surtitle.flywheel.rollout_topic import read_rollout
from surtitle.flywheel.training_run import TrainingRun
from surtitle.models.errors import ModelError
from tests.support.fake_flywheel import FakeTrainingTask, Step, StepHooks, create_fake_context
from tests.support.general_set import GENERAL_EXAMPLES
from tests.support.sink_driver import select_rows
from tests.support.sink_events import NOW_MS

TASK = "en>de"
EXAMPLE_COUNT = 12
EXAMPLES_PER_MEETING = 3
PEOPLE = ("a", "b")
FIRST_VERSION_NAME = "model/1"


class TrainingHarness:
    """Runs training for one tenant on a real store, with fake topics, registry and models."""

    def __init__(self, store, tenant, data_directory):
        self.store = store
        self.tenant = tenant
        self.hooks = StepHooks()
        self._context = create_fake_context(store, data_directory, self.hooks)

    @property
    def challenger(self):
        return read_rollout(self._context.topics, self.tenant, TASK).challenger

    @property
    def registered_version_names(self):
        return self._context.registry.version_names

    def add_example(self, source, correction, meeting, person):
        """Store a correction by `person`, who consents to training."""
        example = Example(
            source=source,
            correction=correction,
            machine=correction,
            meeting=meeting,
            person=person,
            labelled_by=PEOPLE_LABELER,
        )
        insert_examples(self.store, self.tenant, TASK, [example], NOW_MS)
        self._context.topics.set_consent(self.tenant, person, consent=True)

    def withdraw_consent(self, person):
        self._context.topics.set_consent(self.tenant, person, consent=False)

    def erase_subject(self, **subject_ids):
        """Erase a meeting or a person, and return the names of the models trained on it."""
        subject = DataSubject(self.tenant, **subject_ids)
        report = erase_subject_data(
            self.store, self._context.topics, subject, self._context.training_directory
        )
        return report["models_trained_on_it"]

    def export_subject(self, **subject_ids):
        subject = DataSubject(self.tenant, **subject_ids)
        return export_subject_data(self.store, self._context.topics, subject)

    def find_weight_files(self):
        return list(self._context.data_directory.rglob("weights"))

    def run_training(self):
        task = FakeTrainingTask(self.hooks)
        run = TrainingRun(
            self._context, self.tenant, TASK, lambda: task, promote=False, dry_run=False
        )
        return run.execute()

    def run_training_until_failure(self, step):
        def raise_error():
            raise ModelError("injected failure")

        self.hooks.register_callback(step, raise_error)
        with pytest.raises(ModelError, match="injected failure"):
            self.run_training()


@pytest.fixture
def harness(store, tenant, tmp_path):
    """A harness with examples of the people `a` and `b` in the meetings `m0` to `m3`."""
    training_harness = TrainingHarness(store, tenant, tmp_path)
    for index, example in enumerate(GENERAL_EXAMPLES[:EXAMPLE_COUNT]):
        meeting = f"m{index // EXAMPLES_PER_MEETING}"
        person = PEOPLE[index % len(PEOPLE)]
        training_harness.add_example(example.source, example.correction, meeting, person)
    return training_harness


def test_erasure_deletes_dataset_rows_and_reports_trained_model(store, tenant, tmp_path):
    hash_id = create_id_hasher(store, tenant)
    task_columns = {"tenant": tenant, "task": TASK}
    dataset_row = {
        "version": "v",
        "split": "train",
        "meeting": hash_id("m"),
        "person": hash_id("a"),
    }
    run_row = {"dataset": "v", "model": FIRST_VERSION_NAME, "at_ms": 1}
    store.insert_rows("dataset_log", [task_columns | dataset_row])
    store.insert_rows("run_log", [task_columns | run_row])

    model_names = TrainingHarness(store, tenant, tmp_path).erase_subject(person="a")

    assert model_names == [FIRST_VERSION_NAME]
    assert select_rows(store, tenant, "person", "dataset_log") == []


@pytest.mark.parametrize(
    ("failing_step", "expected_outcome"),
    [(Step.ROLLOUT_WRITE, Outcome.RELEASED), (Step.ALIAS_UPDATE, Outcome.TOO_LITTLE_DATA)],
)
def test_rerun_after_interrupted_release_releases_exactly_once(
    harness, failing_step, expected_outcome
):
    harness.run_training_until_failure(failing_step)

    result = harness.run_training()

    assert result.outcome is expected_outcome
    released_models = select_rows(harness.store, harness.tenant, "model", "runs")
    assert released_models == [(harness.challenger.name,)]


@pytest.mark.parametrize("failing_step", [Step.ROLLOUT_WRITE, Step.ALIAS_UPDATE])
def test_erasure_reports_model_of_interrupted_release(harness, failing_step):
    harness.run_training_until_failure(failing_step)
    harness.run_training()

    assert harness.erase_subject(person="a") == harness.registered_version_names


def test_erasure_reports_model_for_each_person_with_identical_redacted_example(harness):
    addresses_by_person = {
        "c": "ccc.913517247483640899@example.com",
        "d": "ddd.1000000000000000000@example.com",
    }
    for person, address in addresses_by_person.items():
        harness.add_example(f"Write to {address}", f"Schreib an {address}", "m0", person)
    expected_train_count = 8
    assert harness.run_training().lines["train"] == expected_train_count

    assert harness.erase_subject(person="c") == [FIRST_VERSION_NAME]
    assert harness.erase_subject(person="d") == [FIRST_VERSION_NAME]


@pytest.mark.parametrize(
    ("step", "subject_ids"),
    [
        (Step.CURATION, {"person": "a"}),
        (Step.TRAINING, {"meeting": "m0"}),
        (Step.EVALUATION, {"person": "a"}),
    ],
)
def test_erasure_during_run_discards_run_and_allows_rerun(harness, step, subject_ids):
    harness.hooks.register_callback(step, lambda: harness.erase_subject(**subject_ids))

    result = harness.run_training()

    assert result.outcome is Outcome.FAILED
    assert harness.export_subject(**subject_ids)["dataset_log"] == []
    assert harness.registered_version_names == []
    assert harness.find_weight_files() == []
    assert harness.run_training().model == FIRST_VERSION_NAME


def test_erasure_during_registration_prevents_rollout(harness):
    harness.hooks.register_callback(Step.REGISTRATION, lambda: harness.erase_subject(person="a"))

    result = harness.run_training()

    assert FIRST_VERSION_NAME in result.reason
    assert harness.challenger is None


def test_consent_withdrawal_during_run_fails_run(harness):
    harness.hooks.register_callback(Step.TRAINING, lambda: harness.withdraw_consent("a"))

    assert harness.run_training().outcome is Outcome.FAILED
    assert harness.registered_version_names == []


def test_unrelated_erasure_during_run_does_not_fail_run(harness):
    harness.hooks.register_callback(Step.TRAINING, lambda: harness.erase_subject(person="other"))

    assert harness.run_training().outcome is Outcome.RELEASED


def test_erasure_deletes_checkpoints_of_interrupted_run(harness):
    harness.run_training_until_failure(Step.TRAINING)

    harness.erase_subject(person="a")

    assert harness.find_weight_files() == []


def test_unrelated_erasure_keeps_checkpoints_of_interrupted_run(harness):
    harness.run_training_until_failure(Step.TRAINING)

    harness.erase_subject(person="other")

    assert harness.find_weight_files()

"""Fakes of the flywheel's topics, registry and models, with hooks for injecting events."""

import shutil
from collections import defaultdict
from enum import Enum, auto
from types import SimpleNamespace

from surtitle.flywheel.artifact_cache import ArtifactCache
from surtitle.flywheel.context import FlywheelContext
from surtitle.flywheel.evaluation.metrics import create_translation_metrics
from surtitle.flywheel.registry import RegisteredVersion
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.flywheel.topic_client import EventWrite, TombstoneWrite
from surtitle.models.pii.redaction import Redactor
from surtitle.schemas.coaching import PersonSettings
from surtitle.schemas.topics import PEOPLE, ROLLOUTS
from tests.support.general_set import GERMAN_BY_ENGLISH


class Step(Enum):
    """A point in a training run at which a test can inject an action."""

    TEACHER_TRANSLATION = auto()
    CURATION = auto()
    TRAINING = auto()
    EVALUATION = auto()
    REGISTRATION = auto()
    ROLLOUT_WRITE = auto()
    ALIAS_UPDATE = auto()


STEPS_BY_PROGRESS_VERB = {"curating": Step.CURATION, "comparing": Step.EVALUATION}


class StepHooks:
    """Callbacks that each run once, when their step is next reached."""

    def __init__(self):
        self._callbacks_by_step = {}

    def register_callback(self, step, callback):
        self._callbacks_by_step[step] = callback

    def run_callback(self, step):
        callback = self._callbacks_by_step.pop(step, None)
        if callback is not None:
            callback()

    def report_progress(self, message):
        """Trigger the steps that are observable only through a progress message."""
        verb = message.split()[0]
        if verb in STEPS_BY_PROGRESS_VERB:
            self.run_callback(STEPS_BY_PROGRESS_VERB[verb])


class FakeTopicClient:
    """Keeps the latest event for each key in memory."""

    def __init__(self, hooks):
        self._hooks = hooks
        self._events_by_topic = defaultdict(dict)

    def read_latest(self, topic):
        return dict(self._events_by_topic[topic])

    def write_records(self, records):
        for record in records:
            if record.topic is ROLLOUTS:
                self._hooks.run_callback(Step.ROLLOUT_WRITE)
            if isinstance(record, TombstoneWrite):
                del self._events_by_topic[record.topic][record.key]
            else:
                self._events_by_topic[record.topic][record.event.key] = record.event

    def set_consent(self, tenant, person, *, consent):
        person_settings = PersonSettings(tenant=tenant, person=person, consent=consent)
        self.write_records([EventWrite(PEOPLE, person_settings)])


class FakeModelRegistry:
    """Names the registered versions `model/1`, `model/2` and so on."""

    def __init__(self, hooks):
        self._hooks = hooks
        self.version_names = []

    def log_run(self, run_name, parameters, metrics, model_card):
        return "run-id"

    def register_version(self, model_name, run_id, model_directory, model_card):
        self._hooks.run_callback(Step.REGISTRATION)
        version_name = f"model/{len(self.version_names) + 1}"
        self.version_names.append(version_name)
        return RegisteredVersion(version_name, uri="")

    def set_aliases(self, rollout):
        self._hooks.run_callback(Step.ALIAS_UPDATE)


class FakeModelAccess:
    """Provides a redactor without a name recognizer, and a teacher with a constant output."""

    def __init__(self, hooks):
        self._hooks = hooks

    def get_thread_count(self):
        return 1

    def create_redactor(self, tenant):
        return create_redactor_without_ner()

    def load_named_model(self, model_name, pair):
        return SimpleNamespace(name=model_name)

    def create_predictor(self, model, pair):
        def translate_source(source):
            self._hooks.run_callback(Step.TEACHER_TRANSLATION)
            return "Ja"

        return translate_source

    def delete_model(self, model_directory):
        shutil.rmtree(model_directory)


class FakeTrainingTask:
    """A task whose base model is always wrong, and whose trained model is always correct."""

    def __init__(self, hooks):
        self._hooks = hooks
        self.base_model_name = "base"
        self.metrics = {"chrF": create_translation_metrics("de")["chrF"]}

    def read_general_set(self):
        return []

    def load_predictor(self, model_directory):
        if model_directory is None:
            return lambda source: "falsch"
        return lambda source: GERMAN_BY_ENGLISH.get(source, source)

    def get_tokenizer_digest(self):
        return ""

    def train_model(self, dataset, checkpoint_directory):
        (checkpoint_directory / "weights").write_text(repr(dataset.train))
        self._hooks.run_callback(Step.TRAINING)
        return checkpoint_directory


def create_redactor_without_ner(secret_terms=()):
    return Redactor(lambda texts: [[] for _ in texts], secret_terms)


def create_fake_context(store, data_directory, hooks):
    """Return a context in which only `store` and the files in `data_directory` are real."""
    return FlywheelContext(
        store=store,
        topics=FakeTopicClient(hooks),
        registry=FakeModelRegistry(hooks),
        artifact_cache=ArtifactCache(data_directory / "versions", lambda uri, directory: None),
        models=FakeModelAccess(hooks),
        settings=FlywheelSettings(least_lines=4),
        data_directory=data_directory,
        report_progress=hooks.report_progress,
    )

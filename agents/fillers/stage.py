"""The filler stage: labels the fillers, repeats and repairs in each aligned utterance."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, override

import structlog
from msgspec.structs import asdict, replace

from surtitle.agents.fillers.inference import WordLabels, classify_words
from surtitle.agents.model_cache import LOAD_DEADLINE_MS, ModelLoading, ModelReady, StageModelCache
from surtitle.agents.shadow import ShadowEvaluator, ShadowRequest
from surtitle.models.fillers.classifier import FillerClassifier
from surtitle.models.memory_cache import ModelCache
from surtitle.schemas.coaching import AnnotatedUtterance
from surtitle.schemas.events import AlignedUtterance, Event
from surtitle.schemas.rollouts import FILLERS_TASK, ModelVersion, Rollout
from surtitle.streams import metrics
from surtitle.streams.stage import Job, RecordHandle, Stage
from surtitle.streams.views.people import PeopleView
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.work_queue import QueueEntry, WorkQueue

STAGE_NAME = "fillers"
MAX_WAIT_MS = 250
MAX_QUEUED_UTTERANCES = 2000

logger = structlog.get_logger()


class _PendingUtterance(NamedTuple):
    """An utterance to label, and its retained record."""

    utterance: AnnotatedUtterance
    handle: RecordHandle


class FillerStage(Stage):
    """Consumes aligned utterances, and produces annotated utterances and shadow trials."""

    def __init__(
        self,
        base_model: Future[FillerClassifier],
        load_model: Callable[[ModelVersion], FillerClassifier],
        model_cache: ModelCache,
        *,
        settings: SettingsView,
        people: PeopleView,
        rollouts: Mapping[str, Rollout],
    ) -> None:
        """`base_model` serves a tenant unless `load_model` has loaded a trained version for it."""
        self._base_model = base_model
        self._trained_models = StageModelCache(load_model, model_cache)
        self._settings = settings
        self._people = people
        self._rollouts = rollouts
        self._queue = WorkQueue[_PendingUtterance](
            max_wait_ms=MAX_WAIT_MS, capacity=MAX_QUEUED_UTTERANCES
        )
        self._shadow = ShadowEvaluator()

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        if not isinstance(event, AlignedUtterance):
            return ()
        track = self._settings.get_track(event)
        event_without_embedding = replace(event, embedding=[])
        utterance = AnnotatedUtterance(
            **asdict(event_without_embedding),
            kinds=[None] * len(event.words),
            model="",
            speaker=track.get_speaker_name(event.voice),
            person=track.person,
        )
        if not self._people.get_person(event.tenant, utterance.owner).coaching:
            # It is forwarded unlabelled, because the other speakers' talk shares depend on it.
            return [utterance]
        handle.retain()
        self._queue.push(_PendingUtterance(utterance, handle), now_ms)
        return ()

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        if not self._base_model.done():
            # Utterances stay queued while the base model loads in the background.
            return None
        if self._trained_models.has_pending_load:
            return LOAD_DEADLINE_MS
        if self._queue:
            return self._queue.get_deadline_ms()
        return self._shadow.get_deadline_ms(self.load_level)

    @override
    def start_job(self, now_ms: int) -> Job[Any]:
        if self._trained_models.has_pending_load:
            return self._trained_models.start_load_job(on_loaded=lambda _now_ms: ())
        if self._queue:
            return self._start_classification_job(now_ms)
        return self._shadow.start_job()

    @override
    def get_lag_ms(self, now_ms: int) -> int:
        return self._queue.get_lag_ms(now_ms)

    @property
    @override
    def is_saturated(self) -> bool:
        return self._queue.is_over_capacity

    def _start_classification_job(self, now_ms: int) -> Job[WordLabels]:
        entry = self._queue.pop()
        utterance = entry.item.utterance
        classify = partial(
            classify_words,
            words=utterance.words,
            tenant=self._settings.get_tenant(utterance.tenant),
            personal_fillers=self._people.get_person(utterance.tenant, utterance.owner).fillers,
        )
        rollout = self._rollouts.get(f"{utterance.tenant}/{FILLERS_TASK}")
        model = self._select_model(rollout, utterance.meeting, now_ms)
        if rollout is not None and rollout.shadow_version is not None:
            self._submit_shadow_request(utterance, classify, model, rollout.shadow_version, now_ms)
        return Job(
            execute=partial(classify, model),
            on_complete=partial(_complete_classification, entry, model.name),
        )

    def _select_model(self, rollout: Rollout | None, meeting: str, now_ms: int) -> FillerClassifier:
        """Return the best trained version that is in memory, or else the base model."""
        if rollout is not None:
            versions = rollout.get_serving_versions(meeting)
            lookup = self._trained_models.request_model(versions, now_ms)
            if isinstance(lookup, ModelReady):
                return lookup.model
        return self._base_model.result()

    def _submit_shadow_request(
        self,
        utterance: AnnotatedUtterance,
        classify: Callable[[FillerClassifier], WordLabels],
        serving_model: FillerClassifier,
        challenger_version: ModelVersion,
        now_ms: int,
    ) -> None:
        """Queue `utterance` for the challenger, unless the challenger is still loading."""
        challenger = self._trained_models.request_model([challenger_version], now_ms)
        if isinstance(challenger, ModelLoading):
            return

        def run_challenger() -> bool:
            # A challenger that does not load counts as a failed trial.
            return isinstance(challenger, ModelReady) and bool(classify(challenger.model))

        request = ShadowRequest(
            event=utterance,
            challenger_name=challenger_version.name,
            run_challenger=run_challenger,
            run_serving_model=partial(classify, serving_model),
        )
        self._shadow.submit_request(request, now_ms)


def _complete_classification(
    entry: QueueEntry[_PendingUtterance],
    model_name: str,
    result: WordLabels | Exception,
    elapsed_ms: float,
    now_ms: int,
) -> list[Event]:
    """Return the labelled utterance, or the unlabelled one if the classifier failed."""
    utterance, handle = entry.item
    delay_s = (now_ms - entry.enqueued_at_ms) / 1000
    metrics.STAGE_DELAY_SECONDS.labels(STAGE_NAME).observe(delay_s)
    handle.release()
    if isinstance(result, Exception):
        metrics.MODEL_ERRORS.labels(STAGE_NAME).inc()
        logger.error("filler classification failed", model=model_name, exc_info=result)
        return [utterance]
    return [replace(utterance, kinds=result, model=model_name)]

"""The translation stage: assembles source lines, assigns models to them, and runs their passes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, override

from surtitle.agents.model_cache import (
    LOAD_DEADLINE_MS,
    ModelLoading,
    ModelReady,
    ModelUnavailable,
    StageModelCache,
)
from surtitle.agents.shadow import ShadowEvaluator, ShadowRequest
from surtitle.agents.translation.batch import BatchItem, BatchResults, TranslationBatch
from surtitle.agents.translation.degradation import DegradationMonitor
from surtitle.agents.translation.history import LineHistory
from surtitle.agents.translation.incremental import IncrementalTranslation
from surtitle.agents.translation.inference import TranslationRequest, translate_batch
from surtitle.agents.translation.routing import RouteKey, find_rollout, list_route_keys
from surtitle.agents.translation.scheduling import RunnableTask, TaskScheduler
from surtitle.agents.translation.tasks import (
    SourceLine,
    TaskStatus,
    TranslationTask,
    build_source_update,
)
from surtitle.models.memory_cache import ModelCache
from surtitle.models.recognition.base import Recognizer
from surtitle.models.translation.llm import LlmTranslator
from surtitle.models.translation.router import TranslationModel
from surtitle.schemas.events import Correction, Event, Status, Update, Utterance
from surtitle.schemas.rollouts import Rollout
from surtitle.schemas.transcript import Line, LineId, get_line_id
from surtitle.streams import metrics
from surtitle.streams.line_assembler import LineAssembler
from surtitle.streams.stage import Job, RecordHandle, Stage
from surtitle.streams.views.glossaries import GlossaryView
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.views.subscriptions import LanguageSubscriptions

BACKFILL_CHECK_INTERVAL_MS = 250
# Each cleanup also discards the restored translations.
CLEANUP_INTERVAL_MS = 60_000
# An unfinished line is closed, and a meeting's state is dropped, after this long without input.
IDLE_TIMEOUT_MS = 600_000
MAX_OPEN_LINES = 5000
# A correction is not retranslated if it has more characters, or if its meeting has this many
# corrections pending.
MAX_RETRANSLATED_LENGTH = 1000
MAX_PENDING_CORRECTIONS = 50


class TranslationStage(Stage):
    """Consumes original lines and corrections, and produces translations and shadow trials."""

    def __init__(
        self,
        load_model: Callable[[RouteKey], TranslationModel],
        model_cache: ModelCache,
        *,
        settings: SettingsView,
        subscriptions: LanguageSubscriptions,
        glossaries: GlossaryView,
        rollouts: Mapping[str, Rollout],
        is_live: bool,
    ) -> None:
        """Unless `is_live`, only final lines are translated, and only by their preferred model."""
        self._models = StageModelCache(load_model, model_cache)
        self._subscriptions = subscriptions
        self._glossaries = glossaries
        self._rollouts = rollouts
        self._is_live = is_live
        self._open_lines = LineAssembler[SourceLine]()
        self._restored_translations: dict[LineId, Line] = {}
        self._history = LineHistory()
        self._degradation = DegradationMonitor()
        self._scheduler = TaskScheduler(settings, self._degradation, is_live=is_live)
        self._shadow = ShadowEvaluator()
        self._last_backfill_check_ms = 0
        self._last_cleanup_ms: int | None = None

    @override
    def restore(self, event: Event) -> None:
        if isinstance(event, Update):
            line = self._restored_translations.setdefault(get_line_id(event), Line(event))
            line.merge(event)
            # The update may not merge if the line began before the replayed range.
            if event.final:
                line.final = True
        elif isinstance(event, Status):
            self._degradation.restore_status(event)

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        if not isinstance(event, Update | Utterance | Correction) or not self._accepts_event(event):
            return ()
        update = build_source_update(event)
        candidate = SourceLine(
            Line(update),
            now_ms,
            audio=event if isinstance(event, Utterance) else None,
            correction=event if isinstance(event, Correction) else None,
        )
        source_line = self._open_lines.get_or_add(candidate)
        if source_line is None:
            # The update is from the end of a line that was completed before a takeover.
            return ()
        # This precedes the merge, because a final update ends the throttling.
        self._scheduler.exclude_throttled_time(source_line.tasks.values(), self.load_level, now_ms)
        if source_line.merge(update, handle, now_ms):
            if source_line.correction is not None:
                self._add_tasks(source_line, set(source_line.correction.translate_to))
            else:
                self._add_tasks(source_line, self._subscriptions.get_target_languages(update))
                if update.final and source_line.line.committed:
                    self._history.add_line(source_line)
            self._request_passes(source_line.tasks.values(), now_ms)
        return self._reconcile_line(source_line, now_ms)

    @override
    def tick(self, now_ms: int) -> Sequence[Event]:
        self._exclude_throttled_time(now_ms)
        events: list[Event] = []
        if now_ms - self._last_backfill_check_ms >= BACKFILL_CHECK_INTERVAL_MS:
            self._last_backfill_check_ms = now_ms
            events += self._backfill_subscriptions(now_ms)
        if self._last_cleanup_ms is None:
            self._last_cleanup_ms = now_ms
        elif now_ms - self._last_cleanup_ms >= CLEANUP_INTERVAL_MS:
            self._last_cleanup_ms = now_ms
            events += self._evict_idle_state(now_ms)
        return events

    @override
    def drain(self, now_ms: int) -> Sequence[Event]:
        return self._close_lines(list(self._open_lines), now_ms)

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        if self._models.has_pending_load:
            return LOAD_DEADLINE_MS
        runnable_tasks = self._scheduler.list_runnable_tasks(self.load_level, now_ms)
        if runnable_tasks:
            return min(runnable.deadline_ms for runnable in runnable_tasks)
        return self._shadow.get_deadline_ms(self.load_level)

    @override
    def start_job(self, now_ms: int) -> Job[Any]:
        if self._models.has_pending_load:
            return self._models.start_load_job(on_loaded=self._reconcile_pending_lines)
        runnable_tasks = self._scheduler.select_batch(self.load_level, now_ms)
        if not runnable_tasks:
            return self._shadow.start_job()
        items = [self._build_batch_item(runnable) for runnable in runnable_tasks]
        batch = TranslationBatch(runnable_tasks[0].model, items)
        self._scheduler.mark_started(runnable_tasks, now_ms)
        return Job(
            execute=batch.run_model,
            on_complete=partial(self._complete_batch, batch),
            is_io_bound=isinstance(batch.model, LlmTranslator),
        )

    @override
    def get_lag_ms(self, now_ms: int) -> int:
        delays_ms = [
            now_ms - runnable.queued_at_ms
            for runnable in self._scheduler.list_runnable_tasks(self.load_level, now_ms)
            if not self._degradation.is_degraded(runnable.task.latest_update)
        ]
        return max(delays_ms, default=0)

    @property
    @override
    def is_saturated(self) -> bool:
        if len(self._open_lines) <= MAX_OPEN_LINES:
            return False
        # An unfinished line needs more input, so pausing helps only if a final line is pending.
        return any(task.source_line.line.final for task in self._scheduler.pending_tasks)

    def _accepts_event(self, event: Update | Utterance | Correction) -> bool:
        match event:
            case Update():
                return True
            case Utterance():
                return bool(event.words) and bool(self._subscriptions.get_target_languages(event))
            case Correction():
                return self._should_retranslate(event)

    def _should_retranslate(self, correction: Correction) -> bool:
        corrects_translation = bool(correction.language)
        if corrects_translation or not correction.source_language:
            return False
        if len(correction.text) > MAX_RETRANSLATED_LENGTH:
            return False
        return self._count_pending_corrections(correction.meeting_key) < MAX_PENDING_CORRECTIONS

    def _count_pending_corrections(self, meeting_key: str) -> int:
        pending_count = 0
        for source_line in self._open_lines:
            correction = source_line.correction
            if correction is not None and correction.meeting_key == meeting_key:
                pending_count += 1
        return pending_count

    def _add_tasks(
        self, source_line: SourceLine, languages: set[str], *, is_belated: bool = False
    ) -> list[TranslationTask]:
        """Add a task for each of `languages` that the line lacks, and return the new tasks."""
        latest_update = source_line.line.latest
        new_languages = languages - {latest_update.language, *source_line.tasks}
        new_tasks = []
        for language in new_languages:
            restored_line = None
            if source_line.correction is None:
                line_id = LineId(latest_update.utterance, latest_update.key, language)
                restored_line = self._restored_translations.get(line_id)
            translation = IncrementalTranslation(language, restored_line, is_belated=is_belated)
            task = TranslationTask(source_line, translation)
            source_line.tasks[language] = task
            new_tasks.append(task)
        return new_tasks

    def _request_passes(self, tasks: Iterable[TranslationTask], now_ms: int) -> None:
        for task in tasks:
            if not task.translation.is_final:
                self._scheduler.request_pass(task, now_ms)

    def _exclude_throttled_time(self, now_ms: int) -> None:
        scheduler = self._scheduler
        scheduler.exclude_throttled_time(scheduler.pending_tasks, self.load_level, now_ms)

    def _reconcile_line(self, source_line: SourceLine, now_ms: int) -> list[Event]:
        """Route the line's pending tasks, and release its records if it is fully translated."""
        tasks = source_line.tasks.values()
        events: list[Event] = []
        for task in tasks:
            if task.needs_pass:
                events += self._route_task(task, now_ms)
        if source_line.line.final and all(task.status is TaskStatus.IDLE for task in tasks):
            self._open_lines.remove(source_line)
            source_line.release_handles()
        return events

    def _reconcile_pending_lines(self, now_ms: int) -> list[Event]:
        source_lines = dict.fromkeys(task.source_line for task in self._scheduler.pending_tasks)
        events: list[Event] = []
        for source_line in source_lines:
            events += self._reconcile_line(source_line, now_ms)
        return events

    def _route_task(self, task: TranslationTask, now_ms: int) -> Sequence[Event]:
        """Assign the best available model to a pending task, or cancel its pass if none loads."""
        source = task.latest_update
        target_language = task.translation.language
        if source.language == target_language:
            self._scheduler.cancel_pass(task)
            return self._retract_translation(task)
        route_keys = list_route_keys(self._rollouts, source, target_language)
        match self._models.request_model(route_keys, now_ms, wait_for_preferred=not self._is_live):
            case ModelLoading():
                self._scheduler.assign_model(task, None, now_ms)
                return ()
            case ModelUnavailable(reason):
                self._scheduler.cancel_pass(task)
                return self._degradation.report_error(source, target_language, reason, now_ms)
            case ModelReady(model):
                self._scheduler.assign_model(task, model, now_ms)
                return self._enforce_input_modality(task, model, now_ms)

    def _retract_translation(self, task: TranslationTask) -> Sequence[Event]:
        """Clear what was displayed for a line whose final language is the target language."""
        line = task.source_line.line
        if not line.final or task.last_started_ms is None:
            return ()
        return [task.translation.apply_hypothesis(line.to_update(), [], line.latest.model)]

    def _enforce_input_modality(
        self, task: TranslationTask, model: TranslationModel, now_ms: int
    ) -> Sequence[Event]:
        """Cancel the pass unless `model` takes its line's input, and report its limitations.

        An utterance arrives both as text and as audio. Only a recognizer translates the audio.
        """
        audio = task.source_line.audio
        has_audio = audio is not None
        requires_audio = isinstance(model, Recognizer)
        if has_audio != requires_audio:
            self._scheduler.cancel_pass(task)
            return ()
        if audio is None:
            return ()
        source = task.latest_update
        target_language = task.translation.language
        if not audio.data:
            self._scheduler.cancel_pass(task)
            message = (
                f"no model translates {source.language} text to {target_language}, only speech"
            )
        elif self._glossaries.get_glossaries(source):
            message = f"{model.name} translates from speech, and cannot keep a glossary's terms"
        else:
            return ()
        return self._degradation.report_error(source, target_language, message, now_ms)

    def _backfill_subscriptions(self, now_ms: int) -> list[Event]:
        """Translate each meeting's recent lines, newest first, into newly subscribed languages."""
        events: list[Event] = []
        for source_lines in self._history.get_lines_by_meeting():
            meeting_update = source_lines[0].line.latest
            languages = self._subscriptions.get_subscribed_languages(meeting_update)
            if not languages:
                continue
            for source_line in reversed(source_lines):
                new_tasks = self._add_tasks(source_line, languages, is_belated=True)
                if new_tasks:
                    # The other tasks' source is unchanged, and their final pass may be running.
                    self._request_passes(new_tasks, now_ms)
                    events += self._reconcile_line(source_line, now_ms)
        return events

    def _evict_idle_state(self, now_ms: int) -> list[Event]:
        cutoff_ms = now_ms - IDLE_TIMEOUT_MS
        self._restored_translations.clear()
        self._degradation.evict_idle_meetings(cutoff_ms, now_ms)
        self._history.evict_idle_meetings(cutoff_ms)
        return self._close_lines(self._open_lines.find_updated_before(cutoff_ms), now_ms)

    def _close_lines(self, source_lines: Sequence[SourceLine], now_ms: int) -> list[Event]:
        """Finalize the unfinished `source_lines` with the words that they have committed."""
        events: list[Event] = []
        for source_line in source_lines:
            if not source_line.line.final:
                source_line.line.close()
                self._request_passes(source_line.tasks.values(), now_ms)
                events += self._reconcile_line(source_line, now_ms)
        return events

    def _build_batch_item(self, runnable: RunnableTask) -> BatchItem:
        task = runnable.task
        source = task.source_line.line.to_update()
        context = self._history.get_context(source, task.translation.language)
        request = TranslationRequest(
            sentence=task.translation.build_input(source, context),
            glossaries=self._glossaries.get_glossaries(source),
            is_final=source.final,
            audio=task.source_line.audio,
        )
        return BatchItem(
            task=task, source=source, request=request, queued_at_ms=runnable.queued_at_ms
        )

    def _complete_batch(
        self,
        batch: TranslationBatch,
        results: BatchResults | Exception,
        elapsed_ms: float,
        now_ms: int,
    ) -> list[Event]:
        """Apply each of `results` to its task. A single exception fails the whole `batch`."""
        self._scheduler.mark_job_finished(batch.model)
        if isinstance(results, Exception):
            results = [results] * len(batch.items)
        events: list[Event] = []
        for item, result in zip(batch.items, results, strict=True):
            task = item.task
            task.translation.cost_ms += elapsed_ms / len(batch.items)
            events += batch.apply_result(item, result)
            self._scheduler.mark_pass_finished(task)
            delay_ms = now_ms - item.queued_at_ms
            metrics.STAGE_DELAY_SECONDS.labels("translation").observe(delay_ms / 1000)
            if self._is_live:
                events += self._degradation.record_delay(item.source, delay_ms, now_ms)
            events += self._reconcile_line(task.source_line, now_ms)
            if self._is_live and item.source.final and item.source.committed:
                self._submit_shadow_request(item, batch.model, now_ms)
        # `tick` is not called while input is backlogged.
        self._exclude_throttled_time(now_ms)
        return events

    def _submit_shadow_request(
        self, item: BatchItem, serving_model: TranslationModel, now_ms: int
    ) -> None:
        """Queue the item's sentence for the rollout's challenger, if it has one in shadow."""
        sentence = item.request.sentence
        rollout = find_rollout(self._rollouts, item.source, sentence.target_language)
        if rollout is None or rollout.shadow_version is None:
            return
        key = RouteKey(sentence.source_language, sentence.target_language, rollout.shadow_version)
        lookup = self._models.request_model([key], now_ms)
        if isinstance(lookup, ModelLoading):
            return
        challenger = lookup.model if isinstance(lookup, ModelReady) else None
        whole_sentence = replace(sentence, forced_words=(), draft_words=())
        requests = [item.request._replace(sentence=whole_sentence)]

        def run_challenger() -> bool:
            if challenger is None:
                # A challenger that does not load counts as a failed trial.
                return False
            result = translate_batch(challenger, requests)[0]
            return bool(result.words)

        shadow_request = ShadowRequest(
            event=item.source,
            challenger_name=rollout.shadow_version.name,
            run_challenger=run_challenger,
            run_serving_model=partial(translate_batch, serving_model, requests),
            is_io_bound=isinstance(challenger, LlmTranslator),
        )
        self._shadow.submit_request(shadow_request, now_ms)

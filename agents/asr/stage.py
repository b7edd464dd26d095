"""The ASR stage: admits tracks, and schedules their passes in earliest-deadline-first batches.

A job has three steps. `_schedule_batch` selects the waiting tracks and builds their requests,
`execute_batch` runs the model on an inference thread, and `_update_tracks` applies the results.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, override

from surtitle.agents.asr.admission import AdmissionController
from surtitle.agents.asr.inference import (
    PassResult,
    ScheduledBatch,
    ScheduledPass,
    execute_batch,
)
from surtitle.agents.asr.pass_planner import AsrModels, PassPlanner
from surtitle.agents.asr.pass_results import STAGE_NAME, apply_result, handle_failed_pass
from surtitle.agents.asr.recovery import RecoveryState
from surtitle.agents.asr.segmenter import Vad
from surtitle.agents.asr.track_entry import TrackEntry, TrackStatus
from surtitle.agents.asr.track_processor import TrackProcessor
from surtitle.models.errors import ModelError
from surtitle.models.recognition.base import Recognizer
from surtitle.schemas.events import Audio, Event, Status, Update
from surtitle.schemas.tenants import RETRY_AFTER_MS
from surtitle.streams import metrics
from surtitle.streams.stage import Job, Occupancy, RecordHandle, Stage
from surtitle.streams.views.glossaries import GlossaryView
from surtitle.streams.views.settings import SettingsView

# From this load level, the duration of a pass predicts the worker's capacity.
FULL_LOAD_LEVEL = 2

# The deadline of an intermediate pass is this much later than that of a first or a last pass.
INTERMEDIATE_PASS_SLACK_MS = 200
# With more untranscribed speech than this in all tracks, the stage applies backpressure.
MAX_PENDING_AUDIO_MS = 300_000

# A track counts as a speaker for this long after its last speech.
SPEAKER_TTL_MS = 5000
WINDOW_TTL_MS = 20_000
ENDED_TRACK_TTL_MS = 20_000
IDLE_TRACK_TTL_MS = 600_000
# A recovery state that no frame has used within this time belongs to another worker's track.
RECOVERY_STATE_TTL_MS = 60_000


@dataclass(frozen=True)
class AsrResources:
    """The models and the admission controller, which are reused after a rebalance."""

    models: AsrModels
    create_vad: Callable[[], Vad]
    admission: AdmissionController


class AsrStage(Stage):
    """Transcribes `Audio` frames to `Update` and `Utterance` events."""

    def __init__(
        self,
        resources: AsrResources,
        settings: SettingsView,
        glossaries: GlossaryView,
        *,
        is_live: bool,
    ) -> None:
        self._resources = resources
        self._settings = settings
        self._glossaries = glossaries
        self._is_live = is_live
        self._planner = PassPlanner(resources.models, settings, is_live=is_live)
        self._entries: dict[str, TrackEntry] = {}
        self._active_entries: dict[str, TrackEntry] = {}
        """The entries that are not SILENT, in activation order, which breaks deadline ties."""
        self._recovery_states: defaultdict[str, RecoveryState] = defaultdict(RecoveryState)
        self._first_tick_at_ms: int | None = None

    # Input

    @override
    def restore(self, event: Event) -> None:
        if isinstance(event, Update):
            self._recovery_states[event.key].apply_update(event)

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        assert isinstance(event, Audio)
        entry = self._entries.get(event.key)
        if entry is None:
            entry = self._add_entry(event)
        events = entry.processor.push_frame(event, handle, now_ms, is_muted=entry.is_muted(now_ms))
        return events + self._update_status(entry, now_ms)

    @override
    def tick(self, now_ms: int) -> Sequence[Event]:
        if self._first_tick_at_ms is None:
            self._first_tick_at_ms = now_ms
        if now_ms - self._first_tick_at_ms > RECOVERY_STATE_TTL_MS:
            self._recovery_states.clear()

        events: list[Event] = []
        for entry in list(self._entries.values()):
            if entry.processor.is_idle:
                self._evict_expired_entry(entry, now_ms)
            else:
                events += entry.processor.check_timeouts(now_ms, is_muted=entry.is_muted(now_ms))
                events += self._update_status(entry, now_ms)
            if entry.status is TrackStatus.SILENT:
                _clear_expired_window(entry.processor, now_ms)
                if not _is_speaker(entry.processor, now_ms):
                    self._planner.selector.release_track(entry.key)
        self._planner.update_min_interval(self._active_entries)
        return events

    @override
    def drain(self, now_ms: int) -> Sequence[Event]:
        events: list[Event] = []
        for entry in self._entries.values():
            events += entry.processor.flush_input(now_ms, is_muted=entry.is_muted(now_ms))
            events += self._update_status(entry, now_ms)
        return events

    def _add_entry(self, first_frame: Audio) -> TrackEntry:
        recovery_state = self._recovery_states.pop(first_frame.key, RecoveryState())
        processor = TrackProcessor(
            first_frame, recovery_state, self._resources.create_vad, is_live=self._is_live
        )
        entry = TrackEntry(
            first_frame.key, processor, is_admitted=recovery_state.has_previous_output
        )
        self._entries[entry.key] = entry
        return entry

    def _evict_expired_entry(self, entry: TrackEntry, now_ms: int) -> None:
        ttl_ms = ENDED_TRACK_TTL_MS if entry.processor.has_ended else IDLE_TRACK_TTL_MS
        if now_ms - entry.processor.last_frame_at_ms > ttl_ms:
            del self._entries[entry.key]

    # Status transitions and admission

    def _update_status(self, entry: TrackEntry, now_ms: int) -> list[Event]:
        """Advance `entry.status` after a change to its processor. Return any refusal's events."""
        processor = entry.processor
        if not processor.transcriber.has_speech:
            entry.status = TrackStatus.SILENT
            self._active_entries.pop(entry.key, None)
            if processor.has_ended and not self._is_live:
                # A recording has no ticks that would free the window.
                processor.transcriber.clear_window()
            return []

        if entry.status is TrackStatus.SILENT:
            refusal = self._check_admission(entry, now_ms)
            if refusal is not None:
                entry.rejected_until_ms = now_ms + RETRY_AFTER_MS
                return [refusal, *processor.discard_speech()]
            self._activate_entry(entry, now_ms)

        if entry.status is TrackStatus.BUFFERING:
            self._planner.open_segment(processor)
            if processor.transcriber.needs_pass(self._planner.get_pass_intervals(self.load_level)):
                entry.status = TrackStatus.WAITING
                entry.queued_at_ms = now_ms
        return []

    def _activate_entry(self, entry: TrackEntry, now_ms: int) -> None:
        entry.status = TrackStatus.BUFFERING
        entry.is_admitted = True
        entry.speech_onset_at_ms = now_ms
        self._active_entries[entry.key] = entry

    def _check_admission(self, entry: TrackEntry, now_ms: int) -> Status | None:
        """Return the status that refuses the track's new speech, or None to accept it."""
        header = entry.processor.header
        languages = list(self._settings.get_spoken_languages(header))
        recovered_utterance = entry.processor.transcriber.recovered_utterance
        if recovered_utterance is not None and recovered_utterance.committed_words:
            languages.append(recovered_utterance.language)
        for language in languages:
            if not self._planner.can_transcribe(language):
                message = f"no configured recognition model supports the language {language}"
                return Status(**header.track_ids, kind="error", message=message)
        if self._settings.get_meeting(header).ended:
            return Status(**header.track_ids, kind="refused", message="the meeting has ended")
        if entry.is_admitted or not self._is_live:
            return None

        other_entries = [other for other in self._entries.values() if other is not entry]
        speaker_counts = _count_speakers_by_tenant(other_entries, now_ms)
        admission = self._resources.admission
        reason = admission.get_rejection_reason(header.tenant, speaker_counts, now_ms)
        if reason is None:
            return None
        metrics.REFUSED_TRACKS.labels(STAGE_NAME).inc()
        return Status(
            **header.track_ids, kind="refused", message=reason, retry_after_ms=RETRY_AFTER_MS
        )

    # Schedule and execute

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        deadlines_ms = map(self._get_entry_deadline_ms, self._get_waiting_entries())
        return min(deadlines_ms, default=None)

    @override
    def start_job(self, now_ms: int) -> Job[Any]:
        entries = sorted(self._get_waiting_entries(), key=self._get_entry_deadline_ms)
        unloaded_language = self._planner.find_unloaded_language(entries[0].processor)
        if unloaded_language is not None:
            entries[0].status = TrackStatus.RUNNING
            return Job(
                execute=partial(
                    self._resources.models.recognizers.load_best_model, unloaded_language
                ),
                on_complete=partial(self._complete_load, entries[0], unloaded_language),
                is_io_bound=True,
            )
        batch = self._schedule_batch(entries)
        return Job(
            execute=partial(execute_batch, batch), on_complete=partial(self._update_tracks, batch)
        )

    def _get_waiting_entries(self) -> list[TrackEntry]:
        return [
            entry for entry in self._active_entries.values() if entry.status is TrackStatus.WAITING
        ]

    def _get_entry_deadline_ms(self, entry: TrackEntry) -> int:
        """Return the deadline of a WAITING `entry`. First and last passes have priority."""
        tenant_config = self._settings.get_tenant(entry.processor.header.tenant)
        deadline_ms = entry.queued_at_ms - tenant_config.priority_boost_ms
        is_first_pass = entry.speech_onset_at_ms is not None
        is_last_pass = entry.processor.transcriber.current_segment.is_closed
        if is_first_pass or is_last_pass:
            return deadline_ms
        return deadline_ms + INTERMEDIATE_PASS_SLACK_MS

    def _schedule_batch(self, entries: Sequence[TrackEntry]) -> ScheduledBatch:
        """Begin a pass on the first of `entries`, and on the next ones that use the same model."""
        planner = self._planner
        model = planner.select_model(entries[0].processor, self.load_level)
        passes = [self._schedule_pass(entries[0], model)]
        # On the CPU, another thread takes its share of the waiting tracks.
        fair_share = math.ceil(len(entries) / self._resources.models.costs.thread_count)
        batch_size = min(model.capabilities.max_batch_size, fair_share)
        for entry in entries[1:]:
            if len(passes) >= batch_size:
                break
            is_loaded = planner.find_unloaded_language(entry.processor) is None
            if is_loaded and planner.select_model(entry.processor, self.load_level) is model:
                passes.append(self._schedule_pass(entry, model))
        return ScheduledBatch(model, passes)

    def _schedule_pass(self, entry: TrackEntry, model: Recognizer) -> ScheduledPass:
        """Mark `entry` as RUNNING, and return its next pass on `model`."""
        entry.status = TrackStatus.RUNNING
        header = entry.processor.header
        transcriber = entry.processor.transcriber
        previous_pending_ms = transcriber.pending_audio_ms
        request = self._planner.build_request(entry.processor, model, self.load_level)
        return ScheduledPass(
            track_key=entry.key,
            request=request,
            glossaries=self._glossaries.get_glossaries(header),
            new_audio_ms=previous_pending_ms - transcriber.pending_audio_ms,
        )

    # Update

    def _complete_load(
        self,
        entry: TrackEntry,
        language: str,
        result: Recognizer | Exception,
        elapsed_ms: float,
        now_ms: int,
    ) -> list[Event]:
        """Resume the track that waited for the model of `language`, or report that it has none."""
        entry.status = TrackStatus.BUFFERING
        events: list[Event] = []
        if isinstance(result, ModelError):
            track_ids = entry.processor.header.track_ids
            events.append(Status(**track_ids, kind="error", message=str(result)))
            events += entry.processor.discard_speech()
        elif isinstance(result, Exception):
            raise result
        else:
            self._planner.loaded_languages.add(language)
        return events + self._update_status(entry, now_ms)

    def _update_tracks(
        self,
        batch: ScheduledBatch,
        results: list[PassResult] | Exception,
        elapsed_ms: float,
        now_ms: int,
    ) -> list[Event]:
        """Apply the result of each pass in `batch` to its track."""
        if isinstance(results, Exception):
            # Model errors are returned per pass. Any other error must restart the stage.
            raise results
        self._record_batch_cost(batch, elapsed_ms)
        tentative_mode = self._planner.get_tentative_mode(self.load_level)
        pass_cost_ms = elapsed_ms / len(batch.passes)
        events: list[Event] = []
        for scheduled_pass, result in zip(batch.passes, results, strict=True):
            entry = self._entries[scheduled_pass.track_key]
            entry.status = TrackStatus.BUFFERING
            entry.processor.utterance_cost_ms += pass_cost_ms
            delay_s = (now_ms - entry.queued_at_ms) / 1000
            metrics.STAGE_DELAY_SECONDS.labels(STAGE_NAME).observe(delay_s)
            try:
                events += apply_result(
                    entry, scheduled_pass.request, result, now_ms, tentative_mode=tentative_mode
                )
            except Exception as error:
                events += handle_failed_pass(entry, error, batch.model.name)
            events += self._update_status(entry, now_ms)
        return events

    def _record_batch_cost(self, batch: ScheduledBatch, elapsed_ms: float) -> None:
        """Update the capacity estimate and the real-time factor."""
        if all(scheduled_pass.is_typical for scheduled_pass in batch.passes):
            self._resources.models.costs.record_pass(
                batch.model,
                elapsed_ms / len(batch.passes),
                is_full_load=self.load_level >= FULL_LOAD_LEVEL,
            )
        new_audio_ms = sum(scheduled_pass.new_audio_ms for scheduled_pass in batch.passes)
        metrics.record_speech(new_audio_ms, elapsed_ms)

    # Load reporting

    @override
    def get_lag_ms(self, now_ms: int) -> int:
        """Return the longest wait for a pass.

        Buffered audio is not counted: a track that sends faster than real time only gets its
        fair share of the passes, and must not raise the load level of the others.
        """
        wait_times_ms = [now_ms - entry.queued_at_ms for entry in self._get_waiting_entries()]
        return max(wait_times_ms, default=0)

    @override
    def get_occupancy(self, now_ms: int) -> Occupancy:
        speaker_counts = _count_speakers_by_tenant(self._entries.values(), now_ms)
        return Occupancy(self._resources.admission.capacity, dict(speaker_counts))

    @property
    @override
    def is_saturated(self) -> bool:
        entries = self._active_entries.values()
        pending_audio_ms = sum(entry.processor.transcriber.pending_audio_ms for entry in entries)
        if pending_audio_ms <= MAX_PENDING_AUDIO_MS:
            return False
        # If every track needs more input for its next pass, backpressure would deadlock.
        return any(entry.status is not TrackStatus.BUFFERING for entry in entries)


def _count_speakers_by_tenant(entries: Iterable[TrackEntry], now_ms: int) -> Counter[str]:
    speaker_counts: Counter[str] = Counter()
    for entry in entries:
        if _is_speaker(entry.processor, now_ms):
            speaker_counts[entry.processor.header.tenant] += 1
    return speaker_counts


def _is_speaker(processor: TrackProcessor, now_ms: int) -> bool:
    """Return whether the track has not ended and had speech within `SPEAKER_TTL_MS`."""
    return not processor.has_ended and now_ms - processor.last_speech_at_ms < SPEAKER_TTL_MS


def _clear_expired_window(processor: TrackProcessor, now_ms: int) -> None:
    if processor.has_ended or now_ms - processor.last_speech_at_ms > WINDOW_TTL_MS:
        processor.transcriber.clear_window()

"""The alignment stage: refines word timestamps, and adds filled pauses, prosody and speakers."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, override

import numpy as np
import structlog
from cachetools import LRUCache
from msgspec.structs import replace

from surtitle.agents.alignment.diarization import OnlineDiarizer, SpeakerSample, diarize_recording
from surtitle.agents.alignment.inference import AlignmentModels, AlignmentResult, analyze_utterance
from surtitle.schemas.events import AlignedUtterance, Event, Refinement, Utterance, Word
from surtitle.streams import metrics
from surtitle.streams.stage import Job, RecordHandle, Stage
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.work_queue import QueueEntry, WorkQueue

STAGE_NAME = "alignment"
# An utterance's deadline is this long after its arrival, which gives live captions priority.
MAX_QUEUE_WAIT_MS = 1000
QUEUE_CAPACITY = 200
# From this load level, alignment is skipped and only diarization runs.
LOAD_SHEDDING_LEVEL = 2
# Refined timestamps are published only if one of them changes by more than this.
TIMESTAMP_TOLERANCE_MS = 50
MAX_DIARIZED_TRACKS = 2000

logger = structlog.get_logger()


class _AlignmentTask(NamedTuple):
    """An utterance to analyze, and its retained record."""

    utterance: Utterance
    handle: RecordHandle


class _DeferredResult(NamedTuple):
    """An analyzed utterance of a recording, which waits for offline diarization."""

    utterance: Utterance
    """A copy without the audio."""
    result: AlignmentResult
    sample: SpeakerSample


class AlignmentStage(Stage):
    """Converts each `Utterance` to an `AlignedUtterance` and, if needed, a `Refinement`.

    Live tracks are diarized online. A recording is diarized at its end, over all its utterances.
    """

    def __init__(self, models: AlignmentModels, settings: SettingsView, *, is_live: bool) -> None:
        self._models = models
        self._settings = settings
        self._is_live = is_live
        self._queue = WorkQueue[_AlignmentTask](
            max_wait_ms=MAX_QUEUE_WAIT_MS, capacity=QUEUE_CAPACITY
        )
        self._diarizers: LRUCache[str, OnlineDiarizer] = LRUCache(MAX_DIARIZED_TRACKS)
        self._deferred_results: list[_DeferredResult] = []
        self._running_job_count = 0
        self._is_draining = False

    @override
    def restore(self, event: Event) -> None:
        if isinstance(event, AlignedUtterance) and event.voice:
            embedding = np.array(event.embedding, np.float32)
            diarizer = self._get_or_create_diarizer(event.key)
            diarizer.add_sample(event.voice, embedding, _sum_durations_ms(event.words))

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        assert isinstance(event, Utterance)
        is_overloaded = self.load_level >= LOAD_SHEDDING_LEVEL
        is_shed = is_overloaded and not self._settings.get_track(event).shared
        if is_shed or not event.data:
            return self._build_events(event, AlignmentResult.from_unaligned(event), speaker_id=None)
        handle.retain()
        self._queue.push(_AlignmentTask(event, handle), now_ms)
        return ()

    @override
    def drain(self, now_ms: int) -> Sequence[Event]:
        self._is_draining = True
        return self._flush_deferred_results()

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        return self._queue.get_deadline_ms()

    @override
    def get_lag_ms(self, now_ms: int) -> int:
        return self._queue.get_lag_ms(now_ms)

    @property
    @override
    def is_saturated(self) -> bool:
        return self._queue.is_over_capacity

    @override
    def start_job(self, now_ms: int) -> Job[AlignmentResult]:
        entry = self._queue.pop()
        utterance = entry.item.utterance
        self._running_job_count += 1
        execute = partial(
            analyze_utterance,
            self._models,
            utterance,
            align_words=self.load_level < LOAD_SHEDDING_LEVEL,
            embed_speaker=self._settings.get_track(utterance).shared,
        )
        return Job(execute=execute, on_complete=partial(self._complete_job, entry))

    def _complete_job(
        self,
        entry: QueueEntry[_AlignmentTask],
        result: AlignmentResult | Exception,
        elapsed_ms: float,
        now_ms: int,
    ) -> list[Event]:
        """Publish `result`. After a model error, the utterance keeps its ASR timestamps."""
        utterance = entry.item.utterance
        delay_s = (now_ms - entry.enqueued_at_ms) / 1000
        metrics.STAGE_DELAY_SECONDS.labels(STAGE_NAME).observe(delay_s)
        entry.item.handle.release()
        self._running_job_count -= 1
        if isinstance(result, Exception):
            metrics.MODEL_ERRORS.labels(STAGE_NAME).inc()
            logger.error("alignment failed", exc_info=result)
            result = AlignmentResult.from_unaligned(utterance)
        events = self._apply_result(utterance, result)
        events += self._flush_deferred_results()
        return events

    def _apply_result(self, utterance: Utterance, result: AlignmentResult) -> list[Event]:
        """Assign a speaker and return the events. A recording's speaker samples are deferred."""
        if result.embedding is None:
            return self._build_events(utterance, result, speaker_id=None)
        sample = SpeakerSample(result.embedding, _sum_durations_ms(result.words))
        if not self._is_live:
            # The copy omits the audio, which would otherwise accumulate for the whole recording.
            # Other stages share the original event and may still need its audio.
            utterance_without_audio = replace(utterance, data=b"")
            self._deferred_results.append(_DeferredResult(utterance_without_audio, result, sample))
            return []
        diarizer = self._get_or_create_diarizer(utterance.key)
        speaker_id = diarizer.assign_speaker(sample.embedding, sample.duration_ms)
        return self._build_events(utterance, result, speaker_id)

    def _get_or_create_diarizer(self, track_key: str) -> OnlineDiarizer:
        if track_key not in self._diarizers:
            self._diarizers[track_key] = OnlineDiarizer(self._models.embedder.similarity_threshold)
        return self._diarizers[track_key]

    def _flush_deferred_results(self) -> list[Event]:
        """Diarize and publish the deferred results, once all input has been analyzed."""
        if not self._is_draining or self._queue or self._running_job_count > 0:
            return []
        deferred_results = self._deferred_results
        self._deferred_results = []
        deferred_results.sort(key=lambda deferred: deferred.utterance.utterance)
        samples = [deferred.sample for deferred in deferred_results]
        speaker_ids = diarize_recording(samples, self._models.embedder.similarity_threshold)
        events: list[Event] = []
        for deferred, speaker_id in zip(deferred_results, speaker_ids, strict=True):
            events += self._build_events(deferred.utterance, deferred.result, speaker_id)
        return events

    def _build_events(
        self, utterance: Utterance, result: AlignmentResult, speaker_id: int | None
    ) -> list[Event]:
        """Return any `Refinement` and the `AlignedUtterance`, or nothing without words."""
        if not result.verbatim_words:
            return []
        events: list[Event] = []
        refinement = self._build_refinement(utterance, result.words, speaker_id)
        if refinement is not None:
            events.append(refinement)
        aligned_utterance = AlignedUtterance(
            **utterance.track_ids,
            utterance=utterance.utterance,
            language=utterance.language,
            words=result.verbatim_words,
            prosody=result.prosody,
            voice=speaker_id,
            embedding=[] if result.embedding is None else result.embedding.tolist(),
        )
        events.append(aligned_utterance)
        return events

    def _build_refinement(
        self, utterance: Utterance, refined_words: Sequence[Word], speaker_id: int | None
    ) -> Refinement | None:
        """Return the changes to the utterance's subtitles, or None if there are none."""
        times: list[tuple[int, int]] = []
        if _have_timestamps_changed(utterance.words, refined_words):
            times = [(word.start_ms, word.end_ms) for word in refined_words]
        speaker_name = None
        if speaker_id is not None:
            speaker_name = self._settings.get_track(utterance).get_speaker_name(speaker_id)
        if not times and speaker_name is None:
            return None
        return Refinement(
            **utterance.track_ids, utterance=utterance.utterance, times=times, speaker=speaker_name
        )


def _sum_durations_ms(words: Sequence[Word]) -> int:
    return sum(word.end_ms - word.start_ms for word in words)


def _have_timestamps_changed(original_words: Sequence[Word], refined_words: Sequence[Word]) -> bool:
    """Return whether any start or end differs by more than `TIMESTAMP_TOLERANCE_MS`."""
    for original_word, refined_word in zip(original_words, refined_words, strict=True):
        start_change_ms = abs(refined_word.start_ms - original_word.start_ms)
        end_change_ms = abs(refined_word.end_ms - original_word.end_ms)
        if max(start_change_ms, end_change_ms) > TIMESTAMP_TOLERANCE_MS:
            return True
    return False

"""One job's translation requests, and the conversion of each result into events."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import structlog

from surtitle.agents.translation.inference import TranslationRequest, translate_batch
from surtitle.agents.translation.tasks import TranslationTask
from surtitle.models.translation.base import TranslationResult
from surtitle.models.translation.llm import LlmTranslator
from surtitle.models.translation.router import TranslationModel
from surtitle.schemas.events import MAX_CORRECTION_LENGTH, Correction, Event, Status, Update
from surtitle.streams import metrics
from surtitle.streams.stage import run_batch_isolated

type BatchResults = Sequence[TranslationResult | Exception]

logger = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class BatchItem:
    """One pass of one task."""

    task: TranslationTask
    source: Update
    """A snapshot of the whole source line at the start of the job."""
    request: TranslationRequest
    queued_at_ms: int


@dataclass(frozen=True)
class TranslationBatch:
    """The passes that one job runs on one model."""

    model: TranslationModel
    items: Sequence[BatchItem]

    def run_model(self) -> BatchResults:
        """Return a result or an exception for each item. It is called on a worker thread."""
        requests = [item.request for item in self.items]
        return run_batch_isolated(partial(translate_batch, self.model), requests)

    def apply_result(self, item: BatchItem, result: TranslationResult | Exception) -> list[Event]:
        """Advance the item's translation by `result`, and return the events to emit."""
        if isinstance(result, Exception):
            return self._apply_failure(item, result)
        metrics.DRAFT_TOKENS.labels("translation").inc(result.draft_token_count)
        metrics.DRAFT_TOKENS_ACCEPTED.labels("translation").inc(result.accepted_token_count)
        translation = item.task.translation
        correction = item.task.source_line.correction
        if correction is not None:
            return [self._build_translated_correction(correction, translation.language, result)]
        update = translation.apply_hypothesis(
            item.source,
            result.words,
            self.model.name,
            allows_partial_commit=not isinstance(self.model, LlmTranslator),
        )
        return [update]

    def _apply_failure(self, item: BatchItem, error: Exception) -> list[Event]:
        """End a final line's translation with a gap. An unfinished line gets another pass."""
        metrics.MODEL_ERRORS.labels("translation").inc()
        logger.error("translation failed", model=self.model.name, exc_info=error)
        source = item.source
        if not source.final or item.task.source_line.correction is not None:
            return []
        translation = item.task.translation
        gap_status = Status(
            **source.track_ids,
            kind="gap",
            message=f"{self.model.name} failed on a sentence ({type(error).__name__})",
            language=translation.language,
            start_ms=source.utterance,
            end_ms=source.end_ms,
        )
        return [gap_status, translation.apply_hypothesis(source, [], self.model.name)]

    def _build_translated_correction(
        self, correction: Correction, language: str, result: TranslationResult
    ) -> Correction:
        text = "".join(word.text for word in result.words).strip()
        return Correction(
            **correction.track_ids,
            utterance=correction.utterance,
            language=language,
            text=text[:MAX_CORRECTION_LENGTH],
            # Backdated, so that a translation sent with the correction takes precedence.
            at_ms=max(0, correction.at_ms - 1),
            model=self.model.name,
        )

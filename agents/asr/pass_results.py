"""Applies the result of a pass, or its failure, to the track."""

import structlog

from surtitle.agents.asr.commit_policy import TentativeMode
from surtitle.agents.asr.inference import PassRequest, PassResult
from surtitle.agents.asr.segment_transcriber import PhraseLanguageRequest
from surtitle.agents.asr.track_entry import TrackEntry
from surtitle.models.recognition.requests import Hypothesis
from surtitle.schemas.events import Event
from surtitle.streams import metrics

STAGE_NAME = "asr"

# A track keeps its first-pass priority until it emits a word, or for at most this long.
FIRST_WORD_TIMEOUT_MS = 1000
# A segment is abandoned after this many consecutive failed passes.
MAX_CONSECUTIVE_FAILURES = 2

logger = structlog.get_logger()


def apply_result(
    entry: TrackEntry,
    request: PassRequest,
    result: PassResult,
    now_ms: int,
    *,
    tentative_mode: TentativeMode,
) -> list[Event]:
    """Apply the `result` of `request` to the track. An exception result is raised."""
    if isinstance(result, Exception):
        raise result
    transcriber = entry.processor.transcriber
    if isinstance(request, PhraseLanguageRequest):
        assert isinstance(result, dict)
        return entry.processor.apply_deltas(transcriber.apply_detection(request, result))

    assert isinstance(result, Hypothesis)
    metrics.DRAFT_TOKENS.labels(STAGE_NAME).inc(result.drafted_count)
    metrics.DRAFT_TOKENS_ACCEPTED.labels(STAGE_NAME).inc(result.accepted_count)
    deltas = transcriber.apply_hypothesis(request, result, tentative_mode=tentative_mode)
    has_output = any(delta.is_visible for delta in deltas)
    _record_first_word_latency(entry, now_ms, has_output=has_output)
    entry.consecutive_failure_count = 0
    return entry.processor.apply_deltas(deltas)


def _record_first_word_latency(entry: TrackEntry, now_ms: int, *, has_output: bool) -> None:
    """Observe the latency from the speech onset to the first output, and then clear the onset."""
    if entry.speech_onset_at_ms is None:
        return
    latency_ms = now_ms - entry.speech_onset_at_ms
    if has_output:
        metrics.FIRST_WORD_SECONDS.observe(latency_ms / 1000)
    if has_output or latency_ms > FIRST_WORD_TIMEOUT_MS:
        entry.speech_onset_at_ms = None


def handle_failed_pass(entry: TrackEntry, error: Exception, model_name: str) -> list[Event]:
    """Count the failure. At `MAX_CONSECUTIVE_FAILURES`, abandon the segment and report a gap."""
    metrics.MODEL_ERRORS.labels(STAGE_NAME).inc()
    logger.error("ASR pass failed", model=model_name, exc_info=error)
    entry.consecutive_failure_count += 1
    processor = entry.processor
    transcriber = processor.transcriber
    if entry.consecutive_failure_count < MAX_CONSECUTIVE_FAILURES or not transcriber.has_speech:
        return []

    entry.consecutive_failure_count = 0
    message = f"{model_name} failed on this audio ({type(error).__name__}), so words are missing"
    gap_status = processor.build_gap_status(
        message, transcriber.utterance_start_ms, transcriber.current_segment.end_ms
    )
    deltas = transcriber.abandon_segment()
    return [gap_status, *processor.apply_deltas(deltas)]

"""The batch that the ASR stage schedules, and its execution on an inference thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from surtitle.agents.asr.segment_transcriber import PhraseLanguageRequest
from surtitle.agents.glossary_cache import get_lexicon
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.requests import (
    Hypothesis,
    LanguageDetectionRequest,
    TranscriptionRequest,
)
from surtitle.schemas.glossary import Glossary
from surtitle.streams.stage import run_batch_isolated

MAX_TYPICAL_AUDIO_MS = 3000

type PassRequest = TranscriptionRequest | PhraseLanguageRequest
type LanguageProbabilities = dict[str, float]
type PassResult = Hypothesis | LanguageProbabilities | Exception


@dataclass(frozen=True)
class ScheduledPass:
    """One run of the model on one track's audio."""

    track_key: str
    request: PassRequest
    glossaries: tuple[Glossary, ...]
    new_audio_ms: int
    """The duration of the audio that no previous pass has transcribed."""

    @property
    def is_typical(self) -> bool:
        """Whether its duration predicts that of other passes, unlike a detection or a backlog."""
        is_transcription = isinstance(self.request, TranscriptionRequest)
        return is_transcription and self.new_audio_ms <= MAX_TYPICAL_AUDIO_MS


@dataclass(frozen=True)
class ScheduledBatch:
    """The passes of one job: at most one per track."""

    model: Recognizer
    passes: Sequence[ScheduledPass]


def _transcribe_batch(
    model: Recognizer, requests: Sequence[TranscriptionRequest]
) -> list[Hypothesis]:
    try:
        return model.transcribe(requests)
    except Exception:
        # The model may have updated only a part of each cache.
        for request in requests:
            request.cache.clear()
        raise


def execute_batch(batch: ScheduledBatch) -> list[PassResult]:
    """Return the result of each pass in `batch`, in order. A failed pass affects no other."""
    transcription_requests: list[TranscriptionRequest] = []
    detection_requests: list[LanguageDetectionRequest] = []
    for scheduled_pass in batch.passes:
        request = scheduled_pass.request
        if isinstance(request, TranscriptionRequest):
            # A cache miss builds the lexicon, which is too slow for the event loop.
            lexicon = get_lexicon(scheduled_pass.glossaries, request.language)
            transcription_requests.append(replace(request, lexicon=lexicon))
        else:
            detection_requests.append(request)

    hypotheses = iter(
        run_batch_isolated(partial(_transcribe_batch, batch.model), transcription_requests)
    )
    detections = iter(run_batch_isolated(batch.model.detect_language, detection_requests))

    results: list[PassResult] = []
    for scheduled_pass in batch.passes:
        if isinstance(scheduled_pass.request, TranscriptionRequest):
            results.append(next(hypotheses))
        else:
            results.append(next(detections))
    return results

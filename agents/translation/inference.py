"""Runs a batch of translation requests on a worker thread."""

from collections.abc import Sequence
from typing import NamedTuple

from surtitle.agents.glossary_cache import get_term_index
from surtitle.audio.pcm import decode_s16le
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.requests import TranscriptionRequest
from surtitle.models.translation.base import (
    TextTranslator,
    TranslatedWord,
    TranslationInput,
    TranslationResult,
)
from surtitle.models.translation.router import TranslationModel
from surtitle.models.translation.terminology import enforce_terminology
from surtitle.schemas.events import Utterance
from surtitle.schemas.glossary import Glossary


class TranslationRequest(NamedTuple):
    """A sentence to translate, with the glossaries that apply to it."""

    sentence: TranslationInput
    glossaries: tuple[Glossary, ...] = ()
    is_final: bool = True
    audio: Utterance | None = None
    """The sentence's audio, which a recognizer translates instead of the text."""


def translate_batch(
    model: TranslationModel, requests: Sequence[TranslationRequest]
) -> list[TranslationResult]:
    """Return one result for each of `requests`."""
    if isinstance(model, Recognizer):
        return _translate_speech(model, requests)
    return _translate_text(model, requests)


def _translate_speech(
    model: Recognizer, requests: Sequence[TranslationRequest]
) -> list[TranslationResult]:
    """Translate audio into English. The result has no alignment to the source words."""
    transcription_requests = []
    for request in requests:
        assert request.audio is not None
        transcription_requests.append(
            TranscriptionRequest(
                audio=decode_s16le(request.audio.data),
                language=request.audio.language,
                translate_to_english=True,
            )
        )
    results = []
    for hypothesis in model.transcribe(transcription_requests):
        words = [
            TranslatedWord(word.text, source_index=0, confidence=word.confidence)
            for word in hypothesis.words
        ]
        results.append(TranslationResult(words))
    return results


def _translate_text(
    model: TextTranslator, requests: Sequence[TranslationRequest]
) -> list[TranslationResult]:
    """Translate the sentences that have words as one batch, then enforce each one's glossaries."""
    sentences = [request.sentence for request in requests if request.sentence.words]
    unconstrained_results = iter(model.translate(sentences))
    results = []
    for request in requests:
        if request.sentence.words:
            results.append(_apply_glossaries(model, request, next(unconstrained_results)))
        else:
            results.append(TranslationResult([]))
    return results


def _apply_glossaries(
    model: TextTranslator, request: TranslationRequest, result: TranslationResult
) -> TranslationResult:
    if not request.glossaries:
        return result
    sentence = request.sentence
    term_index = get_term_index(
        request.glossaries, sentence.source_language, sentence.target_language
    )
    return enforce_terminology(model, sentence, result, term_index, is_final=request.is_final)

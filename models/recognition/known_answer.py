"""The known-answer test of a speech recognition model: transcribing the reference clip."""

from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.recognition.base import Recognizer
from surtitle.models.recognition.reference_clip import (
    REFERENCE_LANGUAGE,
    REFERENCE_TEXT,
    load_reference_audio,
    select_clip_language,
)
from surtitle.models.recognition.requests import TranscriptionRequest
from surtitle.models.verification import KnownAnswerTest

# The test detects a broken runtime or conversion, not an inaccurate model.
MAX_WORD_ERROR_RATE = 0.4


def build_recognizer_test(*, requires_english: bool) -> KnownAnswerTest[Recognizer]:
    """Return the test. It requires the right text only of a model with English."""

    def is_answer_required(model: Recognizer) -> bool:
        return requires_english and model.supports_language(REFERENCE_LANGUAGE)

    return KnownAnswerTest(
        generate_text=_transcribe_reference_clip,
        expected_text=REFERENCE_TEXT,
        max_word_error_rate=MAX_WORD_ERROR_RATE,
        is_answer_required=is_answer_required,
    )


def _transcribe_reference_clip(model: Recognizer) -> str:
    language = select_clip_language(model)
    audio = load_reference_audio()
    request = TranscriptionRequest(
        audio=audio, language=language, voiced_until_ms=len(audio) // SAMPLES_PER_MS
    )
    (hypothesis,) = model.transcribe([request])
    return "".join(word.text for word in hypothesis.words)

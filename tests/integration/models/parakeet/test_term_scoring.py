"""Glossary terms with the real Parakeet model."""

import pytest

from surtitle.models.recognition.lexicon import Lexicon
from surtitle.models.recognition.requests import TranscriptionRequest
from tests.support.scripted_parakeet import join_texts
from tests.support.speech import synthesize_speech
from tests.support.texts import BUDGET, assert_transcript_matches

MODEL_NAME = "nvidia/parakeet-tdt-0.6b-v3"
PRODUCT_NAME = "Jumodox"
PRODUCT_SENTENCE = f"Please ask the team at {PRODUCT_NAME} about the contract."
# Two terms sound similar to words in `BUDGET`, and two have characters outside the vocabulary.
LEXICON = Lexicon([PRODUCT_NAME, "Budgeto", "Redday", "迪卡侬", "AT&T"])


@pytest.fixture(scope="module")
def parakeet(model_provider):
    return model_provider.loader.load_recognizer(MODEL_NAME)


def transcribe_text(model, text, lexicon):
    request = TranscriptionRequest(audio=synthesize_speech(text), language="en", lexicon=lexicon)
    (hypothesis,) = model.transcribe([request])
    return join_texts(hypothesis.words)


def test_transcribe_recognizes_rare_name_only_with_lexicon(parakeet):
    assert PRODUCT_NAME not in transcribe_text(parakeet, PRODUCT_SENTENCE, lexicon=None)

    transcript = transcribe_text(parakeet, PRODUCT_SENTENCE, LEXICON)

    assert PRODUCT_NAME in transcript
    assert_transcript_matches(transcript, PRODUCT_SENTENCE, max_errors=0)


def test_transcribe_does_not_substitute_similar_sounding_terms(parakeet):
    assert_transcript_matches(transcribe_text(parakeet, BUDGET, LEXICON), BUDGET, max_errors=0)

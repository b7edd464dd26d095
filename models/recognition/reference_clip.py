"""A short clip of fluent English speech, synthesized by `infra/make_sample.py`."""

from functools import cache
from pathlib import Path

from surtitle.audio.decoding import open_recording
from surtitle.audio.pcm import FloatArray, decode_s16le
from surtitle.models.recognition.base import Recognizer

REFERENCE_CLIP_PATH = Path(__file__).with_name("reference.opus")
REFERENCE_LANGUAGE = "en"
REFERENCE_TEXT = (
    "Good morning, everyone. We have a few things to talk about today. "
    "First, let me show you what we found last week, and then you can ask questions."
)


def select_clip_language(model: Recognizer) -> str:
    """Return the clip's language if `model` supports it, or else the model's first language."""
    if model.supports_language(REFERENCE_LANGUAGE):
        return REFERENCE_LANGUAGE
    return model.capabilities.languages[0]


@cache
def load_reference_audio() -> FloatArray:
    """Return the clip's 16 kHz samples. The array is shared, so do not modify it."""
    with open_recording(REFERENCE_CLIP_PATH) as decoder:
        return decode_s16le(b"".join(decoder))

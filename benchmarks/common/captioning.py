"""Runs the offline pipeline of `surtitle caption` in this process."""

import asyncio

from benchmarks.common.servers import create_scratch_directory
from surtitle.app.model_provider import ModelProvider
from surtitle.audio.pcm import FloatArray
from surtitle.offline.caption import CaptionOptions, assemble_lines, caption_recording
from surtitle.schemas.events import Event, Word
from surtitle.schemas.glossary import Glossary
from surtitle.settings import load_settings
from surtitle.streams.views.registry import Views
from tests.support.speech import write_audio


def create_model_provider(**setting_overrides) -> ModelProvider:
    return ModelProvider(load_settings(**setting_overrides))


def caption_audio(
    model_provider: ModelProvider, audio: FloatArray, options: CaptionOptions
) -> list[Event]:
    """Return the subtitle events and the annotated utterances of `audio`."""
    with create_scratch_directory() as directory:
        audio_path = write_audio(directory / "audio.wav", audio)
        return asyncio.run(caption_recording(model_provider, Views(), audio_path, options))


def recognize_words(
    model_provider: ModelProvider, audio: FloatArray, options: CaptionOptions
) -> list[Word]:
    """Return the committed words of all lines."""
    words = []
    for line in assemble_lines(caption_audio(model_provider, audio, options)):
        words += line.committed
    return words


def recognize_text(
    model_provider: ModelProvider,
    audio: FloatArray,
    language: str,
    glossary: Glossary | None = None,
) -> str:
    """Return the transcript of `audio`, without running the alignment stage."""
    options = CaptionOptions(languages=[language], glossary=glossary, extra_stages=[])
    return "".join(word.text for word in recognize_words(model_provider, audio, options))

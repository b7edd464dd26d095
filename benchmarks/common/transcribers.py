"""The ways to transcribe a recording that the accuracy benchmarks compare. None is timed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import NamedTuple

import click

from benchmarks.common.captioning import caption_audio, create_model_provider
from benchmarks.common.peers import WHISPER_MODEL_NAME, transcribe_with_faster_whisper
from surtitle.app.model_provider import ModelProvider
from surtitle.audio.pcm import FloatArray
from surtitle.offline.caption import CaptionOptions, assemble_lines
from surtitle.schemas.transcript import Line
from tests.support.asr_stage import COMPLETION_TIMEOUT_MS, start_asr_stage
from tests.support.events import EPOCH_MS, make_audio_frames, merge_transcript


class System(StrEnum):
    """The system under test. A pinned one sets `asr_model`, and the others use the defaults."""

    CAPTION = "caption"
    CAPTION_PINNED = "caption-pinned"
    LIVE = "live"
    LIVE_PINNED = "live-pinned"
    FASTER_WHISPER = "faster-whisper"


class RecognizedWord(NamedTuple):
    """A committed word, with the language and the model of its line."""

    text: str
    midpoint_s: float
    """Relative to the start of the recording."""
    language: str
    model_name: str


@dataclass(frozen=True)
class Transcriber:
    """Runs `system`. It can be sent to a worker process, which then loads each model once."""

    system: System
    pinned_model_name: str

    def transcribe(self, audio: FloatArray, languages: Sequence[str]) -> list[RecognizedWord]:
        """Return the words of `audio`. If `languages` is empty, any language may be detected.

        faster-whisper's transcript is returned as a single word without a time or a language.
        """
        if self.system is System.FASTER_WHISPER:
            text = transcribe_with_faster_whisper(audio, languages[0] if languages else None)
            return [RecognizedWord(text, 0, "", WHISPER_MODEL_NAME)]
        is_pinned = self.system in (System.CAPTION_PINNED, System.LIVE_PINNED)
        model_provider = _get_model_provider(self.pinned_model_name if is_pinned else None)
        if self.system in (System.LIVE, System.LIVE_PINNED):
            return _transcribe_live(model_provider, audio, languages)
        options = CaptionOptions(languages=languages, extra_stages=[])
        lines = assemble_lines(caption_audio(model_provider, audio, options))
        return _collect_words(lines, epoch_ms=0)


def join_words(words: Iterable[RecognizedWord]) -> str:
    return "".join(word.text for word in words)


def create_systems_option(
    default_systems: Sequence[System], choices: Iterable[System] = System
) -> Callable:
    """Return the repeatable option `--system`, whose parameter is `systems`."""
    return click.option(
        "--system",
        "systems",
        multiple=True,
        type=click.Choice([system.value for system in choices]),
        default=[system.value for system in default_systems],
        show_default=True,
        callback=lambda context, parameter, names: [System(name) for name in names],
        help="Repeat it to compare several. Live runs on a virtual clock, and pinned uses --model.",
    )


@cache
def _get_model_provider(pinned_model_name: str | None) -> ModelProvider:
    return create_model_provider(asr_model=pinned_model_name)


def _transcribe_live(
    model_provider: ModelProvider, audio: FloatArray, languages: Sequence[str]
) -> list[RecognizedWord]:
    driver = start_asr_stage(model_provider, languages, load_level=0)
    driver.play(make_audio_frames(audio))
    driver.advance(COMPLETION_TIMEOUT_MS)
    return _collect_words(merge_transcript(driver.events).get_lines(), EPOCH_MS)


def _collect_words(lines: Iterable[Line], epoch_ms: int) -> list[RecognizedWord]:
    words = []
    for line in lines:
        for word in line.committed:
            midpoint_s = ((word.start_ms + word.end_ms) / 2 - epoch_ms) / 1000
            words.append(
                RecognizedWord(word.text, midpoint_s, line.latest.language, line.latest.model)
            )
    return words

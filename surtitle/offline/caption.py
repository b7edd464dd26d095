"""`surtitle caption`: runs the stages over a recording, as fast as possible.

The recording is split at pauses, and each chunk is sent as a separate track, so that chunks are
recognized in parallel.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from tqdm import tqdm

from surtitle.agents.asr.skipped_speech import SKIPPED_SPEECH_MESSAGE
from surtitle.app.model_provider import ModelProvider
from surtitle.app.pipeline import run_pipeline
from surtitle.audio.chunking import split_at_pauses
from surtitle.audio.decoding import MediaDecoder, open_recording
from surtitle.audio.pcm import BYTES_PER_MS
from surtitle.errors import SurtitleError
from surtitle.models.progress import progress_logger
from surtitle.schemas.events import Audio, Event, Flushed, Meeting, Status, Track
from surtitle.schemas.glossary import Glossary
from surtitle.schemas.topics import AUDIO, FILLERS, GLOSSARIES, SETTINGS, STATUS, SUBTITLES
from surtitle.schemas.transcript import Line, Transcript
from surtitle.schemas.validation import validate_fields
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.transport import EndOfBacklog, Transport
from surtitle.streams.views.registry import Views
from surtitle.text.durations import format_duration

# The name of the recording's meeting, and of its single track in the output.
RECORDING_NAME = "recording"
MAX_CHUNKS_IN_FLIGHT = 8
PROGRESS_BAR_DELAY_S = 2


@dataclass(frozen=True)
class CaptionOptions:
    """Selects the processing of a recording."""

    languages: Sequence[str] = ()
    """The candidates for the spoken language. If empty, any language may be detected."""
    target_language: str | None = None
    glossary: Glossary | None = None
    diarize: bool = False
    extra_stages: Sequence[str] = ("alignment",)
    """The stages to run in addition to recognition, translation and subtitles."""


async def caption_recording(
    model_provider: ModelProvider, views: Views, path: Path, options: CaptionOptions
) -> list[Event]:
    """Return the subtitle events and the annotated utterances of the recording at `path`."""
    stage_names = ["asr", "subtitles", *options.extra_stages]
    target_languages = []
    if options.target_language:
        stage_names.append("translation")
        target_languages.append(options.target_language)
    meeting = validate_fields(
        Meeting, meeting=RECORDING_NAME, languages=options.languages, translate_to=target_languages
    )
    with open_recording(path) as decoder:
        transport = EmbeddedTransport(None, stores_events=False)
        job = _CaptionJob(transport, decoder, diarize=options.diarize)
        async with run_pipeline(
            model_provider, transport, views, stage_names, is_live=False
        ) as pipeline:
            await pipeline.wait_until_started()
            await transport.send(SETTINGS, meeting)
            if options.glossary:
                await transport.send(GLOSSARIES, options.glossary)
            async with run_in_background(job.collect_events()):
                await job.send_chunks()
                await pipeline.drain()
                # Yield to the event loop, so that the collector reads the last queued events.
                await asyncio.sleep(0)
    return job.events


def assemble_lines(events: Sequence[Event]) -> list[Line]:
    """Merge the result of `caption_recording` into the lines of a single track."""
    transcript = Transcript()
    for event in events:
        transcript.apply(event)
    lines = transcript.get_lines()
    for line in lines:
        line.latest = msgspec.structs.replace(line.latest, track=RECORDING_NAME)
    return lines


class _CaptionJob:
    """Sends a recording's chunks with bounded read-ahead, and collects the pipeline's output."""

    def __init__(self, transport: Transport, decoder: MediaDecoder, *, diarize: bool) -> None:
        self.events: list[Event] = []
        self._transport = transport
        self._decoder = decoder
        self._diarize = diarize
        self._subscribed = asyncio.Event()
        self._chunk_slots = asyncio.Semaphore(MAX_CHUNKS_IN_FLIGHT)
        duration_s = round(decoder.duration_ms / 1000) if decoder.duration_ms else None
        # With `disable=None`, the bar is drawn only on a terminal.
        self._progress_bar = tqdm(
            total=duration_s, unit="s", delay=PROGRESS_BAR_DELAY_S, leave=False, disable=None
        )

    async def send_chunks(self) -> None:
        """Send each chunk as a complete track whose epoch is its offset in the recording."""
        await self._subscribed.wait()
        chunks = split_at_pauses(self._decoder)
        start_ms = 0
        while True:
            pcm = await asyncio.to_thread(next, chunks, None)
            if pcm is None:
                return
            await self._chunk_slots.acquire()
            await self._send_chunk(pcm, start_ms)
            start_ms += len(pcm) // BYTES_PER_MS

    async def _send_chunk(self, pcm: bytes, start_ms: int) -> None:
        # Zero-padded, so that track names sort in chronological order.
        track_name = f"{start_ms:012}"
        track = Track(meeting=RECORDING_NAME, track=track_name, shared=self._diarize)
        await self._transport.send(SETTINGS, track)
        frame = Audio(**track.track_ids, epoch_ms=start_ms, offset=0, data=pcm, then="end")
        await self._transport.send(AUDIO, frame)

    async def collect_events(self) -> None:
        """Append output to `events` until cancelled. A failure raises `SurtitleError`."""
        with self._progress_bar:
            async for item in self._transport.follow([SUBTITLES, FILLERS, STATUS]):
                match item:
                    case EndOfBacklog():
                        self._subscribed.set()
                    case Flushed():
                        self._chunk_slots.release()
                        chunk_duration_s = (item.end_ms - item.epoch_ms) // 1000
                        self._progress_bar.update(chunk_duration_s)
                    case Status(kind="gap", start_ms=int(start_ms), end_ms=int(end_ms)) if (
                        item.message == SKIPPED_SPEECH_MESSAGE
                    ):
                        # Laughter and singing also cause this, so the other words are still valid.
                        start, end = format_duration(start_ms), format_duration(end_ms)
                        progress_logger.warning("From %s to %s, %s", start, end, item.message)
                    case Status():
                        raise SurtitleError(item.message)
                    case Event():
                        self.events.append(item)

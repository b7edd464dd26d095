"""Memory growth and timestamp drift over three hours of audio on one translated track.

The audio is written to Kafka as fast as all stages process it at load level 1.
"""

import asyncio
import math
import time
from contextlib import aclosing

import click
import numpy as np
import psutil
import uvloop
from msgspec.structs import replace

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.percentiles import compute_percentile_ms
from benchmarks.common.references import match_words
from benchmarks.common.results import record_result
from benchmarks.common.servers import (
    MEETING,
    get_resident_memory_mb,
    run_kafka_broker,
    run_surtitle,
)
from benchmarks.common.streams import concatenate_streams, read_streams
from surtitle.app.stage_registry import PIPELINE_STAGE_NAMES
from surtitle.audio.pcm import BYTES_PER_MS
from surtitle.client import connect
from surtitle.schemas.events import Audio, Flushed, Meeting, Refinement, Update
from surtitle.schemas.topics import AUDIO, SETTINGS
from surtitle.schemas.transcript import Transcript, is_in_language
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.kafka.config import KafkaConfig
from surtitle.streams.kafka.transport import KafkaTransport

AUDIO_DURATION_S = 3 * 3600
HALF_HOUR_COUNT = 6
# The track is backdated by its duration plus this margin, so that no timestamp is in the future.
BACKDATING_MARGIN_S = 3600
BYTES_PER_SAMPLE = 2
FRAME_DURATION_MS = 20_000
FRAME_SIZE_BYTES = FRAME_DURATION_MS * BYTES_PER_MS
# Flow control: the audio is at most this far ahead of the slowest stage.
MAX_READ_AHEAD_MS = 120_000
POLL_INTERVAL_S = 0.05
LOAD_LEVEL = 1
PIN_PROPAGATION_DELAY_S = 1


class LoopedTrack:
    """Sends `stream` repeatedly as one track, and collects its transcript."""

    def __init__(self, stream, server_process):
        self.repetition_count = math.ceil(AUDIO_DURATION_S / stream.duration_s)
        self.memory_samples_mb = []
        self._stream = stream
        self._server_process = server_process
        self._transcript = Transcript()
        self._epoch_ms = get_time_ms() - (AUDIO_DURATION_S + BACKDATING_MARGIN_S) * 1000
        # The start time of the latest utterance that each stage has output.
        self._progress_ms_by_stage = dict.fromkeys(
            ("asr", "translation", "alignment"), self._epoch_ms
        )

    async def send_and_collect(self, broker_address):
        """Return once the whole track is captioned."""
        transport = await KafkaTransport.connect(KafkaConfig(broker_address))
        meeting = Meeting(meeting=MEETING, languages=["en"], translate_to=["de"])
        await transport.send(SETTINGS, meeting)
        async with (
            connect(broker=broker_address) as client,
            aclosing(client.follow(MEETING)) as events,
        ):
            for stage_name in PIPELINE_STAGE_NAMES:
                await client.connection.pin_load_level(stage_name, LOAD_LEVEL)
            await asyncio.sleep(PIN_PROPAGATION_DELAY_S)
            async with run_in_background(self._send_audio(transport)):
                await self._collect_events(events)
        await transport.close()

    def compute_start_bias_ms(self, repetition_index):
        """Return the median signed error of the word start times within one repetition."""
        duration_s = self._stream.duration_s
        repetition_start_s = repetition_index * duration_s

        def get_relative_start_s(word):
            return (word.start_ms - self._epoch_ms) / 1000 - repetition_start_s

        words = [
            word
            for word in self._get_original_words()
            if 0 <= get_relative_start_s(word) < duration_s
        ]
        errors_s = [
            get_relative_start_s(word) - reference_word.start_s
            for reference_word, word in match_words(self._stream.reference.words, words)
        ]
        return compute_percentile_ms(errors_s, 50)

    def _get_original_words(self):
        words = []
        for line in self._transcript.get_lines():
            if is_in_language(line.latest, None):
                words += line.committed
        return words

    async def _send_audio(self, transport):
        pcm_size = len(self._stream.pcm)
        # A frame may wrap around the end of the stream.
        doubled_pcm = self._stream.pcm * 2
        frame_template = Audio(meeting=MEETING, track="t", epoch_ms=self._epoch_ms, offset=0)
        byte_offset = 0
        while byte_offset < self.repetition_count * pcm_size:
            frame_start_ms = self._epoch_ms + byte_offset // BYTES_PER_MS
            await self._wait_for_slowest_stage(frame_start_ms)
            start_index = byte_offset % pcm_size
            pcm = doubled_pcm[start_index : start_index + FRAME_SIZE_BYTES]
            frame = replace(frame_template, offset=byte_offset // BYTES_PER_SAMPLE, data=pcm)
            await transport.send(AUDIO, frame)
            self.memory_samples_mb.append(get_resident_memory_mb(self._server_process))
            byte_offset += FRAME_SIZE_BYTES
        end_frame = replace(frame_template, offset=byte_offset // BYTES_PER_SAMPLE, then="end")
        await transport.send(AUDIO, end_frame)

    async def _wait_for_slowest_stage(self, frame_start_ms):
        while frame_start_ms - min(self._progress_ms_by_stage.values()) > MAX_READ_AHEAD_MS:
            await asyncio.sleep(POLL_INTERVAL_S)

    async def _collect_events(self, events):
        """Update the transcript and each stage's progress, until the track is flushed."""
        async for event in events:
            self._transcript.apply(event)
            match event:
                case Update(source_language=None):
                    self._progress_ms_by_stage["asr"] = event.utterance
                case Update():
                    self._progress_ms_by_stage["translation"] = event.utterance
                case Refinement():
                    self._progress_ms_by_stage["alignment"] = event.utterance
                case Flushed():
                    return


@click.command(help=__doc__)
@stream_directory_argument
def main(stream_directory):
    stream = concatenate_streams(read_streams(stream_directory))
    started_at_s = time.monotonic()
    with (
        run_kafka_broker() as broker,
        run_surtitle(broker=broker.address, preload=["en-de"]) as server,
    ):
        track = LoopedTrack(stream, psutil.Process(server.process.pid))
        uvloop.run(track.send_and_collect(broker.address))
    samples_by_half_hour = np.array_split(track.memory_samples_mb, HALF_HOUR_COUNT)
    metrics = {
        "median_mb_by_half_hour": [
            int(np.median(samples_mb)) for samples_mb in samples_by_half_hour
        ],
        "first_bias_ms": track.compute_start_bias_ms(0),
        "last_bias_ms": track.compute_start_bias_ms(track.repetition_count - 1),
        "elapsed_s": round(time.monotonic() - started_at_s),
    }
    record_result("soak", metrics)


if __name__ == "__main__":
    main()

"""Latency, error rate and flicker of live captions, measured at the client.

A RUN is SYSTEM:SPEAKERS, where SYSTEM is embedded, kafka or peer. These options may follow it:

\b
  :model=NAME     pin this ASR model, instead of the default lists or the peer's whisper-base
  :s=SECONDS      limit the duration of each stream
  :streams=N      each speaker sends N streams in sequence, each over a new connection
  :noise=SNR_DB   add pink noise at this signal-to-noise ratio
  :language=CODE  send the streams in this language, instead of those of --language
  :detect         do not tell the server the language
  :to=LANGUAGE    translate into LANGUAGE
  :silent=N       add N tracks that carry only background noise
  :workers=N      run N ASR workers, each pinned to one core

The peer is WhisperLiveKit. `rejected` counts refused streams, which the other metrics exclude.
"""

import asyncio
import math
import re
import time
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from pathlib import Path

import click
import numpy as np
import psutil
import uvloop

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.caption_metrics import score_captions
from benchmarks.common.degradations import add_pink_noise
from benchmarks.common.peers import (
    WHISPER_MODEL_NAME,
    read_timed_streams,
    run_whisperlivekit,
)
from benchmarks.common.references import compute_shares_pct
from benchmarks.common.results import record_result
from benchmarks.common.servers import (
    fetch_metric_by_stage,
    get_resident_memory_mb,
    open_http_session,
    run_deployment,
)
from benchmarks.common.speakers import Speaker, run_staggered
from benchmarks.common.streams import Stream, concatenate_streams
from benchmarks.common.translation_metrics import score_translations
from benchmarks.common.viewers import record_subtitle_events
from surtitle.audio.pcm import SAMPLE_RATE, decode_s16le, encode_s16le
from surtitle.gateway.ingest.admission import AUTO_DETECT_LANGUAGE
from surtitle.streams.concurrency import run_in_background
from tests.support.api_client import ApiClient

DEFAULT_RUNS = (
    # One long stream.
    "kafka:1",
    "kafka:1:model=openai/whisper-base",
    "peer:1",
    "embedded:1",
    # Short streams.
    "kafka:1:s=15:streams=7",
    "kafka:1:s=15:streams=7:model=openai/whisper-base",
    "peer:1:s=15:streams=7",
    # Noise.
    "kafka:1:noise=10",
    "kafka:1:noise=10:model=openai/whisper-base",
    # Load.
    "peer:4:s=40",
    "kafka:4",
    "kafka:12",
    "embedded:24",
    "kafka:24:s=75",
    "kafka:36",
    "kafka:12:to=de",
    "kafka:1:silent=200:s=60",
    "kafka:10:workers=1:s=40",
    "kafka:20:workers=2:s=40",
)
MULTI_SPEAKER_DURATION_S = 60
# The standard deviation in 16-bit units: an open microphone in a quiet room.
BACKGROUND_NOISE_AMPLITUDE = 30
# Silent tracks start before the speakers and end after them.
SILENT_TRACK_LEAD_S = 3
SILENT_TRACK_EXTRA_DURATION_S = 10
SILENT_TRACK_START_INTERVAL_S = 0.0102
MEMORY_SAMPLE_INTERVAL_S = 1
QUARTER_COUNT = 4
KB_PER_MB = 1024


class System(StrEnum):
    """The system under test."""

    EMBEDDED = "embedded"
    KAFKA = "kafka"
    PEER = "peer"


@dataclass
class RunConfig:
    """A parsed RUN argument."""

    system: System
    speaker_count: int
    language: str
    duration_s: float | None
    stream_count: int = 1
    noise_snr_db: float | None = None
    detects_language: bool = False
    target_language: str = ""
    silent_track_count: int = 0
    model_name: str | None = None
    asr_worker_count: int = 0

    @property
    def max_duration_s(self) -> float:
        """The limit for each stream. By default, a single stream is all recordings in sequence."""
        if self.duration_s is not None:
            return self.duration_s
        if self.speaker_count * self.stream_count == 1:
            return math.inf
        return MULTI_SPEAKER_DURATION_S


def parse_run(run_name, default_language, default_duration_s):
    """Parse a RUN argument. Raises `ValueError` if it is malformed."""
    system_name, speaker_count, *options = run_name.split(":")
    config = RunConfig(
        System(system_name), int(speaker_count), default_language, default_duration_s
    )
    for option in options:
        match option.split("="):
            case ["model", model_name]:
                config.model_name = model_name
            case ["s", duration_s]:
                config.duration_s = float(duration_s)
            case ["streams", stream_count]:
                config.stream_count = int(stream_count)
            case ["noise", snr_db]:
                config.noise_snr_db = float(snr_db)
            case ["language", language]:
                config.language = language
            case ["detect"]:
                config.detects_language = True
            case ["to", language]:
                config.target_language = language
            case ["silent", track_count]:
                config.silent_track_count = int(track_count)
            case ["workers", worker_count]:
                config.asr_worker_count = int(worker_count)
            case _:
                raise ValueError(f"unknown option {option!r}: --help lists the options")
    if min(config.speaker_count, config.stream_count, config.max_duration_s) <= 0:
        raise ValueError("SPEAKERS, streams and s must be positive")
    return config


def run_system(config):
    """Return a context manager that runs the system under test."""
    if config.system is System.PEER:
        model_name = WHISPER_MODEL_NAME if config.model_name is None else config.model_name
        return run_whisperlivekit(model_name, None if config.detects_language else config.language)
    preloaded_pairs = []
    if config.target_language:
        preloaded_pairs.append(f"{config.language}-{config.target_language}")
    return run_deployment(
        use_kafka=config.system is System.KAFKA,
        asr_worker_count=config.asr_worker_count,
        asr_model=config.model_name,
        preload=preloaded_pairs,
    )


def add_stream_noise(stream, snr_db):
    noisy_audio = add_pink_noise(decode_s16le(stream.pcm), snr_db)
    return Stream(encode_s16le(noisy_audio), stream.reference)


def create_silent_speakers(speech_streams, speaker_count):
    """Return speakers that send only background noise, for longer than `speech_streams` last."""
    duration_s = sum(stream.duration_s for stream in speech_streams) + SILENT_TRACK_EXTRA_DURATION_S
    sample_count = round(duration_s * SAMPLE_RATE)
    noise = np.random.default_rng(0).normal(0, BACKGROUND_NOISE_AMPLITUDE, sample_count)
    noise_stream = Stream(noise.astype("<i2").tobytes(), speech_streams[0].reference)
    return [Speaker(noise_stream, f"silent-{index}") for index in range(speaker_count)]


class LoadGenerator:
    """Runs the speakers, the silent tracks and the viewers of one run."""

    def __init__(self, config, streams):
        if config.noise_snr_db is not None:
            streams = [add_stream_noise(stream, config.noise_snr_db) for stream in streams]
        self.speakers = [
            Speaker(concatenate_streams(streams, index, config.max_duration_s), f"m{index}")
            for index in range(config.speaker_count * config.stream_count)
        ]
        # The sequences run concurrently, and the speakers of each sequence consecutively.
        self._sequences = [
            self.speakers[index :: config.speaker_count] for index in range(config.speaker_count)
        ]
        self.viewer_events_by_meeting = {speaker.meeting: [] for speaker in self.speakers}
        self._config = config

    async def send_load(self, base_url):
        async with open_http_session() as session:
            if self._config.system is System.PEER:
                await self._run_speakers(lambda speaker: speaker.stream_to_peer(session, base_url))
            else:
                await self._send_surtitle_load(session, base_url)

    async def _run_speakers(self, send_stream):
        async def run_sequence(speakers):
            for speaker in speakers:
                await send_stream(speaker)

        await run_staggered(map(run_sequence, self._sequences))

    async def _send_surtitle_load(self, session, base_url):
        target_language = self._config.target_language
        query = {"translate_to": target_language}
        if self._config.detects_language:
            query["language"] = AUTO_DETECT_LANGUAGE
        silent_speakers = create_silent_speakers(
            [speaker.stream for speaker in self._sequences[0]], self._config.silent_track_count
        )

        async def stream_silence(index, speaker):
            await asyncio.sleep(index * SILENT_TRACK_START_INTERVAL_S)
            await speaker.stream_to_surtitle(session, base_url)

        background_clients = [
            stream_silence(index, speaker) for index, speaker in enumerate(silent_speakers)
        ]
        if target_language:
            for meeting, received_events in self.viewer_events_by_meeting.items():
                api_client = ApiClient(session, base_url, meeting)
                background_clients.append(record_subtitle_events(api_client, received_events))
        async with run_in_background(*background_clients):
            if silent_speakers:
                await asyncio.sleep(SILENT_TRACK_LEAD_S)
            await self._run_speakers(
                lambda speaker: speaker.stream_to_surtitle(session, base_url, **query)
            )
        for speaker in silent_speakers:
            assert not speaker.is_rejected, f"the server rejected {speaker.meeting}"
            assert not speaker.committed_text, f"the server captioned {speaker.meeting}"


def get_cpu_time_s(process):
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def read_peak_memory_mb(process):
    """Return the peak resident set size that Linux reports."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak_memory_match = re.search(r"VmHWM:\s*(?P<size_kb>\d+)", status)
    peak_memory_kb = int(peak_memory_match["size_kb"])
    return peak_memory_kb // KB_PER_MB


def fetch_mean_asr_delay_ms(base_url):
    """Return the ASR stage's mean delay, or None if the stage runs in another process."""
    sample_count = fetch_metric_by_stage(base_url, "surtitle_stage_delay_seconds_count").get("asr")
    if not sample_count:
        return None
    total_delay_s = fetch_metric_by_stage(base_url, "surtitle_stage_delay_seconds_sum")["asr"]
    return round(1000 * total_delay_s / sample_count)


async def measure_resource_usage(server, load_generator):
    """Send the load to `server`, and return the CPU and memory usage of its process."""
    process = psutil.Process(server.process.pid)
    memory_samples_mb = []

    async def sample_memory():
        while True:
            memory_samples_mb.append(get_resident_memory_mb(process))
            await asyncio.sleep(MEMORY_SAMPLE_INTERVAL_S)

    started_at_s = time.monotonic()
    initial_cpu_time_s = get_cpu_time_s(process)
    async with run_in_background(sample_memory()):
        await load_generator.send_load(server.url)
    cpu_time_s = get_cpu_time_s(process) - initial_cpu_time_s
    elapsed_s = time.monotonic() - started_at_s
    samples_by_quarter = np.array_split(memory_samples_mb, QUARTER_COUNT)
    return {
        "cores": round(cpu_time_s / elapsed_s, 2),
        "peak_mb": read_peak_memory_mb(process),
        "median_mb_by_quarter": [int(np.median(samples_mb)) for samples_mb in samples_by_quarter],
    }


def measure_run(config, streams):
    """Start the system of `config`, send its load, and return the client and server metrics."""
    load_generator = LoadGenerator(config, streams)
    with run_system(config) as server:
        server_metrics = uvloop.run(measure_resource_usage(server, load_generator))
        server_metrics["ready_s"] = round(server.startup_duration_s, 1)
        if config.system is not System.PEER:
            server_metrics["asr_stage_mean_ms"] = fetch_mean_asr_delay_ms(server.url)

    admitted_speakers = [speaker for speaker in load_generator.speakers if not speaker.is_rejected]
    metrics = score_captions(speaker.caption_history for speaker in admitted_speakers)
    if config.target_language:
        metrics |= score_translations(
            load_generator.viewer_events_by_meeting[speaker.meeting]
            for speaker in admitted_speakers
        )
    metrics["audio_s"] = round(sum(speaker.stream.duration_s for speaker in admitted_speakers))
    metrics["rejected"] = len(load_generator.speakers) - len(admitted_speakers)
    if config.system is not System.PEER:
        unit_counts = Counter()
        for speaker in admitted_speakers:
            unit_counts += speaker.unit_counts_by_model
        metrics["word_pct_by_model"] = compute_shares_pct(unit_counts)
        metrics["warnings"] = sum(speaker.warning_count for speaker in admitted_speakers)
    return metrics | server_metrics


@click.command(help=__doc__)
@stream_directory_argument
@click.argument("run_names", nargs=-1, metavar="[RUN]...")
@click.option("--language", default="en", show_default=True)
@click.option(
    "--seconds",
    "default_duration_s",
    type=float,
    help="The duration of each stream in a RUN without :s. By default, a single stream is all "
    f"recordings in sequence, and each of several lasts {MULTI_SPEAKER_DURATION_S} s.",
)
def main(stream_directory, run_names, language, default_duration_s):
    configs_by_name = {}
    for run_name in run_names or DEFAULT_RUNS:
        try:
            configs_by_name[run_name] = parse_run(run_name, language, default_duration_s)
        except ValueError as error:
            raise click.UsageError(f"invalid RUN {run_name!r}: {error}") from error
    load_streams = cache(partial(read_timed_streams, stream_directory))
    for run_name, config in configs_by_name.items():
        result_name = run_name if language == "en" else f"{run_name}:{language}"
        record_result(result_name, measure_run(config, load_streams(config.language)))


if __name__ == "__main__":
    main()

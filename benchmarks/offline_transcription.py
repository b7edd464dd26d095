"""Duration and error rate of `surtitle caption` and of faster-whisper, including their startup.

\b
caption                the default model lists
caption-pinned         asr_model is --model
faster-whisper         --model in int8, with a beam of 5
faster-whisper-greedy  the same with a beam of 1
"""

import math
import os
import subprocess
import sys
import time

import click

from benchmarks.common.arguments import (
    detect_language_option,
    pinned_model_option,
    stream_directory_argument,
)
from benchmarks.common.peers import BEAM_SIZE, convert_to_ctranslate2, read_timed_streams
from benchmarks.common.references import compute_error_rate_pct
from benchmarks.common.results import record_result
from benchmarks.common.servers import create_scratch_directory
from benchmarks.common.streams import concatenate_streams, read_streams
from surtitle.audio.pcm import decode_s16le
from surtitle.text.scripts import normalize_script
from tests.support.processes import SURTITLE_COMMAND, build_environment
from tests.support.speech import write_audio

BEAM_SIZES_BY_SYSTEM = {"faster-whisper": BEAM_SIZE, "faster-whisper-greedy": 1}
PINNED_SYSTEM = "caption-pinned"
SYSTEMS = ("caption", PINNED_SYSTEM, *BEAM_SIZES_BY_SYSTEM)
# A standalone script, so that faster-whisper's duration includes no import of Surtitle.
FASTER_WHISPER_SCRIPT = """
import os
import sys
import wave

import numpy as np
from faster_whisper import WhisperModel

model_directory, audio_path, language, beam_size = sys.argv[1:]
model = WhisperModel(model_directory, "cpu", compute_type="int8", cpu_threads=os.cpu_count())
pcm = wave.open(audio_path).readframes(-1)
audio = np.frombuffer(pcm, "<i2").astype(np.float32) / 32768
segments, _ = model.transcribe(audio, language or None, beam_size=int(beam_size))
print("".join(segment.text for segment in segments))
"""


def build_command(system, audio_path, language, model_name):
    """Return the command that prints a transcript. An empty `language` is detected."""
    if system in BEAM_SIZES_BY_SYSTEM:
        model_directory = convert_to_ctranslate2(model_name)
        arguments = [model_directory, audio_path, language, str(BEAM_SIZES_BY_SYSTEM[system])]
        return [sys.executable, "-c", FASTER_WHISPER_SCRIPT, *arguments]
    language_options = ["--from", language] if language else []
    return [*SURTITLE_COMMAND, "caption", audio_path, *language_options]


def get_children_cpu_time_s():
    times = os.times()
    return times.children_user + times.children_system


def measure_command(command, environment, reference):
    """Run `command`, and return its durations and the error rate of its output."""
    initial_cpu_time_s = get_children_cpu_time_s()
    started_at_s = time.monotonic()
    output = subprocess.check_output(command, text=True, env=environment)
    elapsed_s = time.monotonic() - started_at_s
    hypothesis = normalize_script(output, reference.language)
    return {
        "elapsed_s": round(elapsed_s, 1),
        "cpu_s": round(get_children_cpu_time_s() - initial_cpu_time_s, 1),
        "error_pct": compute_error_rate_pct([(hypothesis, reference)]),
    }


@click.command(help=__doc__)
@stream_directory_argument
@click.argument("systems", nargs=-1, type=click.Choice(SYSTEMS))
@click.option("--language", default="en", show_default=True)
@detect_language_option
@click.option("--seconds", "max_duration_s", default=math.inf, help="Limit the audio's duration.")
@pinned_model_option
def main(stream_directory, systems, language, detects_language, max_duration_s, model_name):
    # Truncation needs word timestamps.
    load_streams = read_streams if math.isinf(max_duration_s) else read_timed_streams
    streams = load_streams(stream_directory, language)
    stream = concatenate_streams(streams, max_duration_s=max_duration_s)
    stated_language = "" if detects_language else language
    condition = f"{language}:detect" if detects_language else language
    with create_scratch_directory() as directory:
        audio_path = write_audio(directory / "audio.wav", decode_s16le(stream.pcm))
        for system in systems or SYSTEMS:
            command = build_command(system, audio_path, stated_language, model_name)
            pinned_model_name = model_name if system == PINNED_SYSTEM else None
            environment = build_environment(asr_model=pinned_model_name)
            metrics = measure_command(command, environment, stream.reference)
            metrics["audio_s"] = round(stream.duration_s)
            record_result(f"offline_transcription:{condition}:{system}", metrics)


if __name__ == "__main__":
    main()

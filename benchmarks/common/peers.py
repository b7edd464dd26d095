"""The systems that Surtitle is compared with: faster-whisper and WhisperLiveKit."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

from benchmarks.common.references import Reference, ReferenceWord, transfer_word_times
from benchmarks.common.results import TARGET_DIRECTORY
from benchmarks.common.servers import create_scratch_directory
from benchmarks.common.streams import Stream, read_streams
from infra.kafka import find_free_port
from surtitle.audio.pcm import SAMPLE_RATE, FloatArray, decode_s16le
from surtitle.text.scripts import normalize_script
from tests.support.processes import ServerProcess
from tests.support.speech import write_audio

WHISPER_MODEL_NAME = "openai/whisper-base"
BEAM_SIZE = 5

# This release declares `Requires-Python: <3.14`, but it starts and transcribes on 3.14, the
# version that Surtitle runs on. uv ignores that upper bound, whereas pip would refuse to install.
WHISPERLIVEKIT_REQUIREMENT = "whisperlivekit==0.2.26"
WHISPERLIVEKIT_PYTHON_VERSION = "3.14"
WHISPERLIVEKIT_ENVIRONMENT_DIRECTORY = TARGET_DIRECTORY / "peer"
WHISPERLIVEKIT_PYTHON_PATH = WHISPERLIVEKIT_ENVIRONMENT_DIRECTORY / "bin" / "python"
WHISPERLIVEKIT_EXECUTABLE_PATH = WHISPERLIVEKIT_ENVIRONMENT_DIRECTORY / "bin" / "wlk"
CHECKPOINT_FILE_PATTERNS = ["*.json", "*.txt", "model.safetensors"]
WARMUP_DURATION_S = 2
WARMUP_NOISE_AMPLITUDE = 0.01


def convert_to_ctranslate2(model_name: str) -> Path:
    """Return the directory of an int8 CTranslate2 copy of `model_name`, converting it once."""
    from ctranslate2.converters import TransformersConverter

    output_directory = TARGET_DIRECTORY / f"ct2-{Path(model_name).name}"
    if not output_directory.exists():
        copied_files = ["tokenizer.json", "preprocessor_config.json"]
        converter = TransformersConverter(model_name, copy_files=copied_files)
        converter.convert(str(output_directory), quantization="int8")
    return output_directory


@cache
def load_faster_whisper():
    from faster_whisper import WhisperModel

    model_directory = convert_to_ctranslate2(WHISPER_MODEL_NAME)
    return WhisperModel(str(model_directory), "cpu", compute_type="int8", cpu_threads=1)


def transcribe_with_faster_whisper(audio: FloatArray, language: str | None) -> str:
    """Transcribe the whole of `audio` with beam search. If `language` is None, detect it."""
    segments, info = load_faster_whisper().transcribe(audio, language, beam_size=BEAM_SIZE)
    return normalize_script("".join(segment.text for segment in segments), info.language)


def estimate_reference_words(audio: FloatArray, reference: Reference) -> list[ReferenceWord]:
    """Return the scoring units of `reference.text`, with faster-whisper's timestamps."""
    language = reference.language
    segments, _ = load_faster_whisper().transcribe(audio, language, word_timestamps=True)
    words = []
    for segment in segments:
        for word in segment.words:
            words.append(ReferenceWord(normalize_script(word.word, language), word.start, word.end))
    return transfer_word_times(reference.text, words)


def read_timed_streams(stream_directory: Path, language: str) -> list[Stream]:
    """Return the streams in `language`, with estimated word timestamps for those without any."""
    streams = read_streams(stream_directory, language)
    for stream in streams:
        if not stream.reference.words:
            audio = decode_s16le(stream.pcm)
            stream.reference.words = estimate_reference_words(audio, stream.reference)
    return streams


@contextmanager
def run_whisperlivekit(model_name: str, language: str | None) -> Iterator[ServerProcess]:
    """Yield a ready WhisperLiveKit server with SimulStreaming, its lower-latency policy.

    If `language` is None, the server detects it.
    """
    _install_whisperlivekit()
    _, _, model_size = model_name.rpartition("whisper-")
    port = find_free_port()
    warmup_sample_count = WARMUP_DURATION_S * SAMPLE_RATE
    warmup_audio = np.random.default_rng(0).normal(0, WARMUP_NOISE_AMPLITUDE, warmup_sample_count)
    with create_scratch_directory() as directory:
        options = {
            "host": "127.0.0.1",
            "port": port,
            "language": language or "auto",
            "model": model_size,
            "backend": "faster-whisper",
            "backend-policy": "simulstreaming",
            "warmup-file": write_audio(directory / "warmup.wav", warmup_audio),
            "encoder-model-path": convert_to_ctranslate2(model_name),
            "decoder-model-path": snapshot_download(
                model_name, allow_patterns=CHECKPOINT_FILE_PATTERNS
            ),
            "custom-alignment-heads": _read_alignment_heads(model_size),
        }
        command = [WHISPERLIVEKIT_EXECUTABLE_PATH, "serve", "--pcm-input"]
        command += [f"--{name}={value}" for name, value in options.items()]
        with ServerProcess(command, port, directory / "peer.log", ready_path="/") as server:
            yield server.wait_until_ready()


def _install_whisperlivekit() -> None:
    """Install WhisperLiveKit into a separate virtual environment, unless it is installed."""
    if WHISPERLIVEKIT_EXECUTABLE_PATH.exists():
        return
    _run_uv(
        "venv",
        "--clear",
        f"--python={WHISPERLIVEKIT_PYTHON_VERSION}",
        WHISPERLIVEKIT_ENVIRONMENT_DIRECTORY,
    )
    _run_uv(
        "pip",
        "install",
        f"--python={WHISPERLIVEKIT_PYTHON_PATH}",
        WHISPERLIVEKIT_REQUIREMENT,
        "safetensors",
    )


def _run_uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", *arguments], check=True)


def _read_alignment_heads(model_size: str) -> str:
    """Return the encoded alignment heads that WhisperLiveKit bundles for `model_size`."""
    script = (
        "from whisperlivekit.whisper import _ALIGNMENT_HEADS\n"
        f"print(_ALIGNMENT_HEADS[{model_size!r}].decode())"
    )
    output = subprocess.check_output([WHISPERLIVEKIT_PYTHON_PATH, "-c", script], text=True)
    return output.split()[-1]

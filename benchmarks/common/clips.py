"""Short recordings that a manifest lists.

A manifest has one JSON line for each clip. `audio` is a path relative to the manifest, and `set`
names the corpus. Each benchmark needs only some of the other fields of `Clip`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np

from benchmarks.common.json_lines import read_json_lines
from benchmarks.common.references import ReferenceWord
from benchmarks.common.streams import read_pcm
from surtitle.audio.pcm import SAMPLE_RATE, FloatArray, decode_s16le
from tests.support.speech import make_silence

UNKNOWN_SPEAKER = "unknown"
# Word timestamps and speaker labels are ambiguous in clips with more overlapping speech.
MAX_OVERLAP_RATIO = 0.1
PAUSE_DURATION_S = 0.6
PEAK_AMPLITUDE = 0.5
# A sample is silent if its amplitude is at most this fraction of the peak.
SILENCE_THRESHOLD_RATIO = 0.05
TRIM_MARGIN_SAMPLES = 800


@dataclass
class Clip:
    """A manifest entry with its decoded audio."""

    audio_path: Path
    audio: FloatArray
    corpus: str
    language: str | None
    text: str | None
    speaker: str
    duration_s: float
    overlap_ratio: float
    """The fraction of the speech time with more than one speaker."""
    words: list[ReferenceWord]
    """Ordered by start time."""
    sentence_ranges: list[slice]
    """The sample range of each of the entry's `segments`."""


def read_clips(manifest_path: Path, *corpora: str) -> list[Clip]:
    """Return the clips of `corpora` in manifest order, or all clips if no corpus is given."""
    return [
        _load_clip(manifest_path.parent, entry)
        for entry in read_json_lines(manifest_path)
        if not corpora or entry["set"] in corpora
    ]


def read_low_overlap_clips(manifest_path: Path, corpus: str) -> list[Clip]:
    """Return the clips of `corpus` in which speakers rarely overlap."""
    clips = read_clips(manifest_path, corpus)
    return [clip for clip in clips if clip.overlap_ratio <= MAX_OVERLAP_RATIO]


def concatenate_with_pauses(
    audio_parts: Iterable[FloatArray],
    pause_duration_s: float = PAUSE_DURATION_S,
    peak_amplitude: float = PEAK_AMPLITUDE,
) -> FloatArray:
    """Peak-normalize each of `audio_parts`, and concatenate them with a pause after each."""
    blocks = []
    for audio in audio_parts:
        blocks.append(audio * peak_amplitude / abs(audio).max())
        blocks.append(make_silence(pause_duration_s))
    return np.concatenate(blocks)


def trim_silence(audio: FloatArray) -> FloatArray:
    """Remove the leading and the trailing silence of `audio`."""
    amplitudes = abs(audio)
    silence_threshold = SILENCE_THRESHOLD_RATIO * amplitudes.max()
    speech_indices = np.flatnonzero(amplitudes > silence_threshold)
    start_index = max(0, speech_indices[0] - TRIM_MARGIN_SAMPLES)
    end_index = speech_indices[-1] + TRIM_MARGIN_SAMPLES
    return audio[start_index:end_index]


def _compute_sample_range(segment: dict) -> slice:
    start_index = round(segment["start_s"] * SAMPLE_RATE)
    end_index = round(segment["end_s"] * SAMPLE_RATE)
    return slice(start_index, end_index)


def _load_clip(base_directory: Path, entry: dict) -> Clip:
    audio_path = base_directory / entry["audio"]
    audio = decode_s16le(read_pcm(audio_path))
    words = map(ReferenceWord.from_json, entry.get("words", []))
    sentence_ranges = [_compute_sample_range(segment) for segment in entry.get("segments", [])]
    return Clip(
        audio_path=audio_path,
        audio=audio,
        corpus=entry["set"],
        language=entry.get("language"),
        text=entry.get("text"),
        speaker=entry.get("speaker", UNKNOWN_SPEAKER),
        duration_s=entry.get("duration_s", len(audio) / SAMPLE_RATE),
        overlap_ratio=entry.get("overlap", 0),
        words=sorted(words, key=attrgetter("start_s")),
        sentence_ranges=sentence_ranges,
    )

"""Continuous recordings with reference transcripts.

A stream directory holds `NAME.flac` and `NAME.json`, which has `language`, `text` and optionally
`words: [{text, start_s, end_s}]`.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.references import Reference, ReferenceWord
from surtitle.audio.decoding import open_recording
from surtitle.audio.pcm import BYTES_PER_MS

# A stream is truncated at the longest pause within this interval before the limit.
TRUNCATION_WINDOW_S = 5


@dataclass
class Stream:
    """16 kHz mono s16le audio and its transcript."""

    pcm: bytes
    reference: Reference

    @property
    def duration_s(self) -> float:
        return len(self.pcm) / BYTES_PER_MS / 1000


class _Pause(NamedTuple):
    """The interval between two words. Pauses are ordered by duration."""

    duration_s: float
    start_s: float


def read_pcm(path: Path) -> bytes:
    """Decode the audio file at `path` to 16 kHz mono s16le."""
    with open_recording(path) as decoder:
        return b"".join(decoder)


def compute_byte_offset(time_s: float) -> int:
    """Return the PCM offset of the millisecond nearest to `time_s`."""
    return round(time_s * 1000) * BYTES_PER_MS


def read_streams(stream_directory: Path, language: str = "en") -> list[Stream]:
    """Return the streams in `language`, ordered by file name. Exit if there is none."""
    streams = []
    for audio_path in sorted(stream_directory.glob("*.flac")):
        metadata = json.loads(audio_path.with_suffix(".json").read_text("utf-8"))
        if metadata["language"] != language:
            continue
        words = [ReferenceWord.from_json(fields) for fields in metadata.get("words", [])]
        reference = Reference(language, metadata["text"], words)
        streams.append(Stream(read_pcm(audio_path), reference))
    if not streams:
        raise SystemExit(f"{stream_directory} contains no stream with language {language!r}")
    return streams


def concatenate_streams(
    streams: Sequence[Stream], first_index: int = 0, max_duration_s: float = math.inf
) -> Stream:
    """Concatenate `streams`, rotated to start at `first_index`, up to `max_duration_s`."""
    combined = Stream(b"", Reference(streams[0].reference.language, ""))
    for index in range(first_index, first_index + len(streams)):
        stream = streams[index % len(streams)]
        offset_s = combined.duration_s
        combined.pcm += stream.pcm
        combined.reference.text += " " + stream.reference.text
        combined.reference.words += [
            word._replace(start_s=word.start_s + offset_s, end_s=word.end_s + offset_s)
            for word in stream.reference.words
        ]
        if combined.duration_s >= max_duration_s:
            break
    if combined.duration_s > max_duration_s:
        return _truncate_at_pause(combined, max_duration_s)
    return combined


def _truncate_at_pause(stream: Stream, max_duration_s: float) -> Stream:
    """Truncate `stream` in the middle of a pause, so that no word is split."""
    words = [word for word in stream.reference.words if word.start_s < max_duration_s]
    pauses = [
        _Pause(duration_s=next_word.start_s - word.end_s, start_s=word.end_s)
        for word, next_word in pairwise(words)
        if next_word.start_s > max_duration_s - TRUNCATION_WINDOW_S
    ]
    longest_pause = max(pauses, default=_Pause(duration_s=0, start_s=max_duration_s))
    remaining_words = [word for word in words if word.start_s < longest_pause.start_s]
    pause_midpoint_s = longest_pause.start_s + longest_pause.duration_s / 2
    end_offset = compute_byte_offset(pause_midpoint_s)
    reference = Reference.from_words(stream.reference.language, remaining_words)
    return Stream(stream.pcm[:end_offset], reference)

"""Compares the error rates of transcribers on groups of recordings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from benchmarks.common.clips import Clip, concatenate_with_pauses
from benchmarks.common.references import (
    Reference,
    compute_error_rate_pct,
    compute_shares_pct,
    split_timed_units,
)
from benchmarks.common.results import record_result
from benchmarks.common.transcribers import RecognizedWord, Transcriber, join_words
from surtitle.audio.pcm import SAMPLE_RATE, FloatArray

PEAK_AMPLITUDE = 0.7
# The ISO 639 code for audio without linguistic content.
NON_SPEECH_LANGUAGE = "zxx"
SEPARATELY_REPORTED_LANGUAGES = ("en", "zh")


class Recording(NamedTuple):
    """Audio with its reference transcript, and the conditions whose results include it."""

    audio: FloatArray
    reference: Reference
    conditions: Sequence[str]


class _Transcription(NamedTuple):
    """A recording, and the words that one transcriber returned for it."""

    recording: Recording
    words: list[RecognizedWord]


def build_corpus_recordings(
    clips: Iterable[Clip], max_duration_s: float = math.inf
) -> list[Recording]:
    """Return a recording for each language of each corpus, and one for each non-speech clip.

    A corpus's clips are concatenated in order, until their duration reaches `max_duration_s`.
    Non-speech clips keep their own level.
    """
    recordings = []
    clips_by_language_and_corpus = defaultdict(list)
    for clip in clips:
        if clip.language == NON_SPEECH_LANGUAGE:
            recordings.append(Recording(clip.audio, Reference(clip.language, ""), [clip.corpus]))
        elif clip.text:
            corpus_clips = clips_by_language_and_corpus[clip.language, clip.corpus]
            if sum(corpus_clip.duration_s for corpus_clip in corpus_clips) < max_duration_s:
                corpus_clips.append(clip)
    for (language, corpus), corpus_clips in clips_by_language_and_corpus.items():
        audio_parts = [clip.audio for clip in corpus_clips]
        audio = concatenate_with_pauses(audio_parts, peak_amplitude=PEAK_AMPLITUDE)
        reference = Reference(language, " ".join(clip.text for clip in corpus_clips))
        group = language if language in SEPARATELY_REPORTED_LANGUAGES else "other languages"
        recordings.append(Recording(audio, reference, [f"{corpus}:{language}", f"all {group}"]))
    return recordings


def compare_transcribers(
    result_prefix: str,
    transcribers: Iterable[Transcriber],
    recordings: Sequence[Recording],
    *,
    detects_language: bool = False,
    process_count: int = 1,
) -> None:
    """Record a result for each condition of `recordings` and each of `transcribers`."""
    audios = [recording.audio for recording in recordings]
    language_lists = [
        [] if detects_language or not reference.text else [reference.language]
        for _, reference, _ in recordings
    ]
    with ProcessPoolExecutor(process_count) as executor:
        # All jobs are submitted before the first result is read, so that no process is idle.
        results_by_system = {
            transcriber.system: executor.map(transcriber.transcribe, audios, language_lists)
            for transcriber in transcribers
        }
        for system, word_lists in results_by_system.items():
            transcriptions = map(_Transcription, recordings, word_lists, strict=True)
            for condition, group in _group_by_condition(transcriptions).items():
                record_result(f"{result_prefix}:{condition}:{system}", _score_transcriptions(group))


def _group_by_condition(
    transcriptions: Iterable[_Transcription],
) -> Mapping[str, list[_Transcription]]:
    transcriptions_by_condition = defaultdict(list)
    for transcription in transcriptions:
        for condition in transcription.recording.conditions:
            transcriptions_by_condition[condition].append(transcription)
    return dict(sorted(transcriptions_by_condition.items()))


def _score_transcriptions(transcriptions: Sequence[_Transcription]) -> dict[str, Any]:
    """Return the error rate, or the recognized words if the recordings have no speech."""
    units = [unit for _, words in transcriptions for unit in split_timed_units(words)]
    sample_count = sum(len(recording.audio) for recording, _ in transcriptions)
    metrics: dict[str, Any] = {"audio_s": round(sample_count / SAMPLE_RATE)}
    if not any(recording.reference.text for recording, _ in transcriptions):
        return metrics | {"word_count": len(units), "words": [unit.text for unit in units]}
    transcripts = [(join_words(words), recording.reference) for recording, words in transcriptions]
    return metrics | {
        "error_pct": compute_error_rate_pct(transcripts),
        "word_pct_by_model": compute_shares_pct(Counter(unit.model_name for unit in units)),
    }

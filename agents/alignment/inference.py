"""Analyzes the audio of one final utterance, on an inference thread."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from surtitle.audio.pcm import SAMPLES_PER_MS, FloatArray, decode_s16le
from surtitle.audio.prosody import HOP_MS, compute_levels_db, estimate_pitches_hz
from surtitle.models.aligners.base import AlignedWord, Aligner
from surtitle.models.recognition.base import Recognizer
from surtitle.models.speaker.base import SpeakerEmbedder
from surtitle.schemas.events import Prosody, Utterance, Word

MIN_AUDIO_SAMPLES = 100 * SAMPLES_PER_MS
FILLED_PAUSE_CONFIDENCE = 0.5
MIN_VOICED_FRAME_COUNT = 20
# The lower end of the pitch range, the median, and the upper end.
PITCH_PERCENTILES = (10, 50, 90)
SEMITONES_PER_OCTAVE = 12
PROSODY_DECIMALS = 1


@dataclass(frozen=True)
class AlignmentModels:
    """The models of the alignment stage, which are reused after a rebalance."""

    recognizer: Recognizer
    aligner: Aligner | None
    """A dedicated forced aligner, or None to use the recognizer's alignment."""
    embedder: SpeakerEmbedder


class AlignmentResult(NamedTuple):
    """The result of analyzing one utterance."""

    words: list[Word]
    """The utterance's words, with refined timestamps."""
    verbatim_words: list[Word]
    """`words`, with the transcribed and the detected filled pauses inserted."""
    prosody: Prosody | None = None
    embedding: FloatArray | None = None

    @classmethod
    def from_unaligned(cls, utterance: Utterance) -> Self:
        """Return the result that keeps the ASR stage's timestamps."""
        verbatim_words = [entry.word for entry in _merge_filled_pauses(utterance)]
        return cls(words=utterance.words, verbatim_words=verbatim_words)


class _TranscriptEntry(NamedTuple):
    """A word or a filled pause that the ASR stage transcribed."""

    word: Word
    is_filled_pause: bool


def analyze_utterance(
    models: AlignmentModels, utterance: Utterance, *, align_words: bool, embed_speaker: bool
) -> AlignmentResult:
    """Compute timestamps and prosody if `align_words`, and an embedding if `embed_speaker`."""
    audio = decode_s16le(utterance.data)
    result = AlignmentResult.from_unaligned(utterance)
    if len(audio) < MIN_AUDIO_SAMPLES:
        return result
    if align_words and _can_align(models.recognizer, utterance.language):
        transcript = _merge_filled_pauses(utterance)
        texts = [entry.word.text for entry in transcript]
        aligned_words = _align_words(models, audio, texts, utterance.language)
        result = _build_result(transcript, aligned_words, utterance.utterance)
        result = result._replace(prosody=_compute_prosody(audio))
    if embed_speaker and result.words:
        speech = _crop_to_words(audio, utterance.utterance, result.words)
        result = result._replace(embedding=models.embedder.embed(speech))
    return result


def _can_align(recognizer: Recognizer, language: str) -> bool:
    return recognizer.capabilities.aligns_words and recognizer.supports_language(language)


def _merge_filled_pauses(utterance: Utterance) -> list[_TranscriptEntry]:
    """Return the words in their original order, with each filled pause inserted by its time."""
    pauses = [_TranscriptEntry(word, is_filled_pause=True) for word in utterance.filled_pauses]
    words = [_TranscriptEntry(word, is_filled_pause=False) for word in utterance.words]
    return list(
        heapq.merge(pauses, words, key=lambda entry: (entry.word.start_ms, entry.word.end_ms))
    )


def _align_words(
    models: AlignmentModels, audio: FloatArray, texts: Sequence[str], language: str
) -> list[AlignedWord]:
    """Align `texts` and the filled pauses that the recognizer detects.

    It detects none next to a filled pause in `texts`, so none is doubled.
    """
    aligned_words = models.recognizer.align_words(audio, texts, language)
    if models.aligner is None or not aligned_words:
        return aligned_words
    verbatim_texts = [aligned_word.text for aligned_word in aligned_words]
    spans = models.aligner.align(audio, verbatim_texts, language)
    if not spans:
        return aligned_words
    return [
        aligned_word._replace(span=span)
        for aligned_word, span in zip(aligned_words, spans, strict=True)
    ]


def _build_result(
    transcript: Sequence[_TranscriptEntry],
    aligned_words: Sequence[AlignedWord],
    audio_start_ms: int,
) -> AlignmentResult:
    """Convert `aligned_words` to the track's clock.

    Without a span, an entry of `transcript` keeps its ASR timestamps, and a detected filled pause
    is dropped.
    """
    words: list[Word] = []
    verbatim_words: list[Word] = []
    for aligned_word in aligned_words:
        if aligned_word.word_index is not None:
            word, is_filled_pause = transcript[aligned_word.word_index]
            if aligned_word.span is not None:
                word = _build_word(aligned_word, audio_start_ms, word.confidence)
            if not is_filled_pause:
                words.append(word)
            verbatim_words.append(word)
        elif aligned_word.span is not None:
            filled_pause = _build_word(aligned_word, audio_start_ms, FILLED_PAUSE_CONFIDENCE)
            verbatim_words.append(filled_pause)
    return AlignmentResult(words, verbatim_words)


def _build_word(aligned_word: AlignedWord, audio_start_ms: int, confidence: float) -> Word:
    assert aligned_word.span is not None
    start_ms = audio_start_ms + aligned_word.span.start_ms
    end_ms = audio_start_ms + aligned_word.span.end_ms
    return Word(aligned_word.text, start_ms, end_ms, confidence)


def _crop_to_words(audio: FloatArray, audio_start_ms: int, words: Sequence[Word]) -> FloatArray:
    """Return the audio from the first to the last word, or all of it if that is too short."""
    start_index = max(0, words[0].start_ms - audio_start_ms) * SAMPLES_PER_MS
    end_index = max(0, words[-1].end_ms - audio_start_ms) * SAMPLES_PER_MS
    speech = audio[start_index:end_index]
    return speech if len(speech) > MIN_AUDIO_SAMPLES else audio


def _compute_prosody(audio: FloatArray) -> Prosody | None:
    """Return the pitch and energy of the voiced frames, or None if there are too few."""
    frame_count = len(audio) // SAMPLES_PER_MS // HOP_MS
    pitches_hz = estimate_pitches_hz(audio)
    voiced_indices = np.flatnonzero(pitches_hz[:frame_count])
    if len(voiced_indices) < MIN_VOICED_FRAME_COUNT:
        return None
    low_hz, median_hz, high_hz = np.percentile(pitches_hz[voiced_indices], PITCH_PERCENTILES)
    range_semitones = SEMITONES_PER_OCTAVE * np.log2(high_hz / low_hz)
    energy_db = np.median(compute_levels_db(audio)[voiced_indices])
    return Prosody(
        pitch_hz=round(float(median_hz), PROSODY_DECIMALS),
        pitch_range=round(float(range_semitones), PROSODY_DECIMALS),
        energy_db=round(float(energy_db), PROSODY_DECIMALS),
    )

"""Synthetic speech whose samples encode its words, and the fake models that decode them.

A word is a tone at the Nyquist frequency, whose amplitude is the word's index in its script. Its
mean is zero and its level is above the gain control's target, so the stage does not alter it.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.recognition.base import Capabilities, Recognizer
from surtitle.models.recognition.requests import Hypothesis, TimedWord
from surtitle.models.vad import CHUNK_SAMPLES
from tests.support.events import EPOCH_MS, make_audio_frames

LANGUAGES = ("en", "de", "zh")
WORD_MS = 300
BASE_AMPLITUDE = 0.3
AMPLITUDE_STEP = 1 / 4096
VAD_AMPLITUDE_THRESHOLD = 0.1
SILENCE_INDEX = -1
WORD_CONFIDENCE = 0.95
MISHEARD_CONFIDENCE = 0.2
MISHEARD_TEXT = " misheard"
MIN_LANGUAGE_PROBABILITY = 1e-4
FIRST_IDEOGRAPH = 0x4E00


class Difficulty(Enum):
    """The condition under which a recognizer emits a word."""

    NONE = auto()
    NEEDS_NO_CONTEXT = auto()
    """Only if no word of difficulty NONE precedes it in the window."""
    NEEDS_ROBUST_MODEL = auto()
    UNINTELLIGIBLE = auto()
    RAISES = auto()


class ScriptedWord(NamedTuple):
    """A word of a script. Its times are on the track's clock."""

    text: str
    language: str
    start_ms: int
    end_ms: int
    difficulty: Difficulty


class Script:
    """The words and pauses of one track. Each `add_*` method returns the script."""

    def __init__(self):
        self.words = []
        self.end_ms = EPOCH_MS

    def add_word(self, text, language="en", duration_ms=WORD_MS, difficulty=Difficulty.NONE):
        start_ms = self.end_ms
        self.end_ms += duration_ms
        self.words.append(ScriptedWord(text, language, start_ms, self.end_ms, difficulty))
        return self

    def add_phrase(self, word_count, language="en", ending="", difficulty=Difficulty.NONE):
        """Append `word_count` unique words, the last of which has the punctuation `ending`."""
        for position in range(word_count):
            index = len(self.words)
            text = chr(FIRST_IDEOGRAPH + index) if language == "zh" else f" {language}{index}"
            if position == word_count - 1:
                text += ending
            self.add_word(text, language, difficulty=difficulty)
        return self

    def add_pause(self, duration_ms):
        self.end_ms += duration_ms
        return self

    def get_expected_words(self):
        """Return the text and the language of each intelligible word."""
        return [
            (word.text, word.language)
            for word in self.words
            if word.difficulty is not Difficulty.UNINTELLIGIBLE
        ]

    def synthesize_audio(self):
        amplitudes = np.zeros(self.end_ms - EPOCH_MS, np.float32)
        for index, word in enumerate(self.words):
            amplitude = BASE_AMPLITUDE + index * AMPLITUDE_STEP
            amplitudes[word.start_ms - EPOCH_MS : word.end_ms - EPOCH_MS] = amplitude
        audio = np.repeat(amplitudes, SAMPLES_PER_MS)
        audio[1::2] *= -1
        return audio

    def make_frames(self, frame_ms=40, **options):
        return make_audio_frames(self.synthesize_audio(), frame_ms, **options)

    def find_words(self, audio):
        """Return each word that `audio` has a part of, with the start and end of that part."""
        sample_count = len(audio) // SAMPLES_PER_MS * SAMPLES_PER_MS
        samples = audio[:sample_count].reshape(-1, SAMPLES_PER_MS)
        amplitudes = np.abs(samples[:, 0] - samples[:, 1]) / 2
        indices = np.rint((amplitudes - BASE_AMPLITUDE) / AMPLITUDE_STEP).astype(int)
        indices = np.maximum(indices, SILENCE_INDEX)
        edges_ms = np.flatnonzero(np.diff(indices, prepend=SILENCE_INDEX, append=SILENCE_INDEX))
        return [
            (self.words[indices[start_ms]], start_ms, end_ms)
            for start_ms, end_ms in zip(edges_ms[:-1].tolist(), edges_ms[1:].tolist(), strict=True)
            if indices[start_ms] != SILENCE_INDEX
        ]


def detect_speech_by_amplitude(audio):
    """Return a speech probability of 0 or 1 for each chunk of `audio`."""
    chunk_peaks = np.abs(audio).reshape(-1, CHUNK_SAMPLES).max(axis=1)
    return np.where(chunk_peaks > VAD_AMPLITUDE_THRESHOLD, 1.0, 0.0).tolist()


class ScriptedRecognizer(Recognizer):
    """Recognizes the words of `script`, and detects their language.

    It omits the words of another language, or with `mishears` emits improbable ones for them.
    """

    def __init__(self, name, script, *, languages=LANGUAGES, is_robust=False, mishears=False):
        self.name = name
        self.capabilities = Capabilities(languages=languages, max_batch_size=1)
        self.requests = []
        self._script = script
        self._is_robust = is_robust
        self._mishears = mishears

    def transcribe(self, requests):
        return [self._transcribe_request(request) for request in requests]

    def detect_language(self, requests):
        return [self._detect_request(request) for request in requests]

    def _transcribe_request(self, request):
        duration_ms = len(request.audio) // SAMPLES_PER_MS
        self.requests.append(RequestSummary(duration_ms, len(request.forced_words)))
        words = []
        has_context = False
        for word, start_ms, end_ms in self._script.find_words(request.audio):
            has_context = has_context or word.difficulty is Difficulty.NONE
            start_ms = max(start_ms, request.new_words_from_ms)
            is_truncated = 2 * (end_ms - start_ms) <= word.end_ms - word.start_ms
            if is_truncated or not self._can_recognize(word, has_context):
                continue
            if word.language == request.language:
                words.append(TimedWord(word.text, start_ms, end_ms, WORD_CONFIDENCE))
            elif self._mishears:
                words.append(TimedWord(MISHEARD_TEXT, start_ms, end_ms, MISHEARD_CONFIDENCE))
        return Hypothesis(words)

    def _can_recognize(self, word, has_context):
        match word.difficulty:
            case Difficulty.NEEDS_NO_CONTEXT:
                return not has_context
            case Difficulty.NEEDS_ROBUST_MODEL:
                return self._is_robust
            case Difficulty.RAISES:
                raise FloatingPointError
        return word.difficulty is Difficulty.NONE

    def _detect_request(self, request):
        """Return near certainty for the language that has the most audio in the clip."""
        durations_ms = dict.fromkeys(request.languages, 0)
        for word, start_ms, end_ms in self._script.find_words(request.audio):
            if word.language in durations_ms:
                durations_ms[word.language] += end_ms - start_ms
        probabilities = dict.fromkeys(request.languages, MIN_LANGUAGE_PROBABILITY)
        best_language = max(durations_ms, key=durations_ms.get)
        probabilities[best_language] = 1 - MIN_LANGUAGE_PROBABILITY * (len(probabilities) - 1)
        return probabilities


class RequestSummary(NamedTuple):
    """The size of a transcription request."""

    duration_ms: int
    forced_word_count: int

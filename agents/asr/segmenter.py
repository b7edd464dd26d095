"""Splits a track's audio into speech segments by voice activity detection (VAD).

A position is a sample index on the track's clock, at 16 kHz.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surtitle.audio.pcm import SAMPLES_PER_MS, FloatArray
from surtitle.models.vad import CHUNK_SAMPLES

# Hysteresis: speech starts at the onset probability, and continues down to the offset probability.
SPEECH_ONSET_THRESHOLD = 0.5
SPEECH_OFFSET_THRESHOLD = 0.35
# The audio before the detected onset that is included in a segment.
PRE_ROLL_MS = 320

# Automatic gain control. The peak estimate decays by `PEAK_DECAY` per chunk.
MAX_GAIN = 30.0
TARGET_PEAK = 0.25
PEAK_DECAY = 0.998
PEAK_EPSILON = 1e-9

# The weight of each chunk in the running mean, which is subtracted to remove any DC offset.
DC_SMOOTHING_FACTOR = 0.05

# Returns the speech probability of each `CHUNK_SAMPLES` samples. It keeps state between calls.
type Vad = Callable[[FloatArray], list[float]]


class SpeechChunk(NamedTuple):
    """Consecutive samples of a speech segment."""

    position: int
    audio: FloatArray
    is_voiced: bool
    ends_segment: bool

    @property
    def end_position(self) -> int:
        return self.position + len(self.audio)


class SpeechSegmenter:
    """Emits the chunks of each speech segment, with its pre-roll and its trailing silence."""

    def __init__(self, create_vad: Callable[[], Vad]) -> None:
        self._create_vad = create_vad
        self._vad = create_vad()
        self._position = 0
        """The end of the audio that the VAD has classified."""
        self._remainder: FloatArray = np.zeros(0, np.float32)
        """The unclassified samples after `_position`: less than one chunk."""
        self._pre_roll: FloatArray = np.zeros(0, np.float32)
        self._is_in_segment = False
        self._silent_sample_count = 0
        self._forced_speech_end_position = 0
        self._peak = 0.0
        self._dc_offset: float | None = None

    @property
    def pre_roll_position(self) -> int:
        """The start of the buffered audio that may still become part of a segment."""
        return self._position - len(self._pre_roll)

    @property
    def end_position(self) -> int:
        """The end of the audio that has been pushed."""
        return self._position + len(self._remainder)

    def force_speech_until(self, position: int) -> None:
        """Classify all audio before `position` as speech, regardless of the VAD."""
        self._forced_speech_end_position = position

    def push_audio(
        self, position: int, audio: FloatArray, min_silence_ms: int
    ) -> list[SpeechChunk]:
        """Classify `audio`, which starts at `position`, and return its speech chunks.

        A segment ends after `min_silence_ms` of silence, or at a discontinuity in `position`.
        """
        speech_chunks: list[SpeechChunk] = []
        if position != self.end_position:
            speech_chunks += self.end_segment()
            self._reset_stream(position)

        samples = np.concatenate([self._remainder, audio])
        usable_sample_count = len(samples) // CHUNK_SAMPLES * CHUNK_SAMPLES
        self._remainder = samples[usable_sample_count:]
        if usable_sample_count == 0:
            return speech_chunks

        raw_chunks = samples[:usable_sample_count].reshape(-1, CHUNK_SAMPLES)
        chunks = [self._apply_gain(self._remove_dc_offset(chunk)) for chunk in raw_chunks]
        probabilities = self._vad(np.concatenate(chunks))
        for chunk, probability in zip(chunks, probabilities, strict=True):
            speech_chunk = self._classify_chunk(chunk, probability, min_silence_ms)
            if speech_chunk is not None:
                speech_chunks.append(speech_chunk)
        return speech_chunks

    def end_segment(self) -> list[SpeechChunk]:
        """End the open segment and return its last chunk. Without one, the result is empty."""
        if not self._is_in_segment:
            return []
        audio = self._apply_gain(self._remainder - np.float32(self._dc_offset or 0))
        last_chunk = SpeechChunk(self._position, audio, is_voiced=False, ends_segment=True)
        self._position = last_chunk.end_position
        self._remainder = self._remainder[:0]
        self._is_in_segment = False
        return [last_chunk]

    def _reset_stream(self, position: int) -> None:
        """Discard the buffered audio and the VAD's state, and continue at `position`."""
        self._position = position
        self._remainder = self._remainder[:0]
        self._pre_roll = self._pre_roll[:0]
        self._vad = self._create_vad()

    def _remove_dc_offset(self, chunk: FloatArray) -> FloatArray:
        """Center `chunk`. An offset would hide quiet speech from the gain control and the VAD."""
        mean = float(chunk.mean())
        if self._dc_offset is None:
            self._dc_offset = mean
        self._dc_offset += (mean - self._dc_offset) * DC_SMOOTHING_FACTOR
        return chunk - np.float32(self._dc_offset)

    def _apply_gain(self, chunk: FloatArray) -> FloatArray:
        """Amplify quiet audio to the level of the models' training data. Never attenuate."""
        chunk_peak = float(np.abs(chunk).max(initial=0))
        self._peak = max(self._peak * PEAK_DECAY, chunk_peak)
        gain = min(MAX_GAIN, TARGET_PEAK / (self._peak + PEAK_EPSILON))
        return chunk * np.float32(gain) if gain > 1 else chunk

    def _classify_chunk(
        self, chunk: FloatArray, speech_probability: float, min_silence_ms: int
    ) -> SpeechChunk | None:
        """Advance by one chunk. Return None if it is outside any segment."""
        threshold = SPEECH_OFFSET_THRESHOLD if self._is_in_segment else SPEECH_ONSET_THRESHOLD
        is_forced_speech = self._position < self._forced_speech_end_position
        is_voiced = speech_probability >= threshold or is_forced_speech
        start_position = self.pre_roll_position
        audio = np.concatenate([self._pre_roll, chunk])
        self._position += CHUNK_SAMPLES
        if is_voiced:
            self._silent_sample_count = 0
        else:
            self._silent_sample_count += CHUNK_SAMPLES

        if not is_voiced and not self._is_in_segment:
            self._pre_roll = audio[-PRE_ROLL_MS * SAMPLES_PER_MS :]
            return None
        self._pre_roll = self._pre_roll[:0]
        self._is_in_segment = self._silent_sample_count < min_silence_ms * SAMPLES_PER_MS
        return SpeechChunk(start_position, audio, is_voiced, ends_segment=not self._is_in_segment)

"""Frame-level energy and pitch of 16 kHz mono audio, with a hop of 10 ms."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS, FloatArray

HOP_MS = 10
MIN_PITCH_HZ = 65
MAX_PITCH_HZ = 450
# The minimum normalized autocorrelation, at the pitch period, of a voiced frame.
VOICING_THRESHOLD = 0.6
# The penalty per octave of lag, because a signal also correlates at twice its period.
OCTAVE_COST = 0.04
# A frame is silent if the loudest frame has at least this many times its energy.
SILENCE_ENERGY_RATIO = 300

_HOP_LENGTH = HOP_MS * SAMPLES_PER_MS
_PRE_EMPHASIS = 0.9
_EPSILON = 1e-12

_DECIMATION_FACTOR = 2
_PITCH_SAMPLE_RATE = SAMPLE_RATE // _DECIMATION_FACTOR
_PITCH_HOP_LENGTH = _HOP_LENGTH // _DECIMATION_FACTOR
# 40 ms, which is more than two periods at `MIN_PITCH_HZ`.
_PITCH_FRAME_LENGTH = 320
_PITCH_FFT_SIZE = 512
# The pitch periods to search, in samples at `_PITCH_SAMPLE_RATE`. The maximum is exclusive.
_MIN_PITCH_LAG = _PITCH_SAMPLE_RATE // MAX_PITCH_HZ
_MAX_PITCH_LAG = _PITCH_SAMPLE_RATE // MIN_PITCH_HZ


def compute_levels_db(audio: FloatArray) -> FloatArray:
    """Return each frame's energy in dB. Pre-emphasis attenuates hum relative to fricatives."""
    emphasized = np.append(audio[:1], audio[1:] - _PRE_EMPHASIS * audio[:-1])
    padded = np.pad(emphasized, _HOP_LENGTH)
    frame_length = 2 * _HOP_LENGTH
    frames = sliding_window_view(padded, frame_length)[::_HOP_LENGTH]
    windowed_frames = frames * np.hanning(frame_length)
    powers = (windowed_frames**2).mean(axis=1)
    levels_db = 10 * np.log10(powers + _EPSILON)
    return np.asarray(levels_db, np.float32)


def estimate_pitches_hz(audio: FloatArray) -> FloatArray:
    """Return each frame's pitch, by Boersma's normalized autocorrelation, or 0 if unvoiced."""
    padded = np.pad(_decimate_audio(audio), _PITCH_FRAME_LENGTH // 2)
    frames = sliding_window_view(padded, _PITCH_FRAME_LENGTH)[::_PITCH_HOP_LENGTH]
    window = np.hanning(_PITCH_FRAME_LENGTH).astype(np.float32)
    lags = np.arange(_MIN_PITCH_LAG, _MAX_PITCH_LAG)

    centered_frames = frames - frames.mean(axis=1, keepdims=True)
    frame_correlations = _compute_autocorrelation(centered_frames * window)
    window_correlation = _compute_autocorrelation(window)
    energies = frame_correlations[:, 0]
    normalized_correlations = frame_correlations[:, lags] / (energies[:, np.newaxis] + _EPSILON)
    normalized_window_correlation = window_correlation[lags] / window_correlation[0]
    # Shape: (frame_count, lag_count).
    strengths = normalized_correlations / normalized_window_correlation

    lag_scores = strengths - OCTAVE_COST * np.log2(lags)
    best_lag_indices = lag_scores.argmax(axis=1)
    pitches_hz = _PITCH_SAMPLE_RATE / lags[best_lag_indices]
    is_periodic = strengths.max(axis=1) > VOICING_THRESHOLD
    is_audible = energies > energies.max() / SILENCE_ENERGY_RATIO
    return np.asarray(np.where(is_periodic & is_audible, pitches_hz, 0), np.float32)


def _decimate_audio(audio: FloatArray) -> FloatArray:
    """Downsample `audio` to `_PITCH_SAMPLE_RATE` by averaging adjacent samples."""
    usable_length = len(audio) // _DECIMATION_FACTOR * _DECIMATION_FACTOR
    sample_groups = audio[:usable_length].reshape(-1, _DECIMATION_FACTOR)
    return np.asarray(sample_groups.mean(axis=1))


def _compute_autocorrelation(frames: FloatArray) -> FloatArray:
    """Return the autocorrelation along the last axis, as the inverse FFT of the power spectrum."""
    power_spectrum = np.abs(np.fft.rfft(frames, _PITCH_FFT_SIZE)) ** 2
    return np.asarray(np.fft.irfft(power_spectrum), np.float32)

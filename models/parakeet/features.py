"""Parakeet's log-mel features, computed incrementally and normalized by running statistics."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surtitle.models.arrays import FloatArray

# "Frame" means an encoder frame, which covers eight mel frames.
FRAME_MS = 80
FRAME_SAMPLES = 1280
MEL_FRAMES_PER_FRAME = 8

HOP_SAMPLES = 160
WINDOW_SAMPLES = 400
FFT_SIZE = 512
HANN_WINDOW = np.hanning(WINDOW_SAMPLES).astype(np.float32)
PREEMPHASIS = 0.97
MEL_POWER_OFFSET = 2**-24
# Training audio has no digital silence, so the power of white noise at this amplitude is added.
DITHER_AMPLITUDE = 1e-4
DEVIATION_EPSILON = 1e-5

# The time constant of the running mean and variance, in mel frames.
STATISTICS_MEL_FRAMES = 1000


def _compute_dither_power() -> FloatArray:
    """Return the expected power of the dither in each FFT bin, after the pre-emphasis."""
    frequencies = np.linspace(0, np.pi, FFT_SIZE // 2 + 1, dtype=np.float32)
    preemphasis_gains = 1 + PREEMPHASIS**2 - 2 * PREEMPHASIS * np.cos(frequencies)
    window_power = np.square(HANN_WINDOW).sum()
    return np.asarray(DITHER_AMPLITUDE**2 * window_power * preemphasis_gains, np.float32)


class FeatureStream:
    """The log-mel frames of one stream of audio."""

    def __init__(self, mel_filters: FloatArray) -> None:
        """`mel_filters` is `[FFT bins, mel bins]`."""
        mel_bin_count = mel_filters.shape[1]
        self._mel_filters = mel_filters
        self._power_offsets = MEL_POWER_OFFSET + _compute_dither_power() @ mel_filters
        # The windows are centered, and the pre-emphasis reads one more sample.
        self._samples = np.zeros(WINDOW_SAMPLES // 2 + 1, np.float32)
        self._log_mel = np.zeros((0, mel_bin_count), np.float32)
        self._dropped_mel_count = 0
        self._weight = 0.0
        self._sums = np.zeros(mel_bin_count)
        self._square_sums = np.zeros(mel_bin_count)

    @property
    def frame_count(self) -> int:
        """The number of complete encoder frames since the start of the stream."""
        return (self._dropped_mel_count + len(self._log_mel)) // MEL_FRAMES_PER_FRAME

    def push_audio(self, audio: FloatArray) -> None:
        """Append the mel frames that `audio` completes, and update the statistics."""
        samples = np.concatenate([self._samples, audio])
        if len(samples) <= WINDOW_SAMPLES:
            self._samples = samples
            return
        emphasized = samples[1:] - np.float32(PREEMPHASIS) * samples[:-1]
        windows = sliding_window_view(emphasized, WINDOW_SAMPLES)[::HOP_SAMPLES]
        self._samples = samples[len(windows) * HOP_SAMPLES :].copy()
        # NumPy's FFT is faster, and allocates less, if it need not pad rows or cast them to fp64.
        padded_windows = np.zeros((len(windows), FFT_SIZE), np.float64)
        padded_windows[:, :WINDOW_SAMPLES] = windows * HANN_WINDOW
        spectrum = np.fft.rfft(padded_windows).astype(np.complex64)
        mel_power = (spectrum.real**2 + spectrum.imag**2) @ self._mel_filters
        log_mel = np.log(mel_power + self._power_offsets)
        self._log_mel = np.concatenate([self._log_mel, log_mel])

        decay = np.exp(-len(log_mel) / STATISTICS_MEL_FRAMES)
        self._weight = self._weight * decay + len(log_mel)
        self._sums = self._sums * decay + log_mel.sum(axis=0, dtype=np.float64)
        square_sums = np.square(log_mel, dtype=np.float64).sum(axis=0)
        self._square_sums = self._square_sums * decay + square_sums

    def get_features(self, start_frame: int) -> FloatArray:
        """Return the normalized features of the frames from `start_frame` on.

        They begin with one more frame, if there is one, which the subsampling reads. Earlier
        frames are freed, so `start_frame` must not decrease between calls.
        """
        start_mel_frame = max(0, start_frame - 1) * MEL_FRAMES_PER_FRAME
        mel_frame_count = self.frame_count * MEL_FRAMES_PER_FRAME - start_mel_frame
        self._log_mel = self._log_mel[start_mel_frame - self._dropped_mel_count :]
        self._dropped_mel_count = start_mel_frame
        means = self._sums / self._weight
        variances = np.maximum(self._square_sums / self._weight - means**2, 0)
        deviations = np.sqrt(variances) + DEVIATION_EPSILON
        features = self._log_mel[:mel_frame_count] - means
        features /= deviations
        return features.astype(np.float32)

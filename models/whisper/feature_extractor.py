"""Whisper's log-mel spectrogram, and a sparse approximation of its padding to 30 s."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.runtime.base import MASK_VALUE

# "Frame" means an encoder frame, which covers two mel frames.
FRAME_SAMPLES = 320
FRAME_MS = 20
# The 30 s input length that Whisper was trained on.
MAX_FRAMES = 1500

MEL_FRAMES_PER_FRAME = 2
HOP_SAMPLES = 160
FFT_SIZE = 400
HANN_WINDOW = np.hanning(FFT_SIZE + 1)[:-1].astype(np.float32)
MIN_MEL_POWER = 1e-10
# Whisper clips log10 powers this far below the peak, then computes (power + offset) / scale.
DYNAMIC_RANGE = 8
NORMALIZATION_OFFSET = 4
NORMALIZATION_SCALE = 4

# The unpadded convolutions compute frame `i` from mel frames `2i` to `2i + 4`. The first two mel
# frames therefore precede the audio, and the last frame requires three more than its own two.
LEADING_MEL_FRAMES = 2
EXTRA_MEL_FRAMES = 3
# The frames computed after the audio. The last is pure silence, and serves all later positions.
TRAILING_FRAMES = 4

# The contiguous padding frames after the audio.
DENSE_PADDING_FRAMES = 20
# The default distance between the sparse padding frames.
PADDING_STRIDE = 12


class LogMelSpectrogram(NamedTuple):
    """Normalized log-mel features."""

    features: FloatArray
    """The shape is `[mel frames, mel bins]`."""
    peak_log_power: float
    """The highest log10 power in the clip so far."""


class FrameLayout(NamedTuple):
    """The frames to encode: each one's position, and its attention bias as a key."""

    positions: IntArray
    attention_bias: FloatArray


def compute_log_mel(
    audio: FloatArray, start_frame: int, mel_filters: FloatArray, peak_log_power: float
) -> LogMelSpectrogram:
    """Return the features for the encoder frames from `start_frame` on, followed by silence.

    `audio` is `[samples]`, and `mel_filters` is `[FFT bins, mel bins]`.

    Whisper normalizes by the peak of the whole clip, so `peak_log_power` is the value that the
    previous call returned for this clip, or negative infinity.
    """
    frame_count = len(audio) // FRAME_SAMPLES + TRAILING_FRAMES
    # One frame of margin on each side, and half an FFT window more to center the windows.
    padded_length = (frame_count + 2) * FRAME_SAMPLES + FFT_SIZE
    padded_audio = np.zeros(padded_length, np.float32)
    half_window = FFT_SIZE // 2
    audio_start = FRAME_SAMPLES + half_window
    padded_audio[audio_start : audio_start + len(audio)] = audio
    # Reflection padding at the start, as in Whisper's STFT.
    reflected_audio = padded_audio[audio_start + half_window : audio_start : -1]
    padded_audio[FRAME_SAMPLES:audio_start] = reflected_audio

    all_windows = sliding_window_view(padded_audio, FFT_SIZE)[::HOP_SAMPLES]
    start_mel_frame = MEL_FRAMES_PER_FRAME * start_frame
    end_mel_frame = MEL_FRAMES_PER_FRAME * frame_count + EXTRA_MEL_FRAMES
    windows = all_windows[start_mel_frame:end_mel_frame]
    spectrum = np.fft.rfft(windows * HANN_WINDOW)
    mel_power = (spectrum.real**2 + spectrum.imag**2) @ mel_filters
    log_power = np.log10(np.maximum(mel_power, MIN_MEL_POWER))

    leading_count = LEADING_MEL_FRAMES if start_frame == 0 else 0
    peak_log_power = max(peak_log_power, float(log_power[leading_count:].max()))
    clipped_log_power = np.maximum(log_power, peak_log_power - DYNAMIC_RANGE)
    features = (clipped_log_power + NORMALIZATION_OFFSET) / NORMALIZATION_SCALE
    features[:leading_count] = 0
    return LogMelSpectrogram(features.astype(np.float32), peak_log_power)


def count_sparse_frames(padding_stride: int) -> int:
    """Return the number of sparse padding frames, which precede the audio in a `FrameLayout`."""
    return MAX_FRAMES // padding_stride


def build_frame_layout(audio_frame_count: int, padding_stride: int) -> FrameLayout:
    """Return the layout of the sparse padding, then the audio, then the dense padding.

    The sparse frames are silence, `padding_stride` apart over the whole 30 s. Each represents `n`
    padding frames and has a bias of `log(n)`, so it receives their total attention. Their positions
    are constant, so they can be cached; those that overlap the dense frames are masked.
    """
    dense_count = audio_frame_count + DENSE_PADDING_FRAMES
    sparse_positions = np.arange(padding_stride // 2, MAX_FRAMES, padding_stride)
    is_after_dense = sparse_positions >= dense_count
    represented_count = (MAX_FRAMES - dense_count) / is_after_dense.sum()
    sparse_bias = np.where(is_after_dense, np.log(represented_count), MASK_VALUE)
    return FrameLayout(
        positions=np.concatenate([sparse_positions, np.arange(dense_count)]),
        attention_bias=np.pad(sparse_bias, (0, dense_count)).astype(np.float32),
    )

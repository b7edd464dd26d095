"""PCM sample formats. The internal format is 16 kHz mono, as s16le bytes or float32 in [-1, 1]."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float32]

SAMPLE_RATE = 16_000
SAMPLES_PER_MS = SAMPLE_RATE // 1000
SAMPLE_WIDTHS_BY_CODEC = {"s16le": 2, "f32le": 4}
BYTES_PER_MS = SAMPLES_PER_MS * SAMPLE_WIDTHS_BY_CODEC["s16le"]

_INT16_SCALE = np.float32(32768)
_INT16_MAX = 32767


def get_bytes_per_sample(codec: str, channel_count: int) -> int:
    """Return the size of one interleaved sample of all channels, for `s16le` or `f32le`."""
    return SAMPLE_WIDTHS_BY_CODEC[codec] * channel_count


def decode_to_mono(data: bytes, codec: str, channel_count: int) -> FloatArray:
    """Decode interleaved `s16le` or `f32le` PCM and average its channels."""
    samples = decode_s16le(data) if codec == "s16le" else _decode_f32le(data)
    if channel_count == 1:
        return samples
    return samples.reshape(-1, channel_count).mean(axis=1)


def decode_s16le(data: bytes) -> FloatArray:
    """Convert signed 16-bit little-endian PCM to samples in [-1, 1)."""
    return np.frombuffer(data, "<i2").astype(np.float32) / _INT16_SCALE


def encode_s16le(samples: FloatArray) -> bytes:
    """Clip `samples` to [-1, 1] and convert them to signed 16-bit little-endian PCM."""
    return np.asarray(samples.clip(-1, 1) * _INT16_MAX, "<i2").tobytes()


def _decode_f32le(data: bytes) -> FloatArray:
    """Convert 32-bit float PCM to finite samples in [-1, 1]."""
    samples: FloatArray = np.frombuffer(data, "<f4")
    return np.nan_to_num(samples).clip(-1, 1)

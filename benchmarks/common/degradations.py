"""Simulates noise, low gain and lossy codecs."""

import io

import numpy as np

from surtitle.audio.decoding import MediaDecoder
from surtitle.audio.pcm import SAMPLE_RATE, FloatArray, decode_s16le, encode_s16le
from tests.support.speech import write_audio

NOISE_SNR_DB = 10
# The noise spectrum is flat below this frequency, because 1/f diverges at 0 Hz.
PINK_NOISE_CORNER_HZ = 50
QUIET_GAIN_DB = -35
TELEPHONE_SAMPLE_RATE = 8000
OPUS_SAMPLE_RATE = 48_000
OPUS_BIT_RATE = 12_000


def add_pink_noise(audio: FloatArray, snr_db: float = NOISE_SNR_DB) -> FloatArray:
    """Add seeded pink noise whose power is `snr_db` below the mean power of `audio`."""
    white_noise = np.random.default_rng(0).normal(size=len(audio))
    frequencies_hz = np.fft.rfftfreq(len(audio), 1 / SAMPLE_RATE)
    attenuation = np.sqrt(np.maximum(frequencies_hz, PINK_NOISE_CORNER_HZ))
    pink_spectrum = np.fft.rfft(white_noise) / attenuation
    pink_noise = np.fft.irfft(pink_spectrum, len(audio))
    noise_gain = _convert_db_to_gain(-snr_db)
    scaled_noise = pink_noise * audio.std() / pink_noise.std() * noise_gain
    return (audio + scaled_noise).astype(np.float32)


def reduce_gain(audio: FloatArray) -> FloatArray:
    """Apply `QUIET_GAIN_DB`, and quantize the result to 16 bits."""
    attenuated_audio = audio * _convert_db_to_gain(QUIET_GAIN_DB)
    return decode_s16le(encode_s16le(attenuated_audio))


def transcode_mulaw(audio: FloatArray) -> FloatArray:
    return _transcode_audio(
        audio, codec="pcm_mulaw", sample_rate=TELEPHONE_SAMPLE_RATE, format_name="wav"
    )


def transcode_opus(audio: FloatArray) -> FloatArray:
    return _transcode_audio(
        audio,
        codec="libopus",
        sample_rate=OPUS_SAMPLE_RATE,
        format_name="ogg",
        bit_rate=OPUS_BIT_RATE,
    )


def _convert_db_to_gain(level_db: float) -> float:
    """Return the amplitude ratio that corresponds to `level_db`."""
    return 10 ** (level_db / 20)


def _transcode_audio(audio: FloatArray, **encoder_options) -> FloatArray:
    """Encode `audio` in memory, and decode it again."""
    encoded_file = write_audio(io.BytesIO(), audio, **encoder_options)
    encoded_file.seek(0)
    return decode_s16le(b"".join(MediaDecoder(encoded_file)))


DEGRADATIONS_BY_NAME = {
    "noisy": add_pink_noise,
    "quiet": reduce_gain,
    "8 kHz": transcode_mulaw,
    "Opus": transcode_opus,
}

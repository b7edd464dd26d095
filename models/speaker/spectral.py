"""The bundled speaker embedder: a linear projection of spectral and pitch statistics."""

from pathlib import Path

import numpy as np

from surtitle.audio.prosody import estimate_pitches_hz
from surtitle.models.arrays import FloatArray
from surtitle.models.whisper.feature_extractor import (
    LEADING_MEL_FRAMES,
    NORMALIZATION_SCALE,
    compute_log_mel,
)

WEIGHTS_PATH = Path(__file__).parent.parent / "weights" / "voices.npz"
# Only frames within this range of the loudest one are used, in log10 power.
SPEECH_POWER_RANGE = 2.5
# Substituted for audio without a voiced frame.
DEFAULT_PITCH_HZ = 160
PITCH_PERCENTILES = [15, 50, 85]


def extract_voice_features(audio: FloatArray, mel_filters: FloatArray) -> FloatArray:
    """Return the mean and deviation of the spectral envelope, and percentiles of the log pitch."""
    spectrogram = compute_log_mel(audio, 0, mel_filters, -np.inf)
    mel = spectrogram.features[LEADING_MEL_FRAMES:]
    mel_power = 10 ** (NORMALIZATION_SCALE * mel)
    log_power = np.log10(mel_power.sum(axis=1))
    envelopes = mel[log_power > log_power.max() - SPEECH_POWER_RANGE]
    # Subtracting each frame's mean makes the features independent of the gain.
    envelopes -= envelopes.mean(axis=1, keepdims=True)

    pitches_hz = estimate_pitches_hz(audio)
    voiced_pitches_hz = pitches_hz[pitches_hz > 0] if pitches_hz.any() else [DEFAULT_PITCH_HZ]
    pitch_percentiles = np.percentile(np.log2(voiced_pitches_hz), PITCH_PERCENTILES)
    statistics = [envelopes.mean(axis=0), envelopes.std(axis=0), pitch_percentiles]
    return np.concatenate(statistics, dtype=np.float32)


class SpectralEmbedder:
    """Projects voice features onto the directions that vary by speaker and not by content."""

    similarity_threshold = 0.55

    def __init__(self) -> None:
        with np.load(WEIGHTS_PATH) as weights:
            self._mel_filters = weights["filters"]
            self._feature_mean = weights["mean"]
            self._projection = weights["projection"]

    def embed(self, audio: FloatArray) -> FloatArray:
        """Return the unnormalized embedding of `audio`."""
        features = extract_voice_features(audio, self._mel_filters)
        return np.asarray((features - self._feature_mean) @ self._projection)

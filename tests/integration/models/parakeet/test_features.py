"""`FeatureStream`, compared with the formulas of transformers' extractor on `torch.stft`."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from surtitle.models.parakeet import features
from surtitle.models.parakeet.features import FRAME_SAMPLES, MEL_FRAMES_PER_FRAME, FeatureStream

FRAME_COUNT = 12
random_generator = np.random.default_rng(0)
AUDIO = random_generator.normal(0, 0.1, FRAME_COUNT * FRAME_SAMPLES + 100).astype(np.float32)
MEL_FILTERS = random_generator.random((257, 16), np.float32) ** 8


def compute_expected_features(audio):
    """Return the features of the whole of `audio`, normalized by its own statistics."""
    samples = torch.from_numpy(audio)
    emphasized = torch.cat([samples[:1], samples[1:] - 0.97 * samples[:-1]])
    window = torch.hann_window(400, periodic=False)
    spectrum = torch.stft(
        emphasized, 512, 160, 400, window, pad_mode="constant", return_complex=True
    )
    log_mel = torch.log(spectrum.abs().T ** 2 @ torch.from_numpy(MEL_FILTERS) + 2**-24)
    log_mel = log_mel[: FRAME_COUNT * MEL_FRAMES_PER_FRAME]
    return ((log_mel - log_mel.mean(0)) / (log_mel.std(0, correction=0) + 1e-5)).numpy()


def create_stream(pieces):
    stream = FeatureStream(MEL_FILTERS)
    for piece in pieces:
        stream.push_audio(piece)
    return stream


def test_features_match_torch_stft():
    actual = create_stream([AUDIO]).get_features(0)

    assert actual == pytest.approx(compute_expected_features(AUDIO), abs=1e-3)


@given(st.lists(st.integers(0, 500) | st.integers(0, len(AUDIO)), max_size=8))
def test_any_split_of_audio_gives_same_frames(boundaries):
    # The statistics decay once for each piece, so only those without decay are independent of it.
    with mock.patch.object(features, "STATISTICS_MEL_FRAMES", np.inf):
        stream = create_stream(np.split(AUDIO, sorted(boundaries)))

    assert stream.frame_count == FRAME_COUNT
    np.testing.assert_allclose(
        stream.get_features(0), create_stream([AUDIO]).get_features(0), atol=1e-4
    )


def test_later_start_frame_returns_one_frame_of_context():
    stream = create_stream([AUDIO])
    all_features = stream.get_features(0)

    for start_frame in (1, 5, 5, FRAME_COUNT - 1):
        expected = all_features[(start_frame - 1) * MEL_FRAMES_PER_FRAME :]
        assert np.array_equal(stream.get_features(start_frame), expected)


def test_digital_silence_gives_features_near_zero():
    stream = create_stream([np.zeros_like(AUDIO)] * 3)

    assert np.abs(stream.get_features(0)).max() < 0.2

"""Tiny Parakeet checkpoints with random weights."""

from pathlib import Path
from typing import Any, NamedTuple

import pytest

from surtitle.models.conversion.parakeet import convert_parakeet
from surtitle.models.parakeet.config import ParakeetConfig
from tests.support.random_parakeet import save_random_parakeet

# The decoder emits both blanks and tokens.
BLANK_LOGIT = 2.5
ENCODER_CONFIG = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "subsampling_conv_channels": 4,
    "num_mel_bins": 16,
}


class TinyParakeet(NamedTuple):
    """A transformers model, and its conversion."""

    hf_model: Any
    config: ParakeetConfig
    model_directory: Path


def create_tiny_parakeet(directory, device, blank_logit=0.0, **encoder_options):
    checkpoint_directory = directory / "checkpoint"
    hf_model = save_random_parakeet(
        checkpoint_directory,
        ENCODER_CONFIG | encoder_options,
        vocab_size=40,
        blank_logit=blank_logit,
        decoder_hidden_size=24,
    )
    convert_parakeet(checkpoint_directory, directory, device)
    return TinyParakeet(hf_model, ParakeetConfig.read(directory), directory)


@pytest.fixture(scope="package")
def parakeet(tmp_path_factory):
    """A model with biases and `scale_input`, and with its ONNX graphs."""
    return create_tiny_parakeet(tmp_path_factory.mktemp("parakeet"), "cpu", BLANK_LOGIT)


@pytest.fixture(scope="package")
def unbiased_parakeet(tmp_path_factory):
    """A model with the options of Parakeet TDT 0.6B, without ONNX graphs."""
    options = {"attention_bias": False, "convolution_bias": False, "scale_input": False}
    return create_tiny_parakeet(tmp_path_factory.mktemp("parakeet"), "cuda", **options)

"""The stored keys of the filler network's trained weights."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from surtitle.models.errors import ModelError
from surtitle.models.fillers.classifier import BUNDLED_WEIGHTS_DIRECTORY, WEIGHTS_FILENAME
from surtitle.models.fillers.network import FillerNetwork


@pytest.fixture(scope="module")
def network():
    return FillerNetwork(BUNDLED_WEIGHTS_DIRECTORY)


@pytest.fixture
def bundled_tensors():
    return load_file(BUNDLED_WEIGHTS_DIRECTORY / WEIGHTS_FILENAME)


def test_save_weights_reproduces_loaded_weights(network, bundled_tensors, tmp_path):
    network.save_weights(tmp_path)

    saved_tensors = load_file(tmp_path / WEIGHTS_FILENAME)
    torch.testing.assert_close(saved_tensors, bundled_tensors, rtol=0, atol=0)


def test_load_weights_rejects_missing_key(network, bundled_tensors, tmp_path):
    del bundled_tensors["told.weight"]
    save_file(bundled_tensors, tmp_path / WEIGHTS_FILENAME)

    with pytest.raises(ModelError, match=r"missing keys: told\.weight$"):
        network.load_weights(tmp_path)


def test_load_weights_rejects_unexpected_key(network, bundled_tensors, tmp_path):
    bundled_tensors["extra.weight"] = torch.zeros(1)
    save_file(bundled_tensors, tmp_path / WEIGHTS_FILENAME)

    with pytest.raises(ModelError, match=r"unexpected keys: extra\.weight$"):
        network.load_weights(tmp_path)

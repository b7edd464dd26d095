"""The quantization before the ONNX export."""

import pytest
import torch
from torch import nn

from surtitle.models.conversion.onnx_export import Int8Linear, quantize_network
from surtitle.models.runtime.onnx import UINT8_MAX
from surtitle.models.transformer import ConvolutionalFrontend


def test_quantize_network_keeps_only_first_convolution_in_fp32():
    frontend = ConvolutionalFrontend(nn.Linear(6, 4), nn.Linear(12, 4))

    quantize_network(frontend)

    assert isinstance(frontend.conv1, nn.Linear)
    assert isinstance(frontend.conv2, Int8Linear)


@pytest.mark.parametrize("input_width", [1, 7, 64])
def test_int8_linear_keeps_pairs_of_products_within_int16(input_width):
    torch.manual_seed(0)
    linear = nn.Linear(input_width, 256)

    quantized = Int8Linear(linear)

    pair_sums = torch.stack([pair.sum(0) for pair in quantized.weight.split(2)])
    assert pair_sums.abs().max() * UINT8_MAX <= torch.iinfo(torch.int16).max
    errors = quantized.weight * quantized.scale - linear.weight.T
    assert (errors.abs() <= quantized.scale).all()

"""How the rows of a batch are arranged outside attention: padded for CUDA, packed for ONNX."""

from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor

# The placeholder operators that `conversion.row_packing` replaces.
PLACEHOLDER_DOMAIN = "surtitle"
PACK_OPERATOR = "PackRows"
UNPACK_OPERATOR = "UnpackRows"


class RowLayout:
    """A padded `[time, batch, ...]` batch, which attention and the linear layers both accept."""

    def pack(self, tensor: Tensor) -> Tensor:
        """Convert `tensor` from the layout of attention to that of the linear layers."""
        return tensor

    def unpack(self, tensor: Tensor) -> Tensor:
        """Convert `tensor` from the layout of the linear layers to that of attention."""
        return tensor


@dataclass(frozen=True)
class PackedRowLayout(RowLayout):
    """Rows that are concatenated in time for the linear layers, and separate for attention.

    It is only valid during the ONNX export, which traces the attention of one row.
    """

    packed_length: int
    """The symbolic length of all rows together."""
    row_length: int
    """The symbolic length of the traced row."""

    @override
    def pack(self, tensor: Tensor) -> Tensor:
        return _trace_placeholder(PACK_OPERATOR, tensor, self.packed_length)

    @override
    def unpack(self, tensor: Tensor) -> Tensor:
        return _trace_placeholder(UNPACK_OPERATOR, tensor, self.row_length)


def _trace_placeholder(operator: str, tensor: Tensor, output_length: int) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"{PLACEHOLDER_DOMAIN}::{operator}",
        [tensor],
        dtype=tensor.dtype,
        shape=[output_length, *tensor.shape[1:]],
        version=1,
    )

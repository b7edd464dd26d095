"""Reads and validates the metadata of a transducer's encoder.

sherpa-onnx exits the process if it loads an encoder that lacks the metadata of a streaming model.
"""

from pathlib import Path
from typing import NamedTuple

import onnx

from surtitle.models.errors import ModelError, summarize_error

# The architectures that icefall exports. sherpa-onnx's decoder for NeMo models has no hotwords.
MODEL_TYPES = ("conformer", "ebranchformer", "lstm", "zipformer", "zipformer2")
FEATURE_FRAME_MS = 10
DEFAULT_FEATURE_SIZE = 80


class EncoderMetadata(NamedTuple):
    """The properties of an encoder that its caller depends on."""

    model_type: str
    input_duration_ms: int
    """The audio that one step reads: a chunk and its right context."""
    feature_size: int
    supports_batching: bool


def read_encoder_metadata(path: Path) -> EncoderMetadata:
    """Return the metadata of the encoder at `path`, or raise `ModelError` if it is unsupported."""
    try:
        model = onnx.load(path, load_external_data=False)
    except Exception as error:  # The errors of protobuf and the file system have no common base.
        raise ModelError(f"cannot read {path}: {summarize_error(error)}") from None
    properties = {entry.key: entry.value for entry in model.metadata_props}
    model_type = properties.get("model_type")
    if model_type not in MODEL_TYPES:
        raise ModelError(
            f"{path} has model_type {model_type!r}; use one of {', '.join(MODEL_TYPES)}"
        )
    if "decode_chunk_len" not in properties or "T" not in properties:
        raise ModelError(f"{path} has no chunk size in its metadata; use a streaming model")
    batch_dimension, _, feature_dimension = model.graph.input[0].type.tensor_type.shape.dim
    has_feature_size = feature_dimension.HasField("dim_value")
    return EncoderMetadata(
        model_type=model_type,
        input_duration_ms=int(properties["T"]) * FEATURE_FRAME_MS,
        feature_size=feature_dimension.dim_value if has_feature_size else DEFAULT_FEATURE_SIZE,
        supports_batching=not batch_dimension.HasField("dim_value"),
    )

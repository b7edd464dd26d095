"""Converts a checkpoint: `python -m surtitle.models.conversion.convert CHECKPOINT OUTPUT DEVICE`.

It runs as a separate process, so that a CPU server never holds torch in memory.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from surtitle.models.config import (
    SOURCE_SPM_FILENAME,
    TARGET_SPM_FILENAME,
    TOKENIZER_JSON_FILENAME,
    Architecture,
)
from surtitle.models.conversion.config_builder import build_model_config
from surtitle.models.conversion.onnx_export import export_filler_classifier, export_transformer
from surtitle.models.conversion.parakeet import convert_parakeet
from surtitle.models.errors import ModelError, summarize_error
from surtitle.models.fillers.classifier import WEIGHTS_FILENAME
from surtitle.models.parakeet.config import MODEL_TYPE as PARAKEET_MODEL_TYPE
from surtitle.models.weight_loader import build_transformer, load_checkpoint

# A model for a new language can be converted during a live meeting, which has priority.
NICENESS = 10


def convert_checkpoint(checkpoint_directory: Path, output_directory: Path, device: str) -> None:
    """Write the config and the tokenizer, and for the CPU also the ONNX graphs.

    CUDA loads its weights from `checkpoint_directory`.
    """
    if (checkpoint_directory / WEIGHTS_FILENAME).exists():
        export_filler_classifier(checkpoint_directory, output_directory)
        return
    model_type = transformers.AutoConfig.from_pretrained(checkpoint_directory).model_type
    if model_type == PARAKEET_MODEL_TYPE:
        convert_parakeet(checkpoint_directory, output_directory, device)
        return
    if model_type not in Architecture:
        supported_names = "Parakeet TDT, Whisper, Marian, M2M-100 or T5"
        raise ModelError(f"it is a {model_type} model, not {supported_names}")
    hf_model = load_checkpoint(checkpoint_directory, torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(checkpoint_directory)
    config = build_model_config(hf_model, tokenizer, checkpoint_directory)
    _save_tokenizer(tokenizer, config.architecture, checkpoint_directory, output_directory)
    if device == "cpu":
        encoder, decoder = build_transformer(hf_model, config)
        export_transformer(encoder, decoder, config, output_directory)
    config.write(output_directory)


def _save_tokenizer(
    tokenizer: Any, architecture: Architecture, checkpoint_directory: Path, output_directory: Path
) -> None:
    """Write the tokenizer's JSON file, or its source and target SentencePiece models."""
    source_spm_path = output_directory / SOURCE_SPM_FILENAME
    target_spm_path = output_directory / TARGET_SPM_FILENAME
    match architecture:
        case Architecture.WHISPER | Architecture.T5:
            tokenizer.backend_tokenizer.save(str(output_directory / TOKENIZER_JSON_FILENAME))
        case Architecture.MARIAN:
            shutil.copyfile(checkpoint_directory / "source.spm", source_spm_path)
            shutil.copyfile(checkpoint_directory / "target.spm", target_spm_path)
        case Architecture.M2M_100:
            shared_model_path = checkpoint_directory / "sentencepiece.bpe.model"
            shutil.copyfile(shared_model_path, source_spm_path)
            shutil.copyfile(shared_model_path, target_spm_path)


def main() -> None:
    """Run a conversion. After a failure, the last line of stderr is the reason."""
    os.nice(NICENESS)
    try:
        checkpoint_directory, output_directory, device = sys.argv[1:]
        convert_checkpoint(Path(checkpoint_directory), Path(output_directory), device)
    except Exception as error:
        sys.exit(summarize_error(error))


if __name__ == "__main__":
    main()

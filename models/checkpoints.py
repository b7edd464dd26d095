"""Locates checkpoints by name: a local directory, or a repository on the Hugging Face Hub."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from surtitle.models.errors import ModelError, summarize_error
from surtitle.models.progress import report_download

# The config and tokenizer files.
METADATA_FILE_PATTERNS = ["*.json", "*.txt", "*.spm", "*.model", "*.jinja"]
# In order of preference. Only the first format that a repository has is downloaded.
WEIGHT_FILE_PATTERNS = ["model*.safetensors", "pytorch_model*.bin"]
LISTING_TIMEOUT_S = 10


def resolve_checkpoint(name: str) -> Path:
    """Return the directory of the checkpoint `name`, after downloading it if necessary."""
    local_directory = Path(name).expanduser()
    if local_directory.is_dir():
        return local_directory.resolve()
    for weight_pattern in WEIGHT_FILE_PATTERNS:
        file_patterns = [*METADATA_FILE_PATTERNS, weight_pattern]
        snapshot_directory = download_snapshot(name, file_patterns, ignore_pattern="*/*")
        if any(snapshot_directory.glob(weight_pattern)):
            return snapshot_directory
    raise ModelError(f"{name} has no PyTorch weights")


def is_downloaded(name: str) -> bool:
    """Return whether the checkpoint `name` is a local directory or is in the Hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).expanduser().is_dir():
        return True
    return isinstance(try_to_load_from_cache(name, "config.json"), str)


def read_checkpoint_config(name: str) -> dict[str, Any]:
    """Return the `config.json` of the checkpoint `name`, without importing transformers."""
    try:
        config_path = resolve_checkpoint(name) / "config.json"
        return dict(json.loads(config_path.read_bytes()))
    except OSError, ValueError:
        raise ModelError(f"{name} has no readable config.json") from None


def is_causal_lm(name: str) -> bool:
    """Return whether the checkpoint `name` is a decoder-only language model."""
    class_names = read_checkpoint_config(name).get("architectures")
    if not class_names:
        return False
    return any(class_name.endswith("CausalLM") for class_name in class_names)


def find_cached_snapshot(name: str) -> Path | None:
    """Return the directory of the repository `name` in the Hub's cache. It may lack files."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, local_files_only=True))
    except OSError, ValueError:
        return None


def list_repository_files(name: str) -> list[str]:
    """Return the paths of the files in the repository `name`, by a request to the Hub."""
    from huggingface_hub import model_info

    with _convert_hub_errors(name):
        files = model_info(name, timeout=LISTING_TIMEOUT_S).siblings
    return [] if files is None else [file.rfilename for file in files]


def download_snapshot(
    name: str, file_patterns: Sequence[str], ignore_pattern: str | None = None
) -> Path:
    """Download the files of the repository `name` that match `file_patterns`."""
    from huggingface_hub import snapshot_download

    with _convert_hub_errors(name), report_download(name) as tqdm_class:
        snapshot_directory = snapshot_download(
            name,
            allow_patterns=list(file_patterns),
            ignore_patterns=ignore_pattern,
            tqdm_class=tqdm_class,
        )
    return Path(snapshot_directory)


@contextmanager
def _convert_hub_errors(name: str) -> Iterator[None]:
    """Raise `ModelError` if a request for the repository `name` fails in the block."""
    try:
        yield
    except Exception as error:  # The errors of the Hub and its HTTP client have no common base.
        reason = _describe_download_error(error)
        raise ModelError(f"{name} is not a directory and cannot be downloaded ({reason})") from None


def _describe_download_error(error: Exception) -> str:
    """Return the HTTP status that caused `error`, or otherwise a summary of its message."""
    cause = error if error.__cause__ is None else error.__cause__
    response = getattr(cause, "response", None)
    status_code = getattr(response, "status_code", None)
    return f"HTTP {status_code}" if status_code else summarize_error(error)

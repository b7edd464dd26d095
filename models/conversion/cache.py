"""The on-disk cache of converted models. Each checkpoint is converted once for each device."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from filelock import FileLock

from surtitle.models.checkpoints import resolve_checkpoint
from surtitle.models.config import ModelConfig
from surtitle.models.errors import ModelError
from surtitle.models.parakeet.config import ParakeetConfig, is_parakeet_directory
from surtitle.models.progress import report_conversion

# The version of a converted model's files. Increment it when the graphs or `ModelConfig` change.
FORMAT_VERSION = 4
CONVERTER_MODULE = "surtitle.models.conversion.convert"
# A local checkpoint below this size is identified by its content, independently of its path.
MAX_HASHED_BYTES = 4 * 1024 * 1024
# A converted model's directory is named PREFIX-DEVICE-DIGEST. The prefix is from the model's name.
MAX_PREFIX_LENGTH = 60
DIGEST_LENGTH = 12
UNSAFE_CHARACTER_PATTERN = re.compile(r"[^\w.-]")
# A conversion uses one core and gigabytes of memory.
MAX_CONCURRENT_CONVERSIONS = 2

_cpu_count = os.process_cpu_count()
_conversion_semaphore = threading.Semaphore(
    1 if _cpu_count is None else min(_cpu_count, MAX_CONCURRENT_CONVERSIONS)
)


class ConversionCache:
    """The converted models under `root`. Several threads and processes can share it."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get_directory(self, name: str, device: str) -> Path:
        """Return the directory for the conversion of the model `name`, which may not exist yet."""
        cache_key = repr((_get_checkpoint_fingerprint(name), FORMAT_VERSION))
        digest = hashlib.sha256(cache_key.encode()).hexdigest()[:DIGEST_LENGTH]
        base_name = Path(name).expanduser().name
        prefix = UNSAFE_CHARACTER_PATTERN.sub("", base_name)[:MAX_PREFIX_LENGTH]
        return self.root / f"{prefix}-{device}-{digest}"

    def is_converted(self, name: str, device: str) -> bool:
        """Return whether the model `name` can be loaded on `device` without a conversion."""
        directory = self.get_directory(name, device)
        if not directory.exists():
            return False
        if device == "cpu":
            return True
        # CUDA loads the weights from the original checkpoint, which must still exist.
        config_class = ParakeetConfig if is_parakeet_directory(directory) else ModelConfig
        return Path(config_class.read(directory).checkpoint_directory).exists()

    def ensure_converted(self, name: str, device: str, display_name: str | None = None) -> Path:
        """Return the converted model's directory, after a download and conversion if necessary.

        `display_name` replaces `name` in progress messages.
        """
        directory = self.get_directory(name, device)
        if self.is_converted(name, device):
            return directory
        if display_name is None:
            display_name = name
        checkpoint_directory = resolve_checkpoint(name)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{directory}.lock"):
                # Another process may have converted the model while this one waited for the lock.
                if not self.is_converted(name, device):
                    with _conversion_semaphore, report_conversion(display_name):
                        _run_converter(name, checkpoint_directory, directory, device)
        except OSError as error:
            raise ModelError(f"cannot write to the model cache {self.root}: {error}") from None
        return directory


def _get_checkpoint_fingerprint(name: str) -> object:
    """Return a value that changes whenever the files of a local checkpoint change."""
    local_directory = Path(name).expanduser()
    paths = []
    if local_directory.is_dir():
        paths = sorted(path for path in local_directory.resolve().iterdir() if path.is_file())
    total_bytes = sum(path.stat().st_size for path in paths)
    if paths and total_bytes < MAX_HASHED_BYTES:
        return [path.read_bytes() for path in paths]
    modification_times = [(str(path), path.stat().st_mtime_ns) for path in paths]
    return (name, modification_times)


def _run_converter(
    name: str, checkpoint_directory: Path, output_directory: Path, device: str
) -> None:
    """Convert in a subprocess, and create `output_directory` atomically if that succeeds."""
    staging_directory = Path(f"{output_directory}.part")
    shutil.rmtree(staging_directory, ignore_errors=True)
    shutil.rmtree(output_directory, ignore_errors=True)
    staging_directory.mkdir()
    arguments = [str(checkpoint_directory), str(staging_directory), device]
    command = [sys.executable, "-P", "-m", CONVERTER_MODULE, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        shutil.rmtree(staging_directory)
        _, _, last_line = process.stderr.strip().rpartition("\n")
        reason = last_line if last_line else f"exit status {process.returncode}"
        raise ModelError(f"cannot convert {name}: {reason}")
    staging_directory.rename(output_directory)

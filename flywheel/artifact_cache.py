"""A content-addressed local cache of registered models, with integrity checks."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from surtitle.models.errors import ModelError
from surtitle.schemas.rollouts import ModelVersion

# Released versions store the digest of this text's token IDs, so the text must not change.
TOKENIZER_PROBE_TEXT = "Größe, déjà vu: 42% of “tokens” 会议纪要 ひらがな 회의!"
SHORT_DIGEST_LENGTH = 16

# The name and the SHA-256 of each file, sorted by name.
type FileHashes = tuple[tuple[str, str], ...]


class SupportsTokenize(Protocol):
    """A model that exposes its tokenizer."""

    def tokenize(self, text: str) -> list[int]: ...


class ArtifactCache:
    """Keeps each model version in a directory that is named by the hashes of its files."""

    def __init__(self, root_directory: Path, download: Callable[[str, Path], None]) -> None:
        """`download(uri, directory)` creates `directory` with the files at a registry URI."""
        self._root_directory = root_directory
        self._download = download

    def add_model(self, model_directory: Path) -> Path:
        """Copy a trained model into the cache, and return its directory there.

        Evaluation and local workers then load it from the same path, so it is converted only once.
        """
        cached_directory = self._get_directory(hash_files(model_directory))
        if not cached_directory.exists():
            partial_directory = cached_directory.with_suffix(".part")
            shutil.copytree(model_directory, partial_directory, dirs_exist_ok=True)
            partial_directory.rename(cached_directory)
        return cached_directory

    def fetch_version(self, version: ModelVersion) -> Path:
        """Return the directory of `version`. Download it if it is missing or corrupt."""
        cached_directory = self._get_directory(version.hashes)
        with FileLock(f"{cached_directory}.lock"):
            if cached_directory.exists() and hash_files(cached_directory) == version.hashes:
                return cached_directory
            shutil.rmtree(cached_directory, ignore_errors=True)
            self._download(version.uri, cached_directory)
            if hash_files(cached_directory) != version.hashes:
                shutil.rmtree(cached_directory)
                raise ModelError(
                    f"the downloaded files of {version.name} do not match the released SHA-256 "
                    "hashes"
                )
        return cached_directory

    def _get_directory(self, hashes: FileHashes) -> Path:
        self._root_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._root_directory / _compute_short_digest(repr(hashes))


def hash_files(directory: Path) -> FileHashes:
    """Return the hashes of the files at the top level of `directory`."""
    paths = sorted(path for path in directory.iterdir() if path.is_file())
    return tuple((path.name, _hash_file(path)) for path in paths)


def compute_tokenizer_digest(model: SupportsTokenize) -> str:
    return _compute_short_digest(repr(model.tokenize(TOKENIZER_PROBE_TEXT)))


def verify_tokenizer(model: SupportsTokenize, version: ModelVersion) -> None:
    """Raise `ModelError` unless `model` tokenizes as `version` did when it was trained."""
    digest = compute_tokenizer_digest(model)
    if digest != version.tokenizer:
        raise ModelError(
            f"the tokenizer digest of {version.name} is {digest}, but it was {version.tokenizer} "
            "during training"
        )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:SHORT_DIGEST_LENGTH]

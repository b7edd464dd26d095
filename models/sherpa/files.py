"""Locates and downloads the files of a streaming transducer, without importing sherpa-onnx.

A model's name is a local directory or a Hub repository. If that has several models, the name
continues with the path of one subdirectory or encoder: `owner/repository/exp/encoder-64.onnx`.
"""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from surtitle.models.checkpoints import (
    download_snapshot,
    find_cached_snapshot,
    list_repository_files,
)
from surtitle.models.errors import ModelError

TOKENS_FILENAME = "tokens.txt"
# The model that a repository's name alone selects. X-ASR also has chunks of 160, 960 and 1920 ms.
DEFAULT_SUBPATHS = {"GilgameshWind/X-ASR-zh-en": "deployment/models/chunk-480ms-model"}
# In order of preference. The decoder is small, and sherpa-onnx's own releases do not quantize it.
PRECISION_SUFFIXES = {
    "encoder": (".int8", "", ".fp16"),
    "decoder": ("", ".int8", ".fp16"),
    "joiner": (".int8", "", ".fp16"),
}
GRAPH_PATH_PATTERN = re.compile(
    r"(?P<prefix>.*)(?P<role>encoder|decoder|joiner)(?P<variant>[^/]*?)(\.int8|\.fp16)?\.onnx"
)
REPOSITORY_PART_COUNT = 2
MAX_LISTED_MODEL_COUNT = 4


class TransducerFiles(NamedTuple):
    """The paths of one model's files."""

    encoder: Path
    decoder: Path
    joiner: Path
    tokens: Path

    def prepend_directory(self, directory: Path) -> TransducerFiles:
        """Return these relative paths under `directory`."""
        return TransducerFiles(*(directory / path for path in self))


class _ModelLocation(NamedTuple):
    """A parsed model name."""

    repository: str | None
    """None for a local model."""
    directory: Path | None
    """The local directory or the cached snapshot; None if the repository is not cached."""
    subpath: str
    """The subdirectory or encoder that selects one model; empty to search everywhere."""

    def list_local_files(self) -> list[str]:
        """Return the relative paths of the ONNX graphs and token lists in `directory`."""
        if self.directory is None:
            return []
        paths = [*self.directory.rglob("*.onnx"), *self.directory.rglob(TOKENS_FILENAME)]
        return [path.relative_to(self.directory).as_posix() for path in paths if path.is_file()]


def is_sherpa_model(name: str) -> bool:
    """Return whether `name` has the ONNX graphs of a transducer, and so is for sherpa-onnx.

    Only an unknown repository that is not cached needs a request. If it fails, the result is False.
    """
    location = _parse_name(name)
    if location.repository in DEFAULT_SUBPATHS:
        return True
    if _has_transducer_graph(location.list_local_files()):
        return True
    if location.repository is None:
        return False
    if location.directory is not None and (location.directory / "config.json").exists():
        return False
    try:
        return _has_transducer_graph(list_repository_files(location.repository))
    except ModelError:
        return False


def is_sherpa_model_downloaded(name: str) -> bool:
    """Return whether `name` is local, or all of its files are in the Hub's cache."""
    location = _parse_name(name)
    return location.repository is None or _find_cached_files(name, location) is not None


def resolve_transducer_files(name: str) -> TransducerFiles:
    """Return the files of the model `name`, after downloading them if necessary."""
    location = _parse_name(name)
    if location.repository is None:
        return _select_local_files(name, location)
    cached_files = _find_cached_files(name, location)
    if cached_files is not None:
        return cached_files
    files = _select_files(name, list_repository_files(location.repository), location.subpath)
    directory = download_snapshot(location.repository, [path.as_posix() for path in files])
    return files.prepend_directory(directory)


def _parse_name(name: str) -> _ModelLocation:
    local_path = Path(name).expanduser().absolute()
    if local_path.is_dir():
        return _ModelLocation(None, local_path, subpath="")
    if local_path.suffix == ".onnx" and local_path.is_file():
        return _ModelLocation(None, local_path.parent, subpath=local_path.name)
    if name.startswith(("/", ".", "~")):
        # A missing local path. The Hub's client rejects it, and the error quotes it whole.
        return _ModelLocation(name, None, subpath="")
    parts = name.split("/")
    repository = "/".join(parts[:REPOSITORY_PART_COUNT])
    subpath = "/".join(parts[REPOSITORY_PART_COUNT:])
    if not subpath:
        subpath = DEFAULT_SUBPATHS.get(repository, "")
    return _ModelLocation(repository, find_cached_snapshot(repository), subpath)


def _has_transducer_graph(paths: Sequence[str]) -> bool:
    """Test for a joiner, because ONNX exports of Whisper also have an encoder and a decoder."""
    return bool(_match_graphs(paths, "joiner"))


def _match_graphs(paths: Sequence[str], role: str) -> list[re.Match[str]]:
    matches = [GRAPH_PATH_PATTERN.fullmatch(path) for path in sorted(paths)]
    return [match for match in matches if match is not None and match["role"] == role]


def _find_cached_files(name: str, location: _ModelLocation) -> TransducerFiles | None:
    if location.directory is None:
        return None
    try:
        return _select_local_files(name, location)
    except ModelError:
        return None


def _select_local_files(name: str, location: _ModelLocation) -> TransducerFiles:
    assert location.directory is not None
    files = _select_files(name, location.list_local_files(), location.subpath)
    return files.prepend_directory(location.directory)


def _select_files(name: str, paths: Sequence[str], subpath: str) -> TransducerFiles:
    """Return the files of the one model under `subpath`, among the relative `paths`."""
    encoder_match = _select_encoder(name, paths, subpath)
    graph_paths = {
        role: _select_graph(name, paths, encoder_match, role) for role in PRECISION_SUFFIXES
    }
    if subpath == encoder_match.string:
        graph_paths["encoder"] = Path(subpath)
    tokens_path = _select_tokens(name, paths, graph_paths["encoder"])
    return TransducerFiles(**graph_paths, tokens=tokens_path)


def _select_encoder(name: str, paths: Sequence[str], subpath: str) -> re.Match[str]:
    """Return the match of an encoder under `subpath`. Several may differ only in precision."""
    matches_by_model = {
        (match["prefix"], match["variant"]): match
        for match in _match_graphs(paths, "encoder")
        if PurePosixPath(match.string).is_relative_to(subpath)
    }
    matches = list(matches_by_model.values())
    if not matches:
        raise ModelError(f"{name} has no encoder*.onnx; name a sherpa-onnx streaming transducer")
    if len(matches) > 1:
        examples = ", ".join(match.string for match in matches[:MAX_LISTED_MODEL_COUNT])
        raise ModelError(
            f"{name} has {len(matches)} models; name the path of one encoder, such as {examples}"
        )
    return matches[0]


def _select_graph(name: str, paths: Sequence[str], encoder_match: re.Match[str], role: str) -> Path:
    """Return the graph for `role` that is named like the encoder, in the preferred precision."""
    stem = f"{encoder_match['prefix']}{role}{encoder_match['variant']}"
    for suffix in PRECISION_SUFFIXES[role]:
        path = f"{stem}{suffix}.onnx"
        if path in paths:
            return Path(path)
    raise ModelError(f"{name} has {encoder_match.string}, but no {stem}.onnx")


def _select_tokens(name: str, paths: Sequence[str], encoder_path: Path) -> Path:
    """Return the token list in the encoder's directory, or otherwise the only one in `paths`."""
    token_paths = [path for path in map(Path, paths) if path.name == TOKENS_FILENAME]
    adjacent_path = encoder_path.with_name(TOKENS_FILENAME)
    if adjacent_path in token_paths:
        return adjacent_path
    if len(token_paths) != 1:
        raise ModelError(f"{name} needs a {TOKENS_FILENAME} in the directory of {encoder_path}")
    return token_paths[0]

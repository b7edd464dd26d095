"""Tests of the integrity check of downloaded model versions."""

import pytest

from surtitle.flywheel.artifact_cache import ArtifactCache, hash_files
from surtitle.models.errors import ModelError
from surtitle.schemas.rollouts import ModelVersion

RELEASED_URI = "released"


def write_model_files(uri, directory):
    """Create a model directory whose only file contains `uri`."""
    directory.mkdir()
    (directory / "weights").write_text(uri)


@pytest.fixture
def released_hashes(tmp_path):
    model_directory = tmp_path / "trained"
    write_model_files(RELEASED_URI, model_directory)
    return hash_files(model_directory)


@pytest.fixture
def artifact_cache(tmp_path):
    return ArtifactCache(tmp_path / "cache", write_model_files)


def test_fetch_version_rejects_files_with_different_hashes(artifact_cache, released_hashes):
    version = ModelVersion("model/1", uri="modified", hashes=released_hashes, tokenizer="")

    with pytest.raises(ModelError, match="do not match the released SHA-256"):
        artifact_cache.fetch_version(version)


def test_fetch_version_returns_files_with_released_hashes(artifact_cache, released_hashes):
    version = ModelVersion("model/1", uri=RELEASED_URI, hashes=released_hashes, tokenizer="")

    assert hash_files(artifact_cache.fetch_version(version)) == released_hashes

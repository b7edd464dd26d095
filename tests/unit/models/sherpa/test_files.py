"""Selection and download of a transducer's files, from directories and a fake Hub."""

import subprocess
import sys

import pytest

from surtitle.models.errors import ModelError
from surtitle.models.sherpa import files
from surtitle.models.sherpa.files import (
    is_sherpa_model,
    is_sherpa_model_downloaded,
    resolve_transducer_files,
)

X_ASR = "GilgameshWind/X-ASR-zh-en"
PLAIN_PATHS = ["encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt"]
COMMIT_HASH = "0" * 40


def list_x_asr_paths(chunk_ms):
    names = [f"{role}-{chunk_ms}ms.onnx" for role in ("encoder", "decoder", "joiner")]
    return [f"deployment/models/chunk-{chunk_ms}ms-model/{name}" for name in [*names, "tokens.txt"]]


def create_files(directory, paths):
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    return directory


def resolve_names(name):
    return [path.name for path in resolve_transducer_files(str(name))]


class FakeHub:
    """Serves `paths_by_repository`, and downloads into a directory with the Hub's cache layout."""

    def __init__(self, cache_directory):
        self.cache_directory = cache_directory
        self.paths_by_repository = {
            X_ASR: ["config.json", *list_x_asr_paths(160), *list_x_asr_paths(480)],
            "acme/transducer": PLAIN_PATHS,
            "acme/whisper": ["config.json", "encoder_model.onnx", "decoder_model.onnx"],
        }
        self.listing_count = 0
        self.downloaded_paths = []

    def list_files(self, name):
        self.listing_count += 1
        if name not in self.paths_by_repository:
            raise ModelError(f"{name} cannot be downloaded")
        return self.paths_by_repository[name]

    def download_files(self, name, paths):
        self.downloaded_paths += paths
        directory = self.cache_directory / f"models--{name.replace('/', '--')}"
        create_files(directory, ["refs/main"])
        (directory / "refs/main").write_text(COMMIT_HASH)
        return create_files(directory / "snapshots" / COMMIT_HASH, paths)


@pytest.fixture(autouse=True)
def hub(tmp_path_factory, monkeypatch):
    fake_hub = FakeHub(tmp_path_factory.mktemp("hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(fake_hub.cache_directory))
    monkeypatch.setattr(files, "list_repository_files", fake_hub.list_files)
    monkeypatch.setattr(files, "download_snapshot", fake_hub.download_files)
    return fake_hub


@pytest.mark.parametrize(
    ("name", "chunk_ms"), [(X_ASR, 480), (f"{X_ASR}/deployment/models/chunk-160ms-model", 160)]
)
def test_x_asr_downloads_only_one_chunk_size(hub, name, chunk_ms):
    assert all(path.is_file() for path in resolve_transducer_files(name))
    assert hub.downloaded_paths == list_x_asr_paths(chunk_ms)


@pytest.mark.parametrize("name", [X_ASR, "acme/transducer"])
def test_downloaded_model_needs_no_request(hub, name):
    assert not is_sherpa_model_downloaded(name)
    downloaded_files = resolve_transducer_files(name)
    assert is_sherpa_model(name)
    assert is_sherpa_model_downloaded(name)
    assert resolve_transducer_files(name) == downloaded_files
    assert hub.listing_count == 1


def test_interrupted_download_is_completed(hub):
    hub.download_files(X_ASR, list_x_asr_paths(480)[1:])
    assert not is_sherpa_model_downloaded(X_ASR)
    assert resolve_transducer_files(X_ASR).encoder.is_file()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("acme/transducer", True), ("acme/whisper", False), ("acme/missing", False), ("./a/b", False)],
)
def test_uncached_repository_is_classified_by_its_files(name, expected):
    assert is_sherpa_model(name) is expected


def test_known_and_cached_repositories_are_classified_without_request(hub):
    hub.download_files("acme/whisper", ["config.json"])
    assert not is_sherpa_model("acme/whisper")
    assert is_sherpa_model(X_ASR)
    assert hub.listing_count == 0


def test_local_directory_is_classified_by_its_files(tmp_path):
    assert not is_sherpa_model(str(create_files(tmp_path, ["config.json", "model.safetensors"])))
    assert is_sherpa_model(str(create_files(tmp_path, PLAIN_PATHS)))
    assert is_sherpa_model_downloaded(str(tmp_path))


def test_int8_is_preferred_except_for_the_decoder(tmp_path):
    int8_paths = [path.replace(".onnx", ".int8.onnx") for path in PLAIN_PATHS]
    create_files(tmp_path, PLAIN_PATHS + int8_paths)
    expected = ["encoder.int8.onnx", "decoder.onnx", "joiner.int8.onnx", "tokens.txt"]
    assert resolve_names(tmp_path) == expected
    assert resolve_names(tmp_path / "encoder.onnx")[0] == "encoder.onnx"


def test_only_token_list_is_used_from_another_directory(tmp_path):
    graph_paths = [f"exp/{path}" for path in PLAIN_PATHS[:3]]
    create_files(tmp_path, [*graph_paths, "data/lang/tokens.txt"])
    assert resolve_transducer_files(str(tmp_path)).tokens == tmp_path / "data/lang/tokens.txt"


def test_directory_with_two_models_requires_an_encoder_path(tmp_path):
    for variant in ("-left-64.onnx", "-left-128.onnx"):
        create_files(tmp_path, [path.replace(".onnx", variant) for path in PLAIN_PATHS])
    with pytest.raises(ModelError, match=r"has 2 models.*encoder-left-128.onnx, encoder-left-64"):
        resolve_names(tmp_path)
    assert resolve_names(tmp_path / "encoder-left-64.onnx")[2] == "joiner-left-64.onnx"


@pytest.mark.parametrize("missing_path", PLAIN_PATHS)
def test_missing_file_is_named_in_the_error(tmp_path, missing_path):
    create_files(tmp_path, set(PLAIN_PATHS) - {missing_path})
    with pytest.raises(ModelError, match=rf"(no|needs a) {missing_path.split('.')[0]}"):
        resolve_names(tmp_path)


def test_module_does_not_import_sherpa_onnx():
    code = "import sys, surtitle.models.sherpa.files; sys.exit('sherpa_onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0

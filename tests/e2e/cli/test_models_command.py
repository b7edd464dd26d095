"""`surtitle models`, and offline use of the models that it downloads."""

import re

import pytest

from surtitle.app.recognizer_lists import WHISPER_BASE, WHISPER_TINY
from surtitle.models.translation.router import T5_MODEL
from tests.support.processes import run_command

# It is no valid repository name, so it fails without a request to the Hub.
ABSENT_MODEL = "/absent/model/directory"
ASR_MODELS = {"*": [WHISPER_BASE, WHISPER_TINY], "zh": [ABSENT_MODEL, WHISPER_BASE]}


@pytest.fixture(scope="module")
def download_result():
    routes = {"multilingual": [T5_MODEL]}
    return run_command("models", "download", "en-de", routes=routes, asr_models=ASR_MODELS)


@pytest.fixture
def offline_hub(download_result, monkeypatch):
    """Disables the hub's network access, after the download."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def test_download_prints_loaded_model_of_route(download_result):
    assert download_result.returncode == 0
    assert f"en-de, multilingual: {T5_MODEL}" in download_result.stdout


@pytest.mark.usefixtures("offline_hub")
def test_list_after_download_shows_why_recognizer_is_skipped():
    output = run_command("models", asr_models=ASR_MODELS).stdout
    assert re.search(f"recognition, zh +{ABSENT_MODEL} +skipped", output)
    assert f"{ABSENT_MODEL} is not a directory and cannot be downloaded" in output


@pytest.mark.usefixtures("offline_hub")
def test_list_after_download_shows_no_missing_model():
    result = run_command("models", preload=["en-de"])
    assert "en-de" in result.stdout
    assert "missing" not in result.stdout


@pytest.mark.usefixtures("offline_hub")
def test_translate_after_download_needs_no_hub_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    result = run_command("translate", "--from=en", "--to=de", stdin=b"Good morning.")
    assert "Morgen" in result.stdout


@pytest.mark.usefixtures("offline_hub")
def test_list_with_empty_caches_shows_missing_models(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert "missing" in run_command("models", "list", cache_dir=tmp_path).stdout

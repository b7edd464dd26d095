"""What `doctor` reports about the recognition models, and which of them `demo` selects."""

import pytest

from surtitle.app.model_provider import ModelProvider
from surtitle.app.recognizer_lists import PARAKEET, WHISPER_BASE, WHISPER_TINY
from surtitle.cli.demo import _build_demo_settings
from surtitle.cli.doctor import _check_recognition
from surtitle.errors import SurtitleError
from surtitle.models import verification
from surtitle.models.parakeet.config import CONFIG_FILENAME
from surtitle.settings import Settings
from tests.support.fake_recognizers import FakeRecognizer, FakeRecognizerLoader

pytestmark = pytest.mark.usefixtures("default_asr_models")


def load_provider(monkeypatch, loader, **settings):
    """Return a provider that has tried to load all its recognizers through `loader`."""
    monkeypatch.setattr(verification, "describe_hardware", lambda device: device)
    monkeypatch.setattr(ModelProvider, "loader", loader)
    provider = ModelProvider(Settings(**settings))
    provider.recognizers.load_all()
    return provider


def test_doctor_passes_and_gives_reason_of_skipped_model(tmp_path, monkeypatch):
    loader = FakeRecognizerLoader(tmp_path, cpu=[FakeRecognizer("b")])
    provider = load_provider(monkeypatch, loader, asr_models={"*": ["a", "b"], "zh": ["b"]})
    assert _check_recognition(provider) == "skipped: a cannot be downloaded"


def test_doctor_fails_with_reason_of_cuda_failure(tmp_path, monkeypatch):
    cuda_model = FakeRecognizer("a", RuntimeError("no kernel image"))
    loader = FakeRecognizerLoader(tmp_path, "cuda", cuda=[cuda_model], cpu=[FakeRecognizer("a")])
    provider = load_provider(monkeypatch, loader, asr_model="a")
    with pytest.raises(SurtitleError, match=r"on the CPU.*a failed on cuda: no kernel image"):
        _check_recognition(provider)


@pytest.mark.parametrize(
    ("converted_names", "expected_names"),
    [
        ([], [WHISPER_BASE]),
        ([WHISPER_TINY], [WHISPER_TINY]),
        ([PARAKEET, WHISPER_BASE, WHISPER_TINY], [PARAKEET, WHISPER_BASE]),
    ],
)
def test_demo_pins_best_prepared_models(tmp_path, converted_names, expected_names):
    settings = Settings(cache_dir=tmp_path)
    for name in converted_names:
        directory = ModelProvider(settings).loader.conversion_cache.get_directory(name, "cpu")
        directory.mkdir(parents=True)
        if name == PARAKEET:
            (directory / CONFIG_FILENAME).touch()
    demo_provider = ModelProvider(_build_demo_settings(settings, tmp_path))
    assert demo_provider.recognizers.lists.get_all_names() == expected_names


def test_demo_keeps_configured_model(tmp_path):
    assert _build_demo_settings(Settings(asr_model="a"), tmp_path).asr_model == "a"

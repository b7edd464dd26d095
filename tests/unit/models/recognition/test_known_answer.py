"""The known-answer test of a recognizer: its recorded results, and the fallback to the CPU."""

import os

import pytest

from surtitle.models import verification
from surtitle.models.errors import ModelError
from tests.support.fake_recognizers import FakeRecognizer, FakeRecognizerLoader

NAME = "model"
WRONG_TEXT = "the the the"


@pytest.fixture(autouse=True)
def fixed_hardware(monkeypatch):
    """Describes CUDA without importing torch."""
    monkeypatch.setattr(verification, "describe_hardware", lambda device: device)


@pytest.fixture
def load(tmp_path):
    """Returns a function that loads `NAME` as a new process would, from a shared cache."""

    def load_in_new_loader(device="cpu", requires_english=True, **models_by_device):
        loader = FakeRecognizerLoader(tmp_path, device, **models_by_device)
        return loader.load_recognizer(NAME, requires_english=requires_english)

    return load_in_new_loader


def get_status(cache_directory, device="cpu"):
    return FakeRecognizerLoader(cache_directory, device).get_recognizer_status(NAME)


def test_passed_test_is_not_repeated(load):
    assert load(cpu=[FakeRecognizer(NAME)]).pass_count == 1
    assert load(cpu=[FakeRecognizer(NAME)]).pass_count == 0


@pytest.mark.parametrize("function_name", ["get_library_versions", "describe_hardware"])
def test_test_is_repeated_in_another_environment(load, monkeypatch, function_name):
    load(cpu=[FakeRecognizer(NAME)])
    monkeypatch.setattr(verification, function_name, lambda *_: "changed")
    assert load(cpu=[FakeRecognizer(NAME)]).pass_count == 1


def test_test_is_repeated_after_new_conversion(load, tmp_path):
    load(cpu=[FakeRecognizer(NAME)])
    (model_directory,) = tmp_path.glob(f"{NAME}-cpu-*")
    os.utime(model_directory, (0, 0))
    assert load(cpu=[FakeRecognizer(NAME)]).pass_count == 1


def test_failure_is_recorded_and_retried(load, tmp_path):
    with pytest.raises(ModelError, match="failed its known-answer test on cpu"):
        load(cpu=[FakeRecognizer(NAME, WRONG_TEXT)])
    assert WRONG_TEXT in get_status(tmp_path).failure_reason

    assert load(cpu=[FakeRecognizer(NAME)]).pass_count == 1
    assert get_status(tmp_path).is_ready


def test_tolerated_wrong_text_is_no_pass_when_english_is_required(load, tmp_path):
    load(requires_english=False, cpu=[FakeRecognizer(NAME, WRONG_TEXT)])
    assert WRONG_TEXT in get_status(tmp_path).warning
    with pytest.raises(ModelError):
        load(cpu=[FakeRecognizer(NAME, WRONG_TEXT)])


def test_model_without_english_only_has_to_run(load):
    assert load(cpu=[FakeRecognizer(NAME, "你好", languages=["zh"])]).pass_count == 1


def test_runtime_error_fails_even_if_english_is_not_required(load):
    with pytest.raises(ModelError, match="model failed on cpu: bad graph"):
        load(requires_english=False, cpu=[FakeRecognizer(NAME, RuntimeError("bad graph"))])


@pytest.mark.parametrize("requires_english", [True, False])
@pytest.mark.parametrize("cuda_output", [WRONG_TEXT, RuntimeError("out of memory")])
def test_cpu_serves_if_cuda_fails(load, tmp_path, cuda_output, requires_english):
    cpu_model = FakeRecognizer(NAME)
    cuda_model = FakeRecognizer(NAME, cuda_output)
    assert load("cuda", requires_english, cuda=[cuda_model], cpu=[cpu_model]) is cpu_model
    status = get_status(tmp_path, "cuda")
    assert status.is_ready
    assert str(cuda_output) in status.cuda_failure_reason


def test_fine_tuned_model_stays_on_cuda_if_it_agrees_with_cpu(load):
    cuda_model = FakeRecognizer(NAME, WRONG_TEXT)
    cpu_model = FakeRecognizer(NAME, WRONG_TEXT)
    assert load("cuda", requires_english=False, cuda=[cuda_model], cpu=[cpu_model]) is cuda_model

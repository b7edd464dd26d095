"""Tests of the translation task's general sets and of tokenizer verification, with real models."""

from types import SimpleNamespace

import pytest

from surtitle.flywheel.artifact_cache import verify_tokenizer
from surtitle.flywheel.examples import Example
from surtitle.flywheel.settings import FlywheelSettings
from surtitle.flywheel.tasks import TranslationTask
from surtitle.models.errors import ModelError
from surtitle.models.translation.router import T5_MODEL
from surtitle.schemas.rollouts import ModelVersion
from tests.support.general_set import GENERAL_EXAMPLES


@pytest.fixture
def read_general_set(model_provider, tmp_path):
    """A function that reads a task's general set, with a custom file configured for en-de."""
    custom_path = tmp_path / "custom.csv"
    custom_path.write_text("source,correction\nHello,Hallo")
    settings = FlywheelSettings(general_sets={"en-de": custom_path})
    base_model = model_provider.loader.load_translator(T5_MODEL)
    models = SimpleNamespace(load_route=lambda source, target, version: base_model)
    return lambda task: TranslationTask(task, models, settings).read_general_set()


def test_general_set_of_configured_pair_is_custom_file(read_general_set):
    assert read_general_set("en>de") == [Example("Hello", "Hallo")]


def test_general_set_of_other_pair_is_bundled_file(read_general_set):
    assert len(read_general_set("en>fr")) == len(GENERAL_EXAMPLES)


def test_general_set_of_unsupported_pair_raises_error(read_general_set):
    with pytest.raises(ModelError, match="has no en-ro"):
        read_general_set("en>ro")


def test_verify_tokenizer_rejects_different_digest(model_provider):
    version = ModelVersion("model/1", uri="", hashes=(), tokenizer="other")

    with pytest.raises(ModelError, match="tokenizer digest of model/1"):
        verify_tokenizer(model_provider.load_filler_classifier(), version)

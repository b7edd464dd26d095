"""The router's choice among the models that load."""

from itertools import permutations

import pytest

from surtitle.models.errors import ModelError
from surtitle.models.translation.router import DEFAULT_ROUTES, LLM_ROUTE, TranslationRouter
from tests.support.fake_models import FakeTranslator
from tests.support.fake_recognizers import FakeRecognizer


class FakeModelLoader:
    """Loads the translators whose names end in one of `name_suffixes`."""

    def __init__(self, name_suffixes):
        self._name_suffixes = tuple(name_suffixes)

    def load_translator(self, name):
        if not name.endswith(self._name_suffixes):
            raise ModelError(f"{name} is missing")
        return FakeTranslator(name.rpartition("/")[2])


@pytest.mark.parametrize(
    ("available_suffixes", "target_language", "expected_name"),
    [
        (["zh-en", "418M"], "en", "opus-mt-zh-en"),
        (["418M"], "en", "m2m100_418M"),
        ([], "en", "asr"),
        (["zh-en", "en-ja"], "ja", "opus-mt-zh-en + fugumt-en-ja"),
    ],
)
def test_load_model_returns_first_available_route_entry(
    available_suffixes, target_language, expected_name
):
    recognizer = FakeRecognizer("asr", translates_to_english=True)
    router = TranslationRouter(FakeModelLoader(available_suffixes), {}, lambda: recognizer)

    assert router.load_model("zh", target_language).name == expected_name


def test_load_model_rejects_recognizer_that_does_not_translate():
    router = TranslationRouter(FakeModelLoader([]), {}, lambda: FakeRecognizer("asr"))

    with pytest.raises(ModelError, match="asr does not translate speech"):
        router.load_model("zh", "en")


def test_default_routes_cover_every_pair_of_main_languages():
    router = TranslationRouter(FakeModelLoader(["418M"]), routes={}, load_speech_model=None)
    pairs = permutations(["en", "zh", "ja", "ko"], 2)

    assert {router.load_model(source, target).name for source, target in pairs} == {"m2m100_418M"}


def test_load_model_error_names_every_missing_model():
    router = TranslationRouter(FakeModelLoader([]), routes={}, load_speech_model=None)

    with pytest.raises(ModelError) as error_info:
        router.load_model("en", "ja")

    checkpoint_names = [name for name in DEFAULT_ROUTES["en-ja"] if name != LLM_ROUTE]
    assert all(name in str(error_info.value) for name in checkpoint_names)

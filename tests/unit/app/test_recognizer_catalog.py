"""The model lists, and the catalog's choice among the models that load."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from surtitle.app.recognizer_catalog import RecognizerCatalog
from surtitle.app.recognizer_lists import (
    PARAKEET,
    WHISPER_BASE,
    WHISPER_SMALL,
    WHISPER_TINY,
    WHISPER_TURBO,
    X_ASR,
    RecognizerLists,
)
from surtitle.models.errors import ModelError
from surtitle.models.progress import progress_logger
from surtitle.settings import Settings
from tests.support.fake_recognizers import FakeRecognizer, FakeRecognizerLoader

pytestmark = pytest.mark.usefixtures("default_asr_models")

WHISPER_LANGUAGES = ("en", "zh", "ko")


@pytest.fixture
def loader(tmp_path):
    """Has every default model of the CPU except X-ASR, and one with Mandarin only."""
    models = [FakeRecognizer(PARAKEET), FakeRecognizer("mandarin", "你好", languages=["zh"])]
    for name in (WHISPER_SMALL, WHISPER_BASE, WHISPER_TINY):
        models.append(FakeRecognizer(name, languages=WHISPER_LANGUAGES, aligns_words=True))
    return FakeRecognizerLoader(tmp_path, cpu=models)


def create_catalog(loader, **settings):
    return RecognizerCatalog(loader, RecognizerLists(Settings(**settings), loader.device))


def get_names(models):
    return [model.name for model in models]


@pytest.mark.parametrize(
    ("settings", "language", "expected_names"),
    [
        ({}, "zh-TW", [X_ASR, WHISPER_SMALL, WHISPER_BASE, WHISPER_TINY]),
        ({"asr_models": {"zh-Hant": ["a"]}}, "zh-TW", ["a"]),
        ({"asr_models": {"zh": ["a"]}}, "zh-TW", ["a"]),
        ({"asr_models": {"zh": ["a"]}}, "de", [PARAKEET, WHISPER_BASE, WHISPER_TINY]),
        ({"asr_model": "a"}, "zh", ["a"]),
        ({"asr_model": "a", "smaller_asr_model": "b"}, "zh", ["a", "b"]),
        ({"asr_model": "a", "smaller_asr_model": "a"}, "en", ["a"]),
        ({"smaller_asr_model": "b"}, "en", [PARAKEET, WHISPER_BASE, "b"]),
        ({"asr_models": {"*": ["a"]}, "smaller_asr_model": "b"}, "en", ["a", "b"]),
    ],
)
def test_settings_select_list_of_language(settings, language, expected_names):
    assert RecognizerLists(Settings(**settings), "cpu").get_names(language) == expected_names


def test_cuda_lists_start_mandarin_on_turbo():
    assert RecognizerLists(Settings(), "cuda").get_names("zh") == [WHISPER_TURBO, WHISPER_SMALL]


def test_get_models_before_loading_is_empty_and_loads_nothing(loader):
    assert create_catalog(loader).get_models("en") == []
    assert loader.requested_names == []


def test_get_models_omits_unavailable_and_unsupported_models(loader):
    catalog = create_catalog(loader)
    catalog.load_all()
    assert get_names(catalog.get_models("en")) == [PARAKEET, WHISPER_BASE, WHISPER_TINY]
    assert get_names(catalog.get_models("ko")) == [WHISPER_BASE, WHISPER_TINY]
    assert get_names(catalog.get_models("zh")) == [WHISPER_SMALL, WHISPER_BASE, WHISPER_TINY]


@pytest.mark.parametrize(
    ("language", "expected_requests"),
    [("en", [PARAKEET]), ("ko", [WHISPER_BASE]), ("zh", [X_ASR, WHISPER_SMALL])],
)
def test_load_best_model_stops_at_first_usable_model(loader, language, expected_requests):
    catalog = create_catalog(loader)
    model = catalog.load_best_model(language)
    assert loader.requested_names == expected_requests
    assert catalog.get_models(language) == [model]


def test_load_best_model_error_gives_reason_of_each_model(loader):
    catalog = create_catalog(loader, asr_models={"*": ["absent", "mandarin"], "en": ["absent"]})
    expected_message = "absent cannot be downloaded; mandarin does not support the language de"
    with pytest.raises(ModelError, match=expected_message):
        catalog.load_best_model("de")


@pytest.mark.parametrize(
    "load", [RecognizerCatalog.load_all, RecognizerCatalog.load_auxiliary_model]
)
def test_unavailable_pinned_model_is_not_replaced_by_default(loader, load):
    with pytest.raises(ModelError, match="absent cannot be downloaded"):
        load(create_catalog(loader, asr_model="absent"))


def test_concurrent_loads_try_and_log_unavailable_model_once(loader, caplog, monkeypatch):
    monkeypatch.setattr(progress_logger, "propagate", True)
    catalog = create_catalog(loader)
    with ThreadPoolExecutor(4) as executor:
        models = set(executor.map(catalog.load_best_model, ["zh"] * 8))
    assert get_names(models) == [WHISPER_SMALL]
    assert loader.requested_names == [X_ASR, WHISPER_SMALL]
    assert caplog.messages == [f"Skipping a recognition model: {X_ASR} cannot be downloaded"]


@pytest.mark.parametrize(
    ("settings", "expected_name"),
    [
        ({}, WHISPER_BASE),
        ({"asr_model": WHISPER_TINY}, WHISPER_TINY),
        ({"asr_model": PARAKEET}, WHISPER_BASE),
        ({"asr_model": X_ASR}, WHISPER_BASE),
    ],
)
def test_auxiliary_model_is_found_without_loading_others(loader, settings, expected_name):
    assert create_catalog(loader, **settings).load_auxiliary_model().name == expected_name
    assert loader.requested_names == [expected_name]


@pytest.mark.parametrize(
    "settings", [{"asr_model": "tuned"}, {"asr_models": {"de": ["tuned"]}}], ids=["pinned", "de"]
)
def test_model_that_is_not_listed_for_english_loads_despite_wrong_text(tmp_path, settings):
    model = FakeRecognizer("tuned", "Guten Morgen", languages=["en", "de"])
    catalog = create_catalog(FakeRecognizerLoader(tmp_path, cpu=[model]), **settings)
    assert catalog.load_best_model("de") is model


def test_english_model_with_wrong_text_is_replaced_by_its_successor(tmp_path):
    models = [FakeRecognizer(PARAKEET, "the the the"), FakeRecognizer(WHISPER_BASE)]
    catalog = create_catalog(FakeRecognizerLoader(tmp_path, cpu=models))
    assert catalog.load_best_model("en").name == WHISPER_BASE


def test_default_mandarin_model_with_wrong_text_is_replaced_by_its_successor(tmp_path):
    models = [
        FakeRecognizer(X_ASR, "the the the", languages=["en", "zh"]),
        FakeRecognizer(WHISPER_SMALL, languages=["en", "zh"]),
    ]
    catalog = create_catalog(FakeRecognizerLoader(tmp_path, cpu=models))
    assert catalog.load_best_model("zh").name == WHISPER_SMALL

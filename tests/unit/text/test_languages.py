"""Language code normalization and language pairs."""

import pytest

from surtitle.errors import UnknownLanguageError
from surtitle.text.languages import LanguagePair, get_base_language, normalize_language_code


@pytest.mark.parametrize(
    ("tag", "expected"), [("EN-us", "en"), ("zh_Hans", "zh"), ("zh-HK", "zh-TW")]
)
def test_normalize_language_code_reduces_tag_to_event_code(tag, expected):
    assert normalize_language_code(tag) == expected


def test_normalize_language_code_rejects_unknown_tag():
    with pytest.raises(UnknownLanguageError, match="'elvish'"):
        normalize_language_code("elvish")


@pytest.mark.parametrize(("language", "expected"), [("zh-TW", "zh"), ("yue", "yue")])
def test_get_base_language_returns_primary_subtag(language, expected):
    assert get_base_language(language) == expected


def test_language_pair_round_trips_through_task():
    pair = LanguagePair("zh-TW", "en")

    assert pair.task == "zh-TW>en"
    assert LanguagePair.from_task(pair.task) == pair


def test_language_pair_name_uses_base_languages():
    assert LanguagePair("zh-TW", "en").name == "zh-en"


def test_language_pair_from_name_splits_at_hyphen():
    assert LanguagePair.from_name("en-de") == LanguagePair("en", "de")


def test_language_pair_from_task_rejects_task_without_separator():
    with pytest.raises(ValueError, match="'fillers' is not a language pair"):
        LanguagePair.from_task("fillers")

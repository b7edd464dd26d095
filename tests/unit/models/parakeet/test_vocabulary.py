"""The languages of a Parakeet model, and the tokens that each may use."""

import pytest

from surtitle.models.errors import ModelError
from surtitle.models.parakeet.vocabulary import build_token_mask, get_languages
from tests.support.scripted_parakeet import (
    create_scripted_parakeet,
    join_texts,
    make_config,
    make_request,
)

MULTILINGUAL_CONFIG = make_config([" yes", " да", " ναι"])


def test_get_languages_returns_only_english_without_cyrillic_tokens():
    assert get_languages(make_config([" yes", " café"])) == ("en",)


def test_get_languages_returns_several_languages_with_cyrillic_tokens():
    assert {"en", "de", "ru", "el"} <= set(get_languages(MULTILINGUAL_CONFIG))


@pytest.mark.parametrize(
    ("language", "expected_texts"),
    [("en", [" yes"]), ("uk", [" yes", " да"]), ("el", [" yes", " ναι"])],
)
def test_build_token_mask_allows_latin_own_script_and_blank(language, expected_texts):
    config = MULTILINGUAL_CONFIG

    allowed_ids = build_token_mask(config, language).nonzero()[0].tolist()

    assert allowed_ids == [*map(config.token_texts.index, expected_texts), config.blank_token_id]


@pytest.mark.parametrize(("language", "expected_text"), [("en", " da"), ("ru", " да")])
def test_transcribe_selects_best_token_in_allowed_script(language, expected_text):
    model = create_scripted_parakeet([{" да": 0.6, " da": 0.3}])

    (hypothesis,) = model.transcribe([make_request(frame_count=1, language=language)])

    assert join_texts(hypothesis.words) == expected_text


def test_transcribe_rejects_unsupported_language():
    with pytest.raises(ModelError, match="does not support the language de"):
        create_scripted_parakeet([" yes"]).transcribe([make_request(frame_count=1, language="de")])

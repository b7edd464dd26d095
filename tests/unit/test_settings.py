"""The precedence and the validation of settings."""

import pytest

from surtitle.errors import SurtitleError
from surtitle.settings import load_settings


@pytest.fixture(autouse=True)
def config_path(tmp_path, monkeypatch):
    """The default TOML file, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "surtitle.toml"


def test_variable_overrides_file(config_path, monkeypatch):
    config_path.write_text("port = 1")
    monkeypatch.setenv("SURTITLE_PORT", "2")
    assert load_settings().port == 2


def test_flag_overrides_variable(monkeypatch):
    monkeypatch.setenv("SURTITLE_PORT", "2")
    assert load_settings(port=3).port == 3


def test_unset_flag_does_not_override_file(config_path):
    config_path.write_text("port = 1")
    assert load_settings(port=None).port == 1


def test_route_keys_are_normalized():
    settings = load_settings(routes={"EN-de": ["model"], "*": []})
    assert list(settings.routes) == ["en-de", "*"]


def test_invalid_route_key_is_named_in_error():
    with pytest.raises(SurtitleError, match="bad setting routes: the key 'german'"):
        load_settings(routes={"german": []})


def test_invalid_secret_is_not_shown_in_error():
    with pytest.raises(SurtitleError, match="bad setting secret") as error_info:
        load_settings(secret="hunter2")
    assert "hunter2" not in str(error_info.value)


@pytest.mark.usefixtures("default_asr_models")
@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"asr_models": {"elvish": ["model"]}}, "the key 'elvish' must be a language code"),
        ({"asr_models": {"de": []}}, "at least 1 item"),
        ({"asr_models": {"de": ["model"]}, "asr_model": "model"}, "set only one of the two"),
    ],
)
def test_invalid_asr_models_are_explained_in_error(settings, expected_message):
    with pytest.raises(SurtitleError, match=f"bad setting asr_models.*{expected_message}"):
        load_settings(**settings)

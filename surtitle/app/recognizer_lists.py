"""Resolves the settings to each language's ordered list of speech recognition models."""

from collections.abc import Mapping, Sequence

from surtitle.settings import ANY_LANGUAGE_KEY, Settings
from surtitle.text.languages import get_base_language

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
X_ASR = "GilgameshWind/X-ASR-zh-en"
WHISPER_TURBO = "openai/whisper-large-v3-turbo"
WHISPER_SMALL = "openai/whisper-small"
WHISPER_BASE = "openai/whisper-base"
WHISPER_TINY = "openai/whisper-tiny"

# Best first. The last entry of each list is the one that `smaller_asr_model` replaces.
DEFAULT_LISTS_BY_DEVICE: Mapping[str, Mapping[str, Sequence[str]]] = {
    "cpu": {
        ANY_LANGUAGE_KEY: [PARAKEET, WHISPER_BASE, WHISPER_TINY],
        "zh": [X_ASR, WHISPER_SMALL, WHISPER_BASE, WHISPER_TINY],
    },
    "cuda": {
        ANY_LANGUAGE_KEY: [PARAKEET, WHISPER_TURBO, WHISPER_SMALL],
        "zh": [WHISPER_TURBO, WHISPER_SMALL],
    },
}
DEFAULT_AUXILIARY_MODELS_BY_DEVICE = {"cpu": WHISPER_BASE, "cuda": WHISPER_TURBO}


class RecognizerLists:
    """The model names that `asr_model`, `asr_models` and `smaller_asr_model` select."""

    def __init__(self, settings: Settings, device: str) -> None:
        self.pinned_name = settings.asr_model
        self.default_auxiliary_name = DEFAULT_AUXILIARY_MODELS_BY_DEVICE[device]
        self.names_by_key = _resolve_lists(settings, device)
        self._default_lists = DEFAULT_LISTS_BY_DEVICE[device]

    def get_names(self, language: str) -> list[str]:
        """Return the list of `language`, or of its base language, or else the `*` list."""
        for key in (language, get_base_language(language)):
            if key in self.names_by_key:
                return self.names_by_key[key]
        return self.names_by_key[ANY_LANGUAGE_KEY]

    def get_all_names(self) -> list[str]:
        """Return the distinct names of all lists, starting with the `*` list."""
        return list(dict.fromkeys(name for names in self.names_by_key.values() for name in names))

    def is_optional(self, name: str) -> bool:
        """Return whether `name` is not pinned, and has a successor in each list that has it."""
        is_last = any(names[-1] == name for names in self.names_by_key.values())
        return name != self.pinned_name and not is_last

    def is_expected_to_know_english(self, name: str) -> bool:
        """Return False for a model that may have been fine-tuned for another language."""
        is_default = any(name in names for names in self._default_lists.values())
        return name != self.pinned_name and (is_default or name in self.get_names("en"))


def _resolve_lists(settings: Settings, device: str) -> dict[str, list[str]]:
    smaller_names = [settings.smaller_asr_model] if settings.smaller_asr_model else []
    lists: dict[str, Sequence[str]] = {}
    if settings.asr_model:
        lists[ANY_LANGUAGE_KEY] = [settings.asr_model]
    else:
        for key, names in DEFAULT_LISTS_BY_DEVICE[device].items():
            lists[key] = names[:-1] if smaller_names else names
        lists.update(settings.asr_models)
    return {key: list(dict.fromkeys([*names, *smaller_names])) for key, names in lists.items()}

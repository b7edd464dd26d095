"""Language code normalization and language pairs."""

from functools import lru_cache
from typing import NamedTuple, Self

import langcodes

from surtitle.errors import UnknownLanguageError

_TASK_SEPARATOR = ">"
_NAME_SEPARATOR = "-"


@lru_cache(maxsize=1024)
def normalize_language_code(tag: str) -> str:
    """Reduce a BCP 47 tag to the language code that events use.

    `EN-us` becomes `en`, `zh_Hans` becomes `zh`, and any traditional Chinese becomes `zh-TW`.
    """
    try:
        language = langcodes.Language.get(tag.strip()).prefer_macrolanguage()
    except ValueError:
        language = langcodes.Language.make()
    if not language.language or not language.is_valid():
        raise UnknownLanguageError(f"unknown language {tag!r}: use a code such as en, zh or de")
    if language.language == "zh" and language.maximize().script == "Hant":
        return "zh-TW"
    return language.language


def get_base_language(language: str) -> str:
    """Return the primary subtag of `language`: `zh` for `zh-TW`."""
    return language.partition("-")[0]


class LanguagePair(NamedTuple):
    """A translation direction."""

    source: str
    target: str

    @classmethod
    def from_task(cls, task: str) -> Self:
        """Parse a rollout task such as `en>zh-TW`. The codes are not normalized."""
        return cls._split_pair(task, _TASK_SEPARATOR)

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Parse a pair name such as `en-de`. The codes are not normalized."""
        return cls._split_pair(name, _NAME_SEPARATOR)

    @classmethod
    def _split_pair(cls, text: str, separator: str) -> Self:
        if separator not in text:
            raise ValueError(f"{text!r} is not a language pair such as en{separator}de")
        source, target = text.split(separator, maxsplit=1)
        return cls(source, target)

    @property
    def task(self) -> str:
        """The task identifier in rollouts and in the store, such as `en>zh-TW`."""
        return f"{self.source}{_TASK_SEPARATOR}{self.target}"

    @property
    def name(self) -> str:
        """The pair's name in the settings, which uses base languages, such as `en-zh`."""
        return _NAME_SEPARATOR.join(self.to_base())

    def to_base(self) -> LanguagePair:
        """Return the pair without script and region subtags."""
        return LanguagePair(get_base_language(self.source), get_base_language(self.target))

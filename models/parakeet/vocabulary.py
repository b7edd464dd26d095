"""The languages of a Parakeet model, and the tokens that each may use.

The model has no language input, so an accent could otherwise change the script of a word.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from surtitle.models.parakeet.config import MULTILINGUAL_LANGUAGES, ParakeetConfig

_GREEK_PATTERN = re.compile("[\u0370-\u03ff\u1f00-\u1fff]")
_CYRILLIC_PATTERN = re.compile("[\u0400-\u04ff]")
_LANGUAGES_BY_SCRIPT = {_GREEK_PATTERN: ("el",), _CYRILLIC_PATTERN: ("bg", "ru", "uk")}


def get_languages(config: ParakeetConfig) -> Sequence[str]:
    """Return the model's languages. Only the multilingual vocabulary has Cyrillic tokens."""
    is_multilingual = any(map(_CYRILLIC_PATTERN.search, config.token_texts))
    return MULTILINGUAL_LANGUAGES if is_multilingual else ("en",)


def build_token_mask(config: ParakeetConfig, language: str) -> NDArray[np.bool]:
    """Return whether each token is the blank, or text in the Latin or the language's script."""
    is_allowed = np.array([bool(text) for text in config.token_texts])
    for script_pattern, languages in _LANGUAGES_BY_SCRIPT.items():
        if language not in languages:
            is_allowed &= [script_pattern.search(text) is None for text in config.token_texts]
    is_allowed[config.blank_token_id] = True
    return is_allowed

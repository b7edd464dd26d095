"""A transducer's token list, and the languages and letter case that it implies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from surtitle.models.errors import ModelError, summarize_error

WORD_START_MARKER = "▁"
# The models have no list of languages. A vocabulary that was trained on a language has tokens for
# its most frequent words, which also distinguishes the languages that share a script.
FREQUENT_TOKENS_BY_LANGUAGE = {
    "ar": ("في", "من"),
    "bn": ("া", "র"),
    "de": ("▁und", "▁nicht"),
    "en": ("▁the", "▁and", "▁with"),
    "es": ("▁que", "▁los", "▁por"),
    "fr": ("▁les", "▁dans", "▁pour"),
    "id": ("▁yang", "▁tidak"),
    "it": ("▁che", "▁della"),
    "ja": ("の", "は", "を", "が", "で", "ん"),
    "ko": ("는", "다", "을"),
    "nl": ("▁het", "▁een", "▁niet"),
    "pt": ("▁que", "▁não"),
    "ru": ("▁что", "▁не"),
    "th": ("ที่", "ไม่"),
    "vi": ("▁của", "▁không"),
    "zh": ("的", "这", "们"),
}


class Vocabulary:
    """The tokens of a model in the order of their IDs, without special tokens such as `<blk>`."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = [token for token in tokens if not token.startswith(("<", "#"))]
        self.token_set = frozenset(self.tokens)
        characters = set("".join(self.tokens))
        self.has_lowercase = any(map(str.islower, characters))
        self.has_uppercase = any(map(str.isupper, characters))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a `tokens.txt`, in which each line has a token and its ID."""
        tokens_by_id = {}
        try:
            for line in path.read_text(encoding="utf-8").strip("\n").split("\n"):
                # The token is empty if it is a space.
                token, _, token_id = line.rstrip().replace("\t", " ").rpartition(" ")
                tokens_by_id[int(token_id)] = token.strip()
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} is not a token list: {summarize_error(error)}") from None
        return cls([token for _, token in sorted(tokens_by_id.items()) if token])

    def infer_languages(self) -> list[str]:
        """Return the languages whose most frequent words are tokens."""
        known_tokens = {token.lower() for token in self.tokens}
        known_tokens |= {token.removeprefix(WORD_START_MARKER) for token in known_tokens}
        languages = [
            language
            for language, frequent_tokens in FREQUENT_TOKENS_BY_LANGUAGE.items()
            if known_tokens.issuperset(frequent_tokens)
        ]
        if "zh" in languages:
            languages.append("zh-TW")
        return languages

    def convert_case(self, text: str) -> str:
        """Return `text` in the model's letter case, if it has only one."""
        if not self.has_lowercase:
            return text.upper()
        if not self.has_uppercase:
            return text.lower()
        return text

    def can_tokenize(self, text: str) -> bool:
        """Return whether `text` is a concatenation of tokens."""
        boundaries = [0]
        for end_index in range(1, len(text) + 1):
            if any(text[index:end_index] in self.token_set for index in reversed(boundaries)):
                boundaries.append(end_index)
        return boundaries[-1] == len(text)

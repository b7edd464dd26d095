"""Converts glossary terms to hotwords, the phrases that sherpa-onnx boosts in its beam search."""

import math
import re
from pathlib import Path
from weakref import WeakKeyDictionary

import structlog

from surtitle.models.recognition.lexicon import Lexicon
from surtitle.models.sherpa.vocabulary import WORD_START_MARKER, Vocabulary
from surtitle.text.scripts import normalize_script
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, split_into_words

HOTWORD_SEPARATOR = "/"
# Punctuation is not spoken, and sherpa-onnx parses `/`, `:`, `#` and `@` as syntax.
PUNCTUATION_PATTERN = re.compile(r"[!\"#&()*+,\-./:;?@_·，。！？：；、（）《》“”]")
# Added to a token's rank in the Zipf estimate of its probability, so that no token is free.
ZIPF_RANK_OFFSET = 10

logger = structlog.get_logger()


class HotwordFormatter:
    """Spells terms as the model with `vocabulary` writes them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._hotwords_by_lexicon: WeakKeyDictionary[Lexicon, str] = WeakKeyDictionary()
        # X-ASR has a word start marker on each Chinese character. Most other models have none.
        unspaced_tokens = list(filter(UNSPACED_SCRIPT_PATTERN.search, vocabulary.tokens))
        marked_count = sum(token.startswith(WORD_START_MARKER) for token in unspaced_tokens)
        self._has_bare_characters = marked_count < len(unspaced_tokens) / 2

    @property
    def modeling_unit(self) -> str:
        """sherpa-onnx's name for the method by which it tokenizes hotwords."""
        return "cjkchar+bpe" if self._has_bare_characters else "bpe"

    def write_token_scores(self, path: Path) -> None:
        """Write the `bpe.vocab` with which sherpa-onnx tokenizes hotwords.

        Repositories often omit the SentencePiece model. It numbers tokens in descending order of
        frequency, so their log probabilities are estimated from their ranks.
        """
        lines = [
            f"{token}\t{-math.log(rank):.4f}\n"
            for rank, token in enumerate(self._vocabulary.tokens, ZIPF_RANK_OFFSET)
        ]
        path.write_text("".join(lines), encoding="utf-8")

    def format_lexicon(self, lexicon: Lexicon | None) -> str | None:
        """Return the `hotwords` argument of `create_stream`, or None if there are no hotwords."""
        if lexicon is None:
            return None
        if lexicon not in self._hotwords_by_lexicon:
            self._hotwords_by_lexicon[lexicon] = self._format_terms(lexicon)
        hotwords = self._hotwords_by_lexicon[lexicon]
        return hotwords if hotwords else None

    def _format_terms(self, lexicon: Lexicon) -> str:
        phrases = []
        for term in lexicon.terms:
            words = self._split_term(term)
            if not self._can_tokenize(words):
                words = self._split_term(normalize_script(term, "zh"))
            if self._can_tokenize(words):
                phrases.append(" ".join(words))
        skipped_count = len(lexicon.terms) - len(phrases)
        if skipped_count:
            logger.warning(
                "glossary terms are not boosted, because the model has no tokens for them",
                skipped_count=skipped_count,
                term_count=len(lexicon.terms),
            )
        return HOTWORD_SEPARATOR.join(phrases)

    def _split_term(self, term: str) -> list[str]:
        text = self._vocabulary.convert_case(PUNCTUATION_PATTERN.sub(" ", term))
        return [word.strip() for word in split_into_words(text)]

    def _can_tokenize(self, words: list[str]) -> bool:
        """Return whether all `words` have tokens. sherpa-onnx would boost a truncated phrase."""
        for word in words:
            is_bare = self._has_bare_characters and UNSPACED_SCRIPT_PATTERN.match(word) is not None
            if not self._vocabulary.can_tokenize(word if is_bare else WORD_START_MARKER + word):
                return False
        return True

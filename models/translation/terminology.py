"""Enforces a glossary's terms in a translation, for any text translator.

A sentence is first translated unconstrained, because the model's own wording is the most fluent.
Each term that the result lacks is then replaced by a placeholder, which models copy to their
output. The sentence is translated again, and the placeholders are replaced by the target terms.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from surtitle.models.translation.base import (
    UNKNOWN_CONFIDENCE,
    TextTranslator,
    TranslatedWord,
    TranslationInput,
    TranslationResult,
)
from surtitle.text.scripts import normalize_script
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN

# Terms match on token boundaries.
TOKEN_PATTERN = re.compile(
    rf"(?=\w){UNSPACED_SCRIPT_PATTERN.pattern}"  # One character of an unspaced script.
    r"|[\uac00-\ud7af]"  # One Hangul syllable.
    rf"|(?:(?!{UNSPACED_SCRIPT_PATTERN.pattern})[\w+#])+"  # One word, such as "C++".
)
# Letter-digit pairs such as "Q3", which translation models copy unchanged.
PLACEHOLDERS = [f"{letter}{digit}" for digit, letter in product("3579", "QXZKV")]
MAX_ACRONYM_LENGTH = 4
# A word of at least this length also matches a term without its final "s".
MIN_PLURAL_LENGTH = 5


class TermMatch(NamedTuple):
    """An occurrence of a glossary term, as character offsets into the source text."""

    start: int
    stop: int
    target: str
    """The required translation."""


class _Term(NamedTuple):
    """A glossary entry: a source term and its required translation."""

    source: str
    target: str

    def accepts_case(self, text: str) -> bool:
        """Return whether `text`, which equals the term case-insensitively, is an occurrence."""
        is_acronym = self.source.isupper() and len(self.source) <= MAX_ACRONYM_LENGTH
        if is_acronym:
            # "IT" does not match "it".
            return text.isupper()
        is_proper_noun = self.source == self.target and self.source[0].isupper()
        if is_proper_noun:
            # "Will" does not match "will".
            return not text.islower()
        return True


class TermIndex:
    """A glossary for one language pair, stored as a trie of lowercase tokens."""

    def __init__(self, term_pairs: Iterable[tuple[str, str]]) -> None:
        """Index pairs of source and target terms. A later pair overrides an earlier one."""
        self._terms: dict[tuple[str, ...], _Term] = {}
        self._prefixes: set[tuple[str, ...]] = set()
        for source, target in term_pairs:
            if not target:
                continue
            tokens = tuple(TOKEN_PATTERN.findall(source.lower()))
            if tokens:
                self._terms[tokens] = _Term(source, target)
                self._prefixes.update(tokens[:length] for length in range(1, len(tokens)))

    def find_matches(self, text: str) -> list[TermMatch]:
        """Return the leftmost-longest, non-overlapping occurrences of terms in `text`."""
        tokens = list(TOKEN_PATTERN.finditer(text))
        matches: list[TermMatch] = []
        for index, token in enumerate(tokens):
            if matches and token.start() < matches[-1].stop:
                continue
            match = self._find_longest_match(text, tokens, index)
            if match is not None:
                matches.append(match)
        return matches

    def _find_longest_match(
        self, text: str, tokens: Sequence[re.Match[str]], first_index: int
    ) -> TermMatch | None:
        """Return the longest term that starts at `tokens[first_index]`."""
        start = tokens[first_index].start()
        prefix: tuple[str, ...] = ()
        longest_match = None
        for index in range(first_index, len(tokens)):
            word = tokens[index][0].lower()
            stop = tokens[index].end()
            term = self._find_term(prefix, word)
            if term is not None and term.accepts_case(text[start:stop]):
                longest_match = TermMatch(start, stop, term.target)
            prefix = (*prefix, word)
            if prefix not in self._prefixes:
                break
        return longest_match

    def _find_term(self, prefix: tuple[str, ...], last_word: str) -> _Term | None:
        """Return the term with these tokens, or its singular if `last_word` may be a plural."""
        term = self._terms.get((*prefix, last_word))
        if term is None and len(last_word) >= MIN_PLURAL_LENGTH:
            return self._terms.get((*prefix, last_word.removesuffix("s")))
        return term


def enforce_terminology(
    translator: TextTranslator,
    sentence: TranslationInput,
    unconstrained_result: TranslationResult,
    term_index: TermIndex,
    *,
    is_final: bool,
) -> TranslationResult:
    """Return a translation of `sentence` that uses the glossary's target terms.

    If `is_final`, a term whose placeholder the model drops is inserted at its aligned position.
    """
    matches = [
        match._replace(target=normalize_script(match.target, sentence.target_language))
        for match in term_index.find_matches("".join(sentence.words))
    ]
    result = unconstrained_result
    masked_matches: list[TermMatch] = []
    # A retranslation can lose a term that the previous result had, so repeat until none is new.
    while len(masked_matches) < len(PLACEHOLDERS):
        missing_matches = _find_missing_terms(sentence, result, matches)
        new_matches = [match for match in missing_matches if match not in masked_matches]
        if not new_matches:
            break
        free_placeholder_count = len(PLACEHOLDERS) - len(masked_matches)
        masked_matches = sorted(masked_matches + new_matches[:free_placeholder_count])
        result = _translate_with_placeholders(translator, sentence, masked_matches)
    if not is_final:
        return result
    words = list(result.words)
    for match in _find_missing_terms(sentence, result, matches):
        _insert_term(words, match, sentence)
    return result._replace(words=words)


def _find_missing_terms(
    sentence: TranslationInput, result: TranslationResult, matches: Sequence[TermMatch]
) -> list[TermMatch]:
    """Return the `matches` whose target term is in neither the forced words nor `result`."""
    new_words = [word.text for word in result.words]
    translation = "".join([*sentence.forced_words, *new_words]).lower()
    return [match for match in matches if match.target.lower() not in translation]


def _insert_term(words: list[TranslatedWord], match: TermMatch, sentence: TranslationInput) -> None:
    """Insert the target term before the first word aligned past it, or before the last word."""
    source_word_ends = list(accumulate(map(len, sentence.words)))
    source_index = bisect_right(source_word_ends, match.start)
    insertion_index = max(0, len(words) - 1)
    for index, word in enumerate(words):
        if word.source_index > source_index:
            insertion_index = index
            break
    text = normalize_script(f" {match.target}", sentence.target_language)
    words.insert(insertion_index, TranslatedWord(text, source_index, UNKNOWN_CONFIDENCE))


def _translate_with_placeholders(
    translator: TextTranslator, sentence: TranslationInput, matches: Sequence[TermMatch]
) -> TranslationResult:
    """Translate `sentence` with `matches` masked, and restore their target terms in the result."""
    source_text = "".join(sentence.words)
    unused_placeholders = (
        placeholder for placeholder in PLACEHOLDERS if placeholder not in source_text
    )
    target_terms = dict.fromkeys(match.target for match in matches)
    placeholder_by_term = dict(zip(target_terms, unused_placeholders, strict=False))
    masked_sentence = replace(
        sentence,
        words=_mask_source_words(sentence.words, matches, placeholder_by_term),
        forced_words=_mask_target_words(sentence.forced_words, placeholder_by_term),
        draft_words=_mask_target_words(sentence.draft_words, placeholder_by_term),
    )
    (result,) = translator.translate([masked_sentence])

    term_by_placeholder = {placeholder: term for term, placeholder in placeholder_by_term.items()}
    words = []
    for word in result.words:
        text = _restore_terms(word.text, term_by_placeholder)
        words.append(word._replace(text=normalize_script(text, sentence.target_language)))
    return result._replace(words=words)


def _mask_source_words(
    words: Sequence[str], matches: Sequence[TermMatch], placeholder_by_term: Mapping[str, str]
) -> list[str]:
    """Replace `matches` by placeholders. The word count is preserved, so alignments stay valid."""
    characters = list("".join(words))
    for start, stop, target in matches:
        characters[start:stop] = [""] * (stop - start)
        characters[start] = placeholder_by_term.get(target, target)
    word_boundaries = accumulate(map(len, words), initial=0)
    return ["".join(characters[start:stop]) for start, stop in pairwise(word_boundaries)]


def _mask_target_words(words: Sequence[str], placeholder_by_term: Mapping[str, str]) -> list[str]:
    """Replace the target terms within each of `words` by their placeholders."""
    masked_words = []
    for word in words:
        for term, placeholder in placeholder_by_term.items():
            word = word.replace(term, placeholder)
        masked_words.append(word)
    return masked_words


def _restore_terms(text: str, term_by_placeholder: Mapping[str, str]) -> str:
    """Replace the placeholders in `text` by their target terms, in a single pass."""
    if not term_by_placeholder:
        return text
    placeholder_pattern = "|".join(term_by_placeholder)
    return re.sub(placeholder_pattern, lambda match: term_by_placeholder[match[0]], text)

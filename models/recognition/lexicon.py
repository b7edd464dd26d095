"""A phonetic index of glossary terms, which finds the terms that sound like a recognized phrase."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import jellyfish
from rapidfuzz import fuzz, process

from surtitle.text.words import UNSPACED_SCRIPT_PATTERN, normalize_word

MIN_NAME_PART_LENGTH = 5
MAX_CANDIDATES = 2
# In a phonetic key, the Metaphone code is repeated this many times.
METAPHONE_WEIGHT = 2
# Maps each voiced Metaphone consonant to its unvoiced counterpart.
DEVOICING_TABLE = str.maketrans("BDGVZJ", "PTKFSX")

MIN_SIMILARITY_PERCENT = 65
# A large lexicon has a term that resembles almost any word, so its threshold is higher.
LARGE_LEXICON_SIZE = 1000
LARGE_LEXICON_MIN_SIMILARITY_PERCENT = 75

# The log probability cost of a substitution is this base plus the log of the number of terms.
BASE_SUBSTITUTION_COST = 4.0
MIN_EFFECTIVE_TERM_COUNT = 100

ROMANIZATION_CACHE_SIZE = 65_536
CANDIDATE_CACHE_SIZE = 4096


class TermCandidate(NamedTuple):
    """A glossary term, and its phonetic similarity to a phrase, from 0 to 1."""

    similarity: float
    term: str


class Lexicon:
    """The terms of one language, indexed by their phonetic keys."""

    def __init__(self, terms: Iterable[str]) -> None:
        full_terms = [term for term in terms if normalize_word(term)]
        self.terms = tuple(full_terms)
        indexed_terms = [*_split_names(full_terms), *full_terms]
        self._terms_by_key = {_compute_phonetic_key(term): term for term in indexed_terms}
        self._phonetic_keys = list(self._terms_by_key)
        self._normalized_terms = {normalize_word(term) for term in indexed_terms}
        term_count = len(self._terms_by_key)
        if term_count > LARGE_LEXICON_SIZE:
            self._min_similarity_percent = LARGE_LEXICON_MIN_SIMILARITY_PERCENT
        else:
            self._min_similarity_percent = MIN_SIMILARITY_PERCENT
        effective_term_count = max(MIN_EFFECTIVE_TERM_COUNT, term_count)
        self.substitution_cost = BASE_SUBSTITUTION_COST + math.log(effective_term_count)
        self.find_candidates = lru_cache(CANDIDATE_CACHE_SIZE)(self._find_candidates)

    def __contains__(self, text: str) -> bool:
        """Return whether `text` is a term, ignoring case, spaces and punctuation."""
        return normalize_word(text) in self._normalized_terms

    def _find_candidates(self, text: str) -> list[TermCandidate]:
        """Return the terms that sound most like `text`, except its own words and its singular."""
        matches = process.extract(
            _compute_phonetic_key(text),
            self._phonetic_keys,
            scorer=fuzz.ratio,
            score_cutoff=self._min_similarity_percent,
            limit=MAX_CANDIDATES,
        )
        excluded_terms = text.lower().split()
        normalized_text = normalize_word(text)
        if normalized_text.endswith("s"):
            excluded_terms.append(normalized_text.removesuffix("s"))
        candidates = []
        for phonetic_key, similarity_percent, _index in matches:
            term = self._terms_by_key[phonetic_key]
            if term.lower() not in excluded_terms:
                candidates.append(TermCandidate(similarity_percent / 100, term))
        return candidates


def _split_names(terms: Iterable[str]) -> list[str]:
    """Return the longer words of the title-case `terms`.

    They are indexed too, because a first name can be committed before the surname is spoken.
    """
    name_parts: list[str] = []
    for term in terms:
        if term.istitle():
            name_parts += [part for part in term.split() if len(part) >= MIN_NAME_PART_LENGTH]
    return name_parts


@lru_cache(ROMANIZATION_CACHE_SIZE)
def _romanize_text(text: str) -> str:
    """Return the lowercase letters and digits of `text`, with Chinese characters as pinyin."""
    if not UNSPACED_SCRIPT_PATTERN.search(text):
        return normalize_word(text)
    # Imported lazily: its tables use memory that other languages do not need.
    from pypinyin import lazy_pinyin

    return normalize_word("".join(lazy_pinyin(text)))


def _compute_phonetic_key(text: str) -> str:
    """Return the letters of `text`, followed by its Metaphone code `METAPHONE_WEIGHT` times.

    The letters are lowercase and the code is uppercase, so the two parts never match each other.
    """
    letters = _romanize_text(text)
    metaphone_code = jellyfish.metaphone(letters).translate(DEVOICING_TABLE)
    return letters + METAPHONE_WEIGHT * metaphone_code

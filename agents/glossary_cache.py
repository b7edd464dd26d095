"""Caches the search indices that the models use to apply a meeting's glossaries.

A `Glossary` is hashed by identity, so an updated glossary is a new cache key.
"""

from functools import lru_cache

from surtitle.models.recognition.lexicon import Lexicon
from surtitle.models.translation.terminology import TermIndex
from surtitle.schemas.glossary import Glossary

CACHE_SIZE = 128


@lru_cache(CACHE_SIZE)
def get_lexicon(glossaries: tuple[Glossary, ...], language: str) -> Lexicon | None:
    """Return the terms in `language` for contextual biasing, or None if there are no terms."""
    terms: list[str] = []
    for glossary in glossaries:
        terms.extend(term for term in glossary.get_terms(language) if term)
    return Lexicon(terms) if terms else None


@lru_cache(CACHE_SIZE)
def get_term_index(
    glossaries: tuple[Glossary, ...], source_language: str, target_language: str
) -> TermIndex:
    """Return the required translation of each term in `source_language`."""
    term_pairs: list[tuple[str, str]] = []
    for glossary in glossaries:
        source_terms = glossary.get_terms(source_language)
        target_terms = glossary.get_terms(target_language)
        term_pairs.extend(zip(source_terms, target_terms, strict=True))
    return TermIndex(term_pairs)

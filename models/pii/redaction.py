"""Finds PII and secret terms in English and Chinese text, and replaces them with placeholders."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import rjieba

from surtitle.models.pii.patterns import (
    HAN_PATTERN,
    LEFT_BOUNDARY,
    PATTERNS_BY_ENTITY_TYPE,
    RIGHT_BOUNDARY,
    TITLED_CHINESE_NAME_PATTERN,
)

NAME_ENTITY = "NAME"
SECRET_ENTITY = "SECRET"
MIN_TERM_LENGTH = 2
# The prefix of jieba's part-of-speech tags for person names.
PERSON_NAME_TAG = "nr"
# Appended to each input of the name recognizer, so that it ends like a complete sentence.
NER_INPUT_SUFFIX = " ."

# Maps texts to the (start, stop) character offsets of the person names in each of them.
type FindNames = Callable[[Sequence[str]], list[list[tuple[int, int]]]]


class PiiSpan(NamedTuple):
    """A range of characters to redact."""

    start: int
    stop: int
    entity_type: str


class Redactor:
    """Finds PII with regular expressions, a name recognizer and a tenant's secret terms."""

    def __init__(self, find_names: FindNames, secret_terms: Collection[str]) -> None:
        self._find_names = find_names
        self._secret_terms = secret_terms

    def find_spans(
        self, texts: Sequence[str], known_names: Collection[str] = (), *, use_ner: bool = True
    ) -> list[list[PiiSpan]]:
        """Return the sorted, disjoint spans to redact in each of `texts`.

        Each of `known_names` is matched in full and word by word. If `use_ner` is false, the name
        recognizer does not run.
        """
        name_terms = _expand_names(known_names)
        name_offsets_by_text: list[list[tuple[int, int]]] = [[] for _ in texts]
        if use_ner:
            # The model has no Han vocabulary and would tag some Han characters as names.
            ner_inputs = [HAN_PATTERN.sub(" ", text) + NER_INPUT_SUFFIX for text in texts]
            name_offsets_by_text = self._find_names(ner_inputs)
        return [
            self._find_text_spans(text, name_offsets, name_terms)
            for text, name_offsets in zip(texts, name_offsets_by_text, strict=True)
        ]

    def _find_text_spans(
        self, text: str, name_offsets: Sequence[tuple[int, int]], name_terms: Collection[str]
    ) -> list[PiiSpan]:
        """Return the merged spans of all detectors, which run in order of priority."""
        spans = list(_find_terms(text, self._secret_terms, SECRET_ENTITY, re.IGNORECASE))
        for entity_type, pattern in PATTERNS_BY_ENTITY_TYPE.items():
            spans.extend(PiiSpan(*match.span(), entity_type) for match in pattern.finditer(text))
        for start, stop in name_offsets:
            # A span that extends into `NER_INPUT_SUFFIX` is not a name.
            if stop <= len(text):
                spans.append(PiiSpan(start, stop, NAME_ENTITY))
        spans.extend(_find_chinese_names(text))
        spans.extend(_find_terms(text, name_terms, NAME_ENTITY))
        return _merge_overlapping_spans(spans)


def redact_parallel_texts(
    texts: Sequence[str], spans_by_text: Sequence[Sequence[PiiSpan]]
) -> list[str | None]:
    """Replace the spans of a source text and its translations with matching placeholders.

    `texts[0]` is the source. A value that was detected in any text is redacted in all of them. The
    result is None for a text whose spans do not correspond one to one to those of the source.
    """
    entity_types_by_value: dict[str, str] = {}
    for text, spans in zip(texts, spans_by_text, strict=True):
        entity_types_by_value.update(_get_entity_types_by_value(text, spans))

    merged_spans_by_text = []
    for text, spans in zip(texts, spans_by_text, strict=True):
        all_spans = list(spans)
        for value, entity_type in entity_types_by_value.items():
            all_spans.extend(_find_terms(text, [value], entity_type))
        merged_spans_by_text.append(_merge_overlapping_spans(all_spans))

    source_placeholders = _assign_placeholders(texts[0], merged_spans_by_text[0])
    return [
        _substitute_placeholders(text, spans, source_placeholders)
        for text, spans in zip(texts, merged_spans_by_text, strict=True)
    ]


def _expand_names(names: Collection[str]) -> set[str]:
    """Return `names` and their individual words, except for numbers."""
    terms = set(names)
    for name in names:
        terms.update(name.split())
    return {term for term in terms if not term.isdigit()}


def _find_terms(
    text: str, terms: Collection[str], entity_type: str, flags: re.RegexFlag = re.NOFLAG
) -> Iterator[PiiSpan]:
    """Yield the literal occurrences of `terms`. An ASCII end of a term needs a word boundary."""
    for term in terms:
        if len(term) < MIN_TERM_LENGTH or term.lower() not in text.lower():
            continue
        prefix = LEFT_BOUNDARY if term[0].isascii() else ""
        suffix = RIGHT_BOUNDARY if term[-1].isascii() else ""
        for match in re.finditer(prefix + re.escape(term) + suffix, text, flags):
            yield PiiSpan(*match.span(), entity_type)


def _find_chinese_names(text: str) -> Iterator[PiiSpan]:
    """Yield the words that jieba tags as person names, then the names with a prefix or title."""
    if not HAN_PATTERN.search(text):
        return
    offset = 0
    for word, tag in rjieba.tag(text):
        if tag.startswith(PERSON_NAME_TAG) and len(word) >= MIN_TERM_LENGTH:
            yield PiiSpan(offset, offset + len(word), NAME_ENTITY)
        offset += len(word)
    for match in TITLED_CHINESE_NAME_PATTERN.finditer(text):
        yield PiiSpan(*match.span(), NAME_ENTITY)


def _merge_overlapping_spans(spans: Sequence[PiiSpan]) -> list[PiiSpan]:
    """Merge overlapping spans into the one that starts first, or on a tie is first in `spans`."""
    merged_spans: list[PiiSpan] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged_spans and span.start < merged_spans[-1].stop:
            previous_span = merged_spans[-1]
            merged_spans[-1] = previous_span._replace(stop=max(span.stop, previous_span.stop))
        else:
            merged_spans.append(span)
    return merged_spans


def _get_entity_types_by_value(text: str, spans: Sequence[PiiSpan]) -> dict[str, str]:
    return {text[span.start : span.stop]: span.entity_type for span in spans}


def _assign_placeholders(text: str, spans: Sequence[PiiSpan]) -> dict[str, str]:
    """Map each distinct value to a placeholder that is numbered by entity type, such as `NAME1`."""
    entity_counts = Counter[str]()
    placeholders: dict[str, str] = {}
    for span in spans:
        value = text[span.start : span.stop]
        if value not in placeholders:
            entity_counts[span.entity_type] += 1
            placeholders[value] = f"{span.entity_type}{entity_counts[span.entity_type]}"
    return placeholders


def _substitute_placeholders(
    text: str, spans: Sequence[PiiSpan], source_placeholders: Mapping[str, str]
) -> str | None:
    """Return `text` with its spans replaced, or None if a span or a placeholder is unmatched.

    A value that a translation spells differently from the source takes the first unused
    placeholder of its entity type.
    """
    entity_types_by_value = _get_entity_types_by_value(text, spans)
    unused_placeholders = [
        placeholder
        for value, placeholder in source_placeholders.items()
        if value not in entity_types_by_value
    ]
    placeholders = dict(source_placeholders)
    for value, entity_type in entity_types_by_value.items():
        if value in placeholders:
            continue
        candidates = [
            placeholder
            for placeholder in unused_placeholders
            if placeholder.startswith(entity_type)
        ]
        if not candidates:
            return None
        placeholders[value] = candidates[0]
        unused_placeholders.remove(candidates[0])
    if unused_placeholders:
        return None

    for span in reversed(spans):
        placeholder = placeholders[text[span.start : span.stop]]
        text = f"{text[: span.start]}[{placeholder}]{text[span.stop :]}"
    return text

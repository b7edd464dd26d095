"""Extractive minutes, which need no language model: items are quoted lines or keywords."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from surtitle.minutes.cue_phrases import find_cue_phrase, get_subject, is_first_person
from surtitle.models.retrieval import Bm25Index, extract_stems, extract_terms
from surtitle.schemas.coaching import Citation, MinutesItem, MinutesSection
from surtitle.schemas.events import MAX_TEXT_LENGTH
from surtitle.text.words import UNSPACED_SCRIPT_PATTERN

MAX_ITEMS_PER_SECTION = 15
# A line with fewer content words is not meaningful on its own.
MIN_TERMS_PER_ITEM = 2
MAX_CITATIONS_PER_TOPIC = 3
# Without an agenda, the transcript is divided into segments, and each segment is one topic.
MAX_SEGMENT_COUNT = 8
MIN_LINES_PER_SEGMENT = 40
KEYWORDS_PER_TOPIC = 3
# A keyword's score is proportional to its length in UTF-8, up to this limit.
MAX_SCORED_KEYWORD_BYTES = 6


class SourceLine(NamedTuple):
    """A transcript line that an item can cite."""

    citation: Citation
    speaker: str
    text: str


def extract_items(
    lines: Sequence[SourceLine], section: MinutesSection, agenda: Sequence[str]
) -> list[MinutesItem]:
    """Return the items of one `section` of the minutes."""
    if section == "topics":
        return _extract_topics(lines, agenda)
    return _extract_quoted_items(lines, section)


def _extract_quoted_items(
    lines: Sequence[SourceLine], section: MinutesSection
) -> list[MinutesItem]:
    """Return the most informative distinct lines with a cue phrase, in transcript order."""
    speakers = {line.speaker for line in lines if line.speaker.strip()}
    items_by_stems: dict[frozenset[str], MinutesItem] = {}
    for line in lines:
        cue_match = find_cue_phrase(line.text, section)
        if cue_match is None or len(extract_terms(line.text)) < MIN_TERMS_PER_ITEM:
            continue
        owner = _find_owner(line, cue_match, speakers) if section == "actions" else None
        item = MinutesItem(section, line.text[:MAX_TEXT_LENGTH], [line.citation], owner)
        items_by_stems.setdefault(frozenset(extract_stems(item.text)), item)
    ranked_stem_sets = sorted(items_by_stems, key=len, reverse=True)
    selected_stem_sets = set(ranked_stem_sets[:MAX_ITEMS_PER_SECTION])
    return [item for stems, item in items_by_stems.items() if stems in selected_stem_sets]


def _find_owner(line: SourceLine, cue_match: re.Match[str], speakers: set[str]) -> str | None:
    """Return the owner of an action item: its speaker, a mentioned speaker, or its subject."""
    if is_first_person(cue_match):
        return line.speaker
    other_speakers = speakers - {line.speaker}
    for speaker in sorted(other_speakers, key=len, reverse=True):
        if _mentions_speaker(line.text, speaker):
            return speaker
    subject = get_subject(cue_match)
    # `extract_terms` drops stop words, which excludes capitalized pronouns.
    if subject and subject.istitle() and extract_terms(subject):
        return subject
    return None


def _mentions_speaker(text: str, speaker: str) -> bool:
    """Return whether `text` contains the first name of `speaker`."""
    first_name = speaker.split()[0]
    if UNSPACED_SCRIPT_PATTERN.match(speaker):
        return first_name in text
    return re.search(rf"\b{re.escape(first_name)}\b", text) is not None


def _extract_topics(lines: Sequence[SourceLine], agenda: Sequence[str]) -> list[MinutesItem]:
    """Return the agenda points that were discussed or, if none was, each segment's keywords."""
    search_index = Bm25Index([line.text for line in lines])
    all_indices = range(len(lines))
    items = []
    for agenda_point in agenda:
        citations = _find_citations(agenda_point, lines, all_indices, search_index)
        if citations:
            items.append(MinutesItem("topics", agenda_point, citations))
    if items:
        return items

    segment_length = max(MIN_LINES_PER_SEGMENT, math.ceil(len(lines) / MAX_SEGMENT_COUNT))
    segments = list(batched(all_indices, segment_length, strict=False))
    for segment, keywords in zip(segments, _extract_keywords(lines, segments), strict=True):
        title = _join_keywords(keywords)
        citations = _find_citations(title, lines, segment, search_index)
        if citations:
            items.append(MinutesItem("topics", title, citations))
    return items


def _find_citations(
    query: str, lines: Sequence[SourceLine], line_indices: Sequence[int], search_index: Bm25Index
) -> list[Citation]:
    """Cite the best matches for `query` among `line_indices`, in transcript order."""
    scores = search_index.get_scores(query)
    ranked_indices = sorted(line_indices, key=scores.__getitem__, reverse=True)
    top_indices = sorted(ranked_indices[:MAX_CITATIONS_PER_TOPIC])
    return [lines[index].citation for index in top_indices if scores[index] > 0]


def _extract_keywords(
    lines: Sequence[SourceLine], segments: Sequence[Sequence[int]]
) -> list[list[str]]:
    """Return the top terms of each segment of line indices, by length-weighted TF-IDF."""
    term_counts_by_segment = []
    document_frequencies: Counter[str] = Counter()
    for segment in segments:
        term_counts: Counter[str] = Counter()
        for index in segment:
            term_counts.update(extract_terms(lines[index].text))
        term_counts_by_segment.append(term_counts)
        document_frequencies.update(term_counts.keys())

    keywords_by_segment = []
    for term_counts in term_counts_by_segment:
        scores = {}
        for term, count in term_counts.items():
            inverse_document_frequency = math.log(1 + len(segments) / document_frequencies[term])
            length_weight = min(len(term.encode()), MAX_SCORED_KEYWORD_BYTES)
            scores[term] = count * inverse_document_frequency * length_weight
        ranked_terms = sorted(scores, key=scores.__getitem__, reverse=True)
        keywords_by_segment.append(ranked_terms[:KEYWORDS_PER_TOPIC])
    return keywords_by_segment


def _join_keywords(keywords: Sequence[str]) -> str:
    has_unspaced_script = any(UNSPACED_SCRIPT_PATTERN.search(keyword) for keyword in keywords)
    separator = "、" if has_unspaced_script else ", "
    return separator.join(keywords)

"""Terminology accuracy and chrF of translation, with and without a glossary.

PARALLEL_TEXT is a JSON Lines file with the fields `en` and `de`. The glossary's terms are mined
from it, and padded with pseudowords.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import click
import sacrebleu

from benchmarks.common.arguments import parallel_text_argument
from benchmarks.common.captioning import create_model_provider
from benchmarks.common.json_lines import read_json_lines
from benchmarks.common.results import record_result
from benchmarks.common.synthetic_data import build_padded_glossary
from surtitle.agents.translation.inference import TranslationRequest, translate_batch
from surtitle.models.translation.base import TranslationInput
from surtitle.text.words import split_into_words

# Words of at least six letters. The German ones are capitalized in mid-sentence, so they are nouns.
ENGLISH_TERM_PATTERN = re.compile(r"\b[A-Za-z]{6,}\b")
GERMAN_TERM_PATTERN = re.compile(r"(?<= )[A-ZÄÖÜ]\w{5,}")
MIN_TERM_ROW_COUNT = 2


class Term(NamedTuple):
    """An English word and a German word that occur in exactly the same rows."""

    english: str
    german: str
    row_indices: frozenset[int]


def map_row_sets_to_words(texts, word_pattern):
    """Map each set of row indices to the alphabetically last word that occurs in exactly those."""
    row_indices_by_word = defaultdict(set)
    for row_index, text in enumerate(texts):
        for word in word_pattern.findall(text):
            row_indices_by_word[word].add(row_index)
    return {frozenset(row_indices_by_word[word]): word for word in sorted(row_indices_by_word)}


def mine_terms(rows):
    """Return each `Term` that occurs in at least `MIN_TERM_ROW_COUNT` of `rows`."""
    english_words = map_row_sets_to_words([row["en"] for row in rows], ENGLISH_TERM_PATTERN)
    german_words = map_row_sets_to_words([row["de"] for row in rows], GERMAN_TERM_PATTERN)
    return [
        Term(english_word, german_words[row_indices], row_indices)
        for row_indices, english_word in english_words.items()
        if row_indices in german_words and len(row_indices) >= MIN_TERM_ROW_COUNT
    ]


def translate_text(model, text, glossaries):
    sentence = TranslationInput(
        words=split_into_words(text), source_language="en", target_language="de"
    )
    [result] = translate_batch(model, [TranslationRequest(sentence, glossaries)])
    return "".join(word.text for word in result.words)


def compute_term_accuracy_pct(terms, translations):
    """Return the share of term occurrences whose translation contains the German word."""
    occurrence_count = 0
    correct_count = 0
    for term in terms:
        for row_index in term.row_indices:
            occurrence_count += 1
            if term.german.lower() in translations[row_index].lower():
                correct_count += 1
    return round(100 * correct_count / occurrence_count, 1)


def group_row_indices(rows, terms):
    """Separate the rows that a glossary can affect from the others."""
    row_indices_by_group = {"with_terms": [], "without_terms": []}
    for row_index, row in enumerate(rows):
        has_term = any(term.english.lower() in row["en"].lower() for term in terms)
        group = "with_terms" if has_term else "without_terms"
        row_indices_by_group[group].append(row_index)
    return row_indices_by_group


@click.command(help=__doc__)
@parallel_text_argument
def main(parallel_text_path):
    rows = read_json_lines(parallel_text_path)
    terms = mine_terms(rows)
    glossary = build_padded_glossary([[term.english, term.german] for term in terms])
    row_indices_by_group = group_row_indices(rows, terms)
    model = create_model_provider().create_router().load_model("en", "de")
    glossaries_by_condition = {"baseline": (), "glossary": (glossary,)}
    for condition, glossaries in glossaries_by_condition.items():
        translations = [translate_text(model, row["en"], glossaries) for row in rows]
        metrics = {
            "term_count": len(terms),
            "term_accuracy_pct": compute_term_accuracy_pct(terms, translations),
        }
        for group, row_indices in row_indices_by_group.items():
            hypotheses = [translations[index] for index in row_indices]
            references = [rows[index]["de"] for index in row_indices]
            chrf = sacrebleu.corpus_chrf(hypotheses, [references])
            metrics[f"chrf_rows_{group}"] = round(chrf.score, 1)
        record_result(f"glossary_translation:{condition}", metrics)


if __name__ == "__main__":
    main()

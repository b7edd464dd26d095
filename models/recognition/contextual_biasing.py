"""Contextual biasing: replaces recognized phrases with glossary terms that sound like them.

The lexicon selects a few candidates among thousands of terms. The model then scores each candidate
against the audio, with a bonus that offsets the low prior probability of a rare spelling.
`apply_glossary_bias` runs all steps for an attention decoder. A transducer combines them itself.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from surtitle.models.recognition.lexicon import Lexicon, TermCandidate
from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest
from surtitle.text.words import (
    UNSPACED_SCRIPT_PATTERN,
    is_punctuation,
    normalize_word,
    split_into_words,
)

MAX_PHRASE_WORDS = 3
# In a script without spaces, a recognized word is usually a single character.
MAX_UNSPACED_PHRASE_WORDS = 6
LOW_CONFIDENCE_THRESHOLD = 0.5
TRAILING_PUNCTUATION = ",.?!;:，。？！、；："

# Bonuses and costs are in log probability.
BONUS_PER_LETTER = 2.9
MAX_BONUS_LETTERS_PER_TOKEN = 3
BONUS_PER_UNSPACED_TOKEN = 4.5
DISSIMILARITY_COST = 5.0
# Prevents the logarithm of a zero confidence.
CONFIDENCE_EPSILON = 1e-9

type Tokenize = Callable[[Sequence[str]], Sequence[int]]
# Takes the preceding words and the words to score. Returns the log probability of the latter.
type ScoreWords = Callable[[Sequence[str], Sequence[str]], Generator[Any, Any, float]]
# The margin of each scored substitution, keyed by the phrase with its adjacent words and the term.
type MarginCache = dict[tuple[str, str], float]


class PhraseMatch(NamedTuple):
    """The phrase `words[start_index:end_index]`, and a term that sounds like it."""

    start_index: int
    end_index: int
    phrase: str
    candidate: TermCandidate

    @property
    def replacement(self) -> str:
        """The term with a leading space, and the possessive and punctuation of the phrase."""
        term = self.candidate.term
        unpunctuated_phrase = self.phrase.rstrip(TRAILING_PUNCTUATION)
        punctuation = self.phrase[len(unpunctuated_phrase) :]
        replacement = term if UNSPACED_SCRIPT_PATTERN.match(term) else f" {term}"
        if _is_possessive(unpunctuated_phrase, term):
            replacement += "'s"
        return replacement + punctuation


class Substitution(NamedTuple):
    """A scored match. Instances sort by `margin` first."""

    margin: float
    """The log odds of the replacement against the recognized phrase."""
    match: PhraseMatch


def apply_glossary_bias(
    lexicon: Lexicon,
    words: list[TimedWord],
    eligible_count: int,
    score_words: ScoreWords,
    tokenize: Tokenize,
    margin_cache: MarginCache,
) -> Generator[Any, Any, list[TimedWord]]:
    """Return `words`, with terms substituted among the first `eligible_count` of them.

    `margin_cache` is updated, so that later passes over the same audio need no rescoring.
    """
    texts = [word.text for word in words]
    substitutions = []
    for match in find_matches(lexicon, words[:eligible_count], LOW_CONFIDENCE_THRESHOLD):
        start_index, end_index, _, candidate = match
        context_start_index = max(0, start_index - 1)
        phrase_in_context = "".join(texts[context_start_index : end_index + 1])
        cache_key = (phrase_in_context, candidate.term)
        if cache_key not in margin_cache:
            # Both scores include the next word, whose probability depends on the phrase.
            scored_texts = [match.replacement, *texts[end_index : end_index + 1]]
            replacement_logprob = yield from score_words(texts[:start_index], scored_texts)
            original_logprob = sum_log_confidences(words[start_index : end_index + 1])
            prior_log_odds = compute_prior_log_odds(lexicon, match, tokenize)
            margin_cache[cache_key] = replacement_logprob - original_logprob + prior_log_odds
        substitutions.append(Substitution(margin_cache[cache_key], match))

    biased_words = list(words)
    for substitution in select_substitutions(substitutions):
        replaced_range = slice(substitution.match.start_index, substitution.match.end_index)
        biased_words[replaced_range] = build_replacement_words(substitution, words[replaced_range])
    return biased_words


def count_eligible_words(words: Sequence[TimedWord], request: TranscriptionRequest) -> int:
    """Return the number of leading `words` that may be replaced.

    The last word of incomplete audio may be truncated.
    """
    return len(words) if request.is_complete else max(0, len(words) - 1)


def find_matches(
    lexicon: Lexicon, words: Sequence[TimedWord], low_confidence_threshold: float
) -> Iterator[PhraseMatch]:
    """Yield the candidates of each short phrase in `words`. No phrase spans punctuation."""
    for start_index, first_word in enumerate(words):
        is_unspaced = UNSPACED_SCRIPT_PATTERN.match(first_word.text) is not None
        max_length = MAX_UNSPACED_PHRASE_WORDS if is_unspaced else MAX_PHRASE_WORDS
        max_end_index = min(start_index + max_length, len(words))
        for end_index in range(start_index + 1, max_end_index + 1):
            phrase_words = words[start_index:end_index]
            if _may_be_misrecognized(phrase_words, low_confidence_threshold):
                phrase = "".join(word.text for word in phrase_words)
                for candidate in _find_phrase_candidates(lexicon, phrase, phrase_words):
                    yield PhraseMatch(start_index, end_index, phrase, candidate)
            last_character = phrase_words[-1].text[-1]
            if is_punctuation(last_character.encode()):
                break


def _may_be_misrecognized(words: Sequence[TimedWord], low_confidence_threshold: float) -> bool:
    """Return whether `words` are all capitalized, like a name, or one has a low confidence."""
    if all(word.text.lstrip()[:1].isupper() for word in words):
        return True
    return min(word.confidence for word in words) < low_confidence_threshold


def _find_phrase_candidates(
    lexicon: Lexicon, phrase: str, phrase_words: Sequence[TimedWord]
) -> list[TermCandidate]:
    """Return the terms that may replace `phrase`.

    A phrase that is or contains a term can change only in case, spacing and punctuation.
    """
    candidates = lexicon.find_candidates(phrase)
    contains_term = phrase in lexicon or any(word.text in lexicon for word in phrase_words)
    if not contains_term:
        return candidates
    return [candidate for candidate in candidates if _is_formatting_variant(phrase, candidate.term)]


def _is_formatting_variant(phrase: str, term: str) -> bool:
    """Return whether `phrase` differs from `term` only in case, spacing or punctuation."""
    return normalize_word(phrase) == normalize_word(term) and term not in phrase


def _is_possessive(phrase: str, term: str) -> bool:
    """Return whether `phrase` ends with an "'s" that is not the last sound of `term`."""
    if not phrase.endswith("'s") or term.endswith("s"):
        return False
    return not term.endswith("x") or phrase.removesuffix("'s").endswith(("s", "x"))


def sum_log_confidences(words: Sequence[TimedWord]) -> float:
    """Return the log probability of `words`, without that of their punctuation."""
    return sum(math.log(word.confidence + CONFIDENCE_EPSILON) for word in words)


def compute_prior_log_odds(lexicon: Lexicon, match: PhraseMatch, tokenize: Tokenize) -> float:
    """Return the part of the margin of `match` that does not depend on the audio."""
    similarity, term = match.candidate
    bonus = _compute_rarity_bonus(term, match.phrase, tokenize)
    cost = lexicon.substitution_cost + DISSIMILARITY_COST * (1 - similarity)
    return bonus - cost


def _compute_rarity_bonus(term: str, phrase: str, tokenize: Tokenize) -> float:
    """Return the bonus for the spelling of `term`.

    A word has no bonus if it is already in `phrase`, or is common enough to be a single token.
    """
    if UNSPACED_SCRIPT_PATTERN.match(term):
        return BONUS_PER_UNSPACED_TOKEN * len(tokenize([term]))
    recognized_words = phrase.lower().split()
    letter_count = 0
    for word in term.split():
        if word.lower() in recognized_words:
            continue
        token_count = len(tokenize([f" {word}"]))
        if token_count > 1:
            letter_count += min(len(word), MAX_BONUS_LETTERS_PER_TOKEN * token_count)
    return BONUS_PER_LETTER * letter_count


def select_substitutions(substitutions: Sequence[Substitution]) -> list[Substitution]:
    """Return the substitutions with a positive margin that overlap no better one that is selected.

    They are ordered from last to first, so that applying one does not shift the others' indices.
    """
    selected_substitutions = []
    replaced_indices: set[int] = set()
    for substitution in sorted(substitutions, reverse=True):
        indices = range(substitution.match.start_index, substitution.match.end_index)
        if substitution.margin > 0 and replaced_indices.isdisjoint(indices):
            replaced_indices.update(indices)
            selected_substitutions.append(substitution)
    return sorted(selected_substitutions, key=attrgetter("match.start_index"), reverse=True)


def build_replacement_words(
    substitution: Substitution, replaced_words: Sequence[TimedWord]
) -> list[TimedWord]:
    """Split the replacement into words that equally share the duration of `replaced_words`."""
    replacement = substitution.match.replacement
    texts = split_into_words(replacement)
    if not replacement.startswith(" "):
        texts[0] = texts[0].lstrip()
    start_ms = replaced_words[0].start_ms
    duration_ms = replaced_words[-1].end_ms - start_ms
    # The sigmoid converts the log odds to a probability.
    confidence = 1 / (1 + math.exp(-substitution.margin))
    replacement_words = []
    for index, text in enumerate(texts):
        word_start_ms = start_ms + duration_ms * index // len(texts)
        word_end_ms = start_ms + duration_ms * (index + 1) // len(texts)
        replacement_words.append(TimedWord(text, word_start_ms, word_end_ms, confidence))
    return replacement_words

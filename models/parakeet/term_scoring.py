"""Contextual biasing for Parakeet: scores glossary terms over the frames of the recognized phrase.

The words of a substituted term share the decoder's state after that phrase, so a later pass never
resumes inside it. See `ParakeetStream`.
"""

import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tokenizers import Tokenizer

from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.decoding import DecodingInput
from surtitle.models.parakeet.lattice import ScoringInput, score_token_sequences
from surtitle.models.parakeet.runtime import EncodedFrames
from surtitle.models.parakeet.words import DecodedWord
from surtitle.models.recognition.contextual_biasing import (
    PhraseMatch,
    Substitution,
    build_replacement_words,
    compute_prior_log_odds,
    count_eligible_words,
    find_matches,
    select_substitutions,
    sum_log_confidences,
)
from surtitle.models.recognition.lexicon import Lexicon
from surtitle.models.recognition.requests import TranscriptionRequest

# A lowercase phrase is matched only below this confidence. Parakeet's are higher than Whisper's.
LOW_CONFIDENCE_THRESHOLD = 0.8
# A term is scored over the phrase's frames, and this many frames of a pause on each side.
PADDING_FRAMES = 2
# The lattice score of a recognized phrase is rarely further below its summed log confidences.
MAX_CONFIDENCE_ERROR = 3.0
LEXICON_CACHE_SIZE = 128


class MarginKey(NamedTuple):
    """Identifies a match across the passes over one stream."""

    previous_text: str
    phrase: str
    term: str


class BiasingInput(NamedTuple):
    """One stream's recognized words in one pass."""

    request: TranscriptionRequest
    decoding_input: DecodingInput
    words: list[DecodedWord]
    margins: dict[MarginKey, float]
    """The margins of the previous pass, which are replaced with those of this pass."""


class _Comparison(NamedTuple):
    """A match whose margin is not cached."""

    margins: dict[MarginKey, float]
    key: MarginKey
    prior_log_odds: float
    replacement_input: ScoringInput


class TermScorer:
    """Substitutes glossary terms in Parakeet's hypotheses. Threads can share it."""

    def __init__(self, config: ParakeetConfig, tokenizer: Tokenizer) -> None:
        self._config = config
        self._tokenizer = tokenizer
        self._known_characters = set("".join(config.token_texts))
        self._get_scorable_lexicon = lru_cache(LEXICON_CACHE_SIZE)(self._build_scorable_lexicon)

    def substitute_terms(
        self, encoded: EncodedFrames, inputs: Sequence[BiasingInput]
    ) -> list[list[DecodedWord]]:
        """Return the words of each input, with terms from the lexicon of its request, if any."""
        match_lists = []
        comparisons = []
        for biasing_input in inputs:
            matches, new_comparisons = self._retrieve_matches(biasing_input)
            match_lists.append(matches)
            comparisons += new_comparisons
        self._compute_margins(encoded, comparisons)
        return list(map(_apply_matches, inputs, match_lists, strict=True))

    def _retrieve_matches(
        self, biasing_input: BiasingInput
    ) -> tuple[list[PhraseMatch], list[_Comparison]]:
        """Return the matches, and those that need scoring. Evict the margins of other matches."""
        request, _, decoded_words, margins = biasing_input
        if request.lexicon is None:
            return [], []
        lexicon = self._get_scorable_lexicon(request.lexicon)
        words = [decoded_word.word for decoded_word in decoded_words]
        eligible_words = words[: count_eligible_words(words, request)]
        previous_margins = margins.copy()
        margins.clear()
        matches = []
        comparisons = []
        for match in find_matches(lexicon, eligible_words, LOW_CONFIDENCE_THRESHOLD):
            key = _get_margin_key(biasing_input, match)
            if match.start_index == 0 and _starts_in_previous_word(lexicon, match, key):
                continue
            matches.append(match)
            if key in previous_margins:
                margins[key] = previous_margins[key]
                continue
            prior = compute_prior_log_odds(lexicon, match, self._tokenize)
            log_confidence = sum_log_confidences(words[match.start_index : match.end_index])
            replacement_input = ScoringInput(
                _select_frames(biasing_input, match),
                self._tokenize([match.replacement]),
                min_logprob=log_confidence - MAX_CONFIDENCE_ERROR - prior,
            )
            comparisons.append(_Comparison(margins, key, prior, replacement_input))
        return matches, comparisons

    def _compute_margins(self, encoded: EncodedFrames, comparisons: Sequence[_Comparison]) -> None:
        """Store each margin. A recognized phrase is scored only if its term could outscore it."""
        replacement_inputs = [comparison.replacement_input for comparison in comparisons]
        replacement_logprobs = score_token_sequences(self._config, encoded, replacement_inputs)
        viable_comparisons = []
        phrase_inputs = []
        for comparison, logprob in zip(comparisons, replacement_logprobs, strict=True):
            margins, key, prior_log_odds, replacement_input = comparison
            margins[key] = -math.inf
            if logprob > replacement_input.min_logprob:
                viable_comparisons.append((comparison, logprob + prior_log_odds))
                token_ids = self._tokenize([key.phrase])
                phrase_inputs.append(ScoringInput(replacement_input.decoding_input, token_ids))
        phrase_logprobs = score_token_sequences(self._config, encoded, phrase_inputs)
        for (comparison, score), logprob in zip(viable_comparisons, phrase_logprobs, strict=True):
            comparison.margins[comparison.key] = score - logprob

    def _tokenize(self, words: Sequence[str]) -> list[int]:
        """Return the tokens of `words`, without the symbols that the vocabulary lacks."""
        spelling = self._remove_unknown_diacritics("".join(words)).strip()
        token_ids = self._tokenizer.encode(spelling, add_special_tokens=False).ids
        return [token_id for token_id in token_ids if self._config.token_texts[token_id]]

    def _remove_unknown_diacritics(self, text: str) -> str:
        """Replace each character that the vocabulary lacks with its base character."""
        return "".join(
            character
            if character in self._known_characters
            else unicodedata.normalize("NFKD", character)[0]
            for character in text
        )

    def _build_scorable_lexicon(self, lexicon: Lexicon) -> Lexicon:
        """Return `lexicon` without the terms that have a letter outside the vocabulary.

        They cannot be scored, and would displace other candidates in the retrieval.
        """
        terms = [term for term in lexicon.terms if self._is_scorable(term)]
        return lexicon if len(terms) == len(lexicon.terms) else Lexicon(terms)

    def _is_scorable(self, term: str) -> bool:
        unknown_characters = set(self._remove_unknown_diacritics(term)) - self._known_characters
        return not any(character.isalnum() for character in unknown_characters)


def _get_margin_key(biasing_input: BiasingInput, match: PhraseMatch) -> MarginKey:
    previous_text = ""
    if match.start_index > 0:
        previous_text = biasing_input.words[match.start_index - 1].word.text
    elif biasing_input.request.forced_words:
        previous_text = biasing_input.request.forced_words[-1].text
    return MarginKey(previous_text, match.phrase, match.candidate.term)


def _starts_in_previous_word(lexicon: Lexicon, match: PhraseMatch, key: MarginKey) -> bool:
    """Return whether the term is more similar to the phrase together with its previous word.

    If that word is committed, a substitution would repeat the start of the term.
    """
    return any(
        candidate.term == key.term and candidate.similarity > match.candidate.similarity
        for candidate in lexicon.find_candidates(key.previous_text + key.phrase)
    )


def _select_frames(biasing_input: BiasingInput, match: PhraseMatch) -> DecodingInput:
    """Return the frames of the phrase, with the decoder's state before it."""
    _, decoding_input, words, _ = biasing_input
    state = decoding_input.state
    if match.start_index > 0:
        state = words[match.start_index - 1].next_state
    start_frame = max(state.frame, words[match.start_index].start_frame - PADDING_FRAMES)
    end_frame = words[match.end_index - 1].next_state.frame + PADDING_FRAMES
    if match.end_index < len(words):
        end_frame = min(end_frame, words[match.end_index].start_frame)
    # Several words can be emitted at one frame, so the range could be empty.
    end_frame = min(max(end_frame, start_frame + 1), decoding_input.end_frame)
    start_frame = min(start_frame, end_frame - 1)
    return decoding_input._replace(state=state._replace(frame=start_frame), end_frame=end_frame)


def _apply_matches(
    biasing_input: BiasingInput, matches: Sequence[PhraseMatch]
) -> list[DecodedWord]:
    """Return the input's words, with the substitutions whose margins are positive."""
    substitutions = [
        Substitution(biasing_input.margins[_get_margin_key(biasing_input, match)], match)
        for match in matches
    ]
    words = list(biasing_input.words)
    for substitution in select_substitutions(substitutions):
        replaced_range = slice(substitution.match.start_index, substitution.match.end_index)
        replaced_words = words[replaced_range]
        term_words = build_replacement_words(substitution, [word.word for word in replaced_words])
        next_state = replaced_words[-1].next_state
        words[replaced_range] = [DecodedWord(word, next_state) for word in term_words]
    return words

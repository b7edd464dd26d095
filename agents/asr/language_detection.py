"""Decides each phrase's language from a detector's probabilities and the speaker's history.

Scores and thresholds are natural logarithms of odds.
"""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from surtitle.text.languages import get_base_language

# If any language is allowed, all others need this much more evidence until they have been spoken.
# The detector otherwise mistakes an accent for a language.
COMMON_LANGUAGES = ("en", "zh")
UNEXPECTED_LANGUAGE_COST = 2.5
# The detector is unreliable on a shorter phrase, which may also be a single foreign word.
MIN_RELIABLE_MS = 1500
# On such a phrase, it favors English by this much.
SHORT_PHRASE_ENGLISH_BIAS = 1.0
# The evidence that ends the detection before the end of a phrase, and that changes the language.
MIN_KEEP_SCORE = 2.0
MIN_SWITCH_SCORE = 3.5
MIN_RELIABLE_SWITCH_SCORE = 1.5
# In noise, the probabilities are spread over many languages, and their order means nothing.
MIN_SWITCH_PROBABILITY = 0.4
# A result is ambiguous if the two best languages differ by less than this.
AMBIGUITY_SCORE = 0.3
PROBABILITY_EPSILON = 1e-12


class Verdict(Enum):
    """What a detection implies for a phrase."""

    UNDECIDED = auto()
    """More of the phrase is needed."""
    KEEP = auto()
    CONTESTED = auto()
    """Another language is more probable, but not by enough. The transcript decides."""
    SWITCH = auto()


class Detection(NamedTuple):
    """A verdict, and the most probable language."""

    verdict: Verdict
    language: str


class LanguageTracker:
    """One track's language, with hysteresis against false switches."""

    def __init__(self) -> None:
        self.language: str | None = None
        """The language of the open utterance, or None before the first detection."""
        self.allowed_languages: Sequence[str] = ()
        self.is_ambiguous = False
        """Whether the last detection's two best languages were within `AMBIGUITY_SCORE`."""
        self.established_language: str | None = None
        """The language of the last phrase that was long enough to be reliable."""
        self._is_restricted = False
        self._spoken_languages: set[str] = set()

    def start_segment(self, allowed_languages: Sequence[str], *, is_restricted: bool) -> None:
        """Expect the established language. `is_restricted` means that a user listed them."""
        self.allowed_languages = allowed_languages
        self._is_restricted = is_restricted
        self.is_ambiguous = False
        if len(allowed_languages) == 1:
            self.establish_language(allowed_languages[0])
        elif self.established_language not in allowed_languages:
            self.established_language = None
        if self.established_language is not None:
            self.language = self.established_language
        elif self.language not in allowed_languages:
            self.language = None

    def establish_language(self, language: str) -> None:
        """Record `language` as the one that the speaker is expected to continue in."""
        self.established_language = language
        self._spoken_languages.add(language)

    def judge_phrase(
        self, probabilities: Mapping[str, float], voiced_ms: int, *, is_last: bool
    ) -> Detection:
        """Return the verdict on `voiced_ms` of a phrase. With `is_last`, it is not UNDECIDED."""
        is_reliable = voiced_ms >= MIN_RELIABLE_MS
        scores = self._compute_scores(probabilities, is_reliable=is_reliable)
        best_language, second_language, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
        lead = scores[best_language] - scores[second_language]
        self.is_ambiguous = lead < AMBIGUITY_SCORE

        is_diffuse = probabilities[best_language] < MIN_SWITCH_PROBABILITY
        is_new = best_language not in (self.language, self.established_language)
        if is_diffuse and is_new and self.language is not None and self.established_language:
            return Detection(Verdict.KEEP if is_last else Verdict.UNDECIDED, self.language)
        if self.language in (None, "en") and self._may_be_accented_english(best_language, scores):
            self.language = "en"
            if is_last:
                return Detection(Verdict.CONTESTED, best_language)
            return Detection(Verdict.UNDECIDED, "en")

        verdict = Verdict.UNDECIDED
        if best_language == self.language and (is_last or lead >= MIN_KEEP_SCORE):
            verdict = Verdict.KEEP
        elif best_language != self.language:
            gain = lead if self.language is None else scores[best_language] - scores[self.language]
            verdict = self._judge_switch(best_language, gain, is_reliable, is_last=is_last)
        has_enough_evidence = is_reliable
        if self.established_language is None:
            has_enough_evidence = is_reliable or lead >= MIN_KEEP_SCORE
        is_accepted = verdict in (Verdict.KEEP, Verdict.SWITCH) and not self.is_ambiguous
        if is_accepted and (has_enough_evidence or not is_last):
            self.establish_language(best_language)
        return Detection(verdict, best_language)

    def _may_be_accented_english(self, language: str, scores: Mapping[str, float]) -> bool:
        """Return whether the evidence for `language` could come from a Chinese accent."""
        if get_base_language(language) != "zh" or self.established_language == language:
            return False
        return "en" in scores and scores[language] - scores["en"] < MIN_SWITCH_SCORE

    def _judge_switch(
        self, language: str, gain: float, is_reliable: bool, *, is_last: bool
    ) -> Verdict:
        """Return the verdict on `language`, whose score exceeds the current one's by `gain`."""
        if gain >= MIN_SWITCH_SCORE:
            return Verdict.SWITCH
        if not is_last:
            return Verdict.UNDECIDED
        if self.established_language in (None, language):
            return Verdict.SWITCH
        if is_reliable and gain >= MIN_RELIABLE_SWITCH_SCORE:
            return Verdict.SWITCH
        return Verdict.CONTESTED

    def _compute_scores(
        self, probabilities: Mapping[str, float], *, is_reliable: bool
    ) -> dict[str, float]:
        scores = {}
        for language, probability in probabilities.items():
            score = math.log(probability + PROBABILITY_EPSILON)
            if not self._is_expected(language):
                score -= UNEXPECTED_LANGUAGE_COST
            if language == "en" and not is_reliable:
                score -= SHORT_PHRASE_ENGLISH_BIAS
            scores[language] = score
        return scores

    def _is_expected(self, language: str) -> bool:
        if self._is_restricted or language in self._spoken_languages:
            return True
        return get_base_language(language) in COMMON_LANGUAGES

"""Segments one speaker's words into subtitle cues.

Like Knuth-Plass line breaking, it assigns a cost to each possible break, and finds the sequence
of cue and line breaks with the lowest total cost by dynamic programming.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple

import budoux

from surtitle.schemas.events import Word
from surtitle.text.languages import get_base_language

# By language. The key "*" applies to all other languages.
DEFAULT_CHARACTERS_PER_LINE = {"*": 42, "zh": 16, "ko": 16, "ja": 13}
DEFAULT_CHARACTERS_PER_SECOND = {"*": 20, "zh": 9, "ko": 12, "ja": 4}

# A pause of at least this length is treated as a phrase boundary.
MIN_PHRASE_PAUSE_MS = 300
# A longer pause ends the cue.
MAX_PAUSE_IN_CUE_MS = 1500

# The cost of a cue break, by its context.
AFTER_SENTENCE_COST = 0
AFTER_CLAUSE_COST = 3
BEFORE_PHRASE_COST = 6
BETWEEN_WORDS_COST = 10
AFTER_FUNCTION_WORD_COST = 25
INSIDE_CJK_PHRASE_COST = 100
FORBIDDEN_BREAK_COST = 1000
# The cost of a line break, relative to a cue break in the same position.
LINE_BREAK_WEIGHT = 0.5

# The costs of a cue as a whole.
BASE_CUE_COST = 4
SHORT_CUE_COST = 8
INNER_SENTENCE_END_COST = 5
LINE_IMBALANCE_COST = 3

_PHRASE_PARSER_LOADERS: dict[str, Callable[[], budoux.Parser]] = {
    "zh": budoux.load_default_simplified_chinese_parser,
    "zh-TW": budoux.load_default_traditional_chinese_parser,
    "ja": budoux.load_default_japanese_parser,
}
_PHRASE_START_PATTERN = re.compile(
    r"and|but|or|so|because|that|which|who|when|while|if|to|of|in|on|at|for|with|from|about"
)
# Words that should stay on the same line as the next word.
_FUNCTION_WORD_PATTERN = re.compile(
    rf"a|an|the|my|our|your|his|their|i|we|mrs?\.|dr\.|{_PHRASE_START_PATTERN.pattern}"
)
# Characters that must not start a line: closing punctuation, and Japanese kinsoku characters.
_NO_LINE_START_PATTERN = re.compile(
    r"\s*[,.;:?!%)\]}»”’，。、；：？！）」』》ー々ぁぃぅぇぉっゃゅょァィゥェォッャュョ]"
)
_SENTENCE_END_PATTERN = re.compile(r"[.?!。？！][\"”’」]?$")
_CLAUSE_END_PATTERN = re.compile(r"[,;:，、；：]$")


@dataclass(frozen=True)
class CueRules:
    """The `cues` setting. `width` and `reading_speed` override the defaults by language."""

    max_lines: int = 2
    width: dict[str, int] = field(default_factory=dict)
    """Characters per line."""
    shortest_ms: int = 800
    longest_ms: int = 7000
    reading_speed: dict[str, int] = field(default_factory=dict)
    """Characters per second."""

    def __post_init__(self) -> None:
        _require_positive("max_lines", self.max_lines)
        _require_positive("shortest_ms", self.shortest_ms)
        for language, width in self.width.items():
            _require_positive(f"width[{language!r}]", width)
        for language, reading_speed in self.reading_speed.items():
            _require_positive(f"reading_speed[{language!r}]", reading_speed)
        if self.shortest_ms > self.longest_ms:
            raise ValueError(
                f"shortest_ms ({self.shortest_ms}) must not exceed longest_ms ({self.longest_ms})"
            )


def _require_positive(name: str, value: int) -> None:
    if value < 1:
        raise ValueError(f"{name} must be positive, got {value}")


@dataclass
class Cue:
    """Lines of text that are displayed together."""

    start_ms: int
    end_ms: int
    lines: list[str]
    speaker: str | None = None


class _LineLayout(NamedTuple):
    """The line breaks within one cue. Layouts are ordered by cost."""

    cost: float
    line_breaks: tuple[int, ...]


class _Segmentation(NamedTuple):
    """A segmentation of a prefix of the words, represented by its last cue. Ordered by cost."""

    total_cost: float
    last_cue_start: int
    line_breaks: tuple[int, ...] = ()


def _get_language_setting(settings: dict[str, int], language: str) -> int:
    """Return the value for `language`, falling back to its base language and then to "*"."""
    for key in (language, get_base_language(language)):
        if key in settings:
            return settings[key]
    return settings["*"]


@cache
def _get_phrase_parser(language: str) -> budoux.Parser:
    return _PHRASE_PARSER_LOADERS[language]()


def _find_phrase_boundaries(text: str, language: str) -> set[int] | None:
    """Return the character offsets of phrase boundaries, or None if `language` has no parser."""
    if language not in _PHRASE_PARSER_LOADERS:
        return None
    phrases = _get_phrase_parser(language).parse(text)
    return set(accumulate(map(len, phrases)))


class CueSegmenter:
    """Computes the cues for a sequence of words.

    `start` and `end` parameters are half-open ranges of word indices. A break at index `i` is
    between the words `i - 1` and `i`.
    """

    def __init__(self, words: Sequence[Word], language: str, rules: CueRules) -> None:
        self._words = words
        self._rules = rules
        self._characters_per_line = _get_language_setting(
            DEFAULT_CHARACTERS_PER_LINE | rules.width, language
        )
        self._characters_per_second = _get_language_setting(
            DEFAULT_CHARACTERS_PER_SECOND | rules.reading_speed, language
        )
        self._text = "".join(word.text for word in words)
        self._character_offsets = list(accumulate((len(word.text) for word in words), initial=0))
        self._phrase_boundaries = _find_phrase_boundaries(self._text, language)
        inner_break_costs = [self._compute_break_cost(index) for index in range(1, len(words))]
        # The breaks before the first word and after the last word cost nothing.
        self._break_costs = [0, *inner_break_costs, 0]
        self._max_line_ends = [self._find_max_line_end(start) for start in range(len(words))]
        self._layout_cache: dict[tuple[int, int, int], _LineLayout] = {}

    def build_cues(self) -> list[Cue]:
        """Return the cues in chronological order. They do not overlap."""
        # `segmentations[end]` is the optimal segmentation of the first `end` words.
        segmentations = [_Segmentation(total_cost=0, last_cue_start=0)]
        for end in range(1, len(self._words) + 1):
            segmentations.append(self._find_best_segmentation(end, segmentations))
        cues = self._reconstruct_cues(segmentations)
        self._adjust_display_times(cues)
        return cues

    def _compute_break_cost(self, index: int) -> int:
        """Return the cost of a cue break at `index`, from the two adjacent words."""
        previous_word = self._words[index - 1]
        next_word = self._words[index]
        if _NO_LINE_START_PATTERN.match(next_word.text):
            return FORBIDDEN_BREAK_COST
        previous_text = previous_word.text.strip().lower()
        if _FUNCTION_WORD_PATTERN.fullmatch(previous_text):
            return AFTER_FUNCTION_WORD_COST
        if _SENTENCE_END_PATTERN.search(previous_text):
            return AFTER_SENTENCE_COST
        if _CLAUSE_END_PATTERN.search(previous_text):
            return AFTER_CLAUSE_COST
        if self._phrase_boundaries is not None and not next_word.text[:1].isspace():
            is_phrase_boundary = self._character_offsets[index] in self._phrase_boundaries
            return BEFORE_PHRASE_COST if is_phrase_boundary else INSIDE_CJK_PHRASE_COST
        pause_ms = next_word.start_ms - previous_word.end_ms
        next_text = next_word.text.strip().lower()
        if pause_ms >= MIN_PHRASE_PAUSE_MS or _PHRASE_START_PATTERN.fullmatch(next_text):
            return BEFORE_PHRASE_COST
        return BETWEEN_WORDS_COST

    def _get_text(self, start: int, end: int) -> str:
        return self._text[self._character_offsets[start] : self._character_offsets[end]].strip()

    def _find_max_line_end(self, start: int) -> int:
        """Return the end of the longest line from `start`. A line has at least one word."""
        end = start + 1
        while end < len(self._words):
            if len(self._get_text(start, end + 1)) > self._characters_per_line:
                break
            end += 1
        return end

    def _fits_in_lines(self, start: int, end: int, line_count: int) -> bool:
        """Return whether greedy line filling needs at most `line_count` lines for the range."""
        while line_count > 0 and start < end:
            start = self._max_line_ends[start]
            line_count -= 1
        return start >= end

    def _find_best_layout(self, start: int, end: int, line_count: int) -> _LineLayout:
        """Return the lowest-cost line breaks for a range that fits in `line_count` lines."""
        if self._max_line_ends[start] >= end:
            return _LineLayout(cost=0, line_breaks=())
        cache_key = (start, end, line_count)
        if cache_key in self._layout_cache:
            return self._layout_cache[cache_key]

        total_length = len(self._get_text(start, end))
        layouts = []
        for break_index in range(self._max_line_ends[start], start, -1):
            if not self._fits_in_lines(break_index, end, line_count - 1):
                break
            remainder = self._find_best_layout(break_index, end, line_count - 1)
            first_line_length = len(self._get_text(start, break_index))
            imbalance = abs(2 * first_line_length - total_length)
            imbalance_cost = LINE_IMBALANCE_COST * imbalance / self._characters_per_line
            break_cost = LINE_BREAK_WEIGHT * self._break_costs[break_index]
            cost = remainder.cost + break_cost + imbalance_cost
            layouts.append(_LineLayout(cost, (break_index, *remainder.line_breaks)))
        best_layout = min(layouts)
        self._layout_cache[cache_key] = best_layout
        return best_layout

    def _iterate_cue_starts(self, end: int) -> Iterator[tuple[int, int]]:
        """Yield each valid start of a cue up to `end`, and its cost excluding line breaks."""
        words = self._words
        rules = self._rules
        cost = BASE_CUE_COST + self._break_costs[end]
        for start in reversed(range(end)):
            duration_ms = words[end - 1].end_ms - words[start].start_ms
            if start + 1 < end:
                inner_break_cost = self._break_costs[start + 1]
                pause_ms = words[start + 1].start_ms - words[start].end_ms
                needs_break = duration_ms > rules.longest_ms or pause_ms > MAX_PAUSE_IN_CUE_MS
                if needs_break and inner_break_cost < FORBIDDEN_BREAK_COST:
                    return
                if inner_break_cost == AFTER_SENTENCE_COST:
                    cost += INNER_SENTENCE_END_COST
            if not self._fits_in_lines(start, end, rules.max_lines):
                return
            if duration_ms < rules.shortest_ms:
                yield start, cost + SHORT_CUE_COST
            else:
                yield start, cost

    def _find_best_segmentation(
        self, end: int, segmentations: Sequence[_Segmentation]
    ) -> _Segmentation:
        """Return the optimal segmentation of `end` words, given those of all shorter prefixes."""
        self._layout_cache.clear()
        lower_bounds = sorted(
            (segmentations[start].total_cost + cue_cost, start)
            for start, cue_cost in self._iterate_cue_starts(end)
        )
        best_segmentation = _Segmentation(total_cost=math.inf, last_cue_start=0)
        for lower_bound, start in lower_bounds:
            # Branch and bound: a line layout is expensive to compute and can only add cost.
            if lower_bound > best_segmentation.total_cost:
                break
            layout = self._find_best_layout(start, end, self._rules.max_lines)
            total_cost = lower_bound + layout.cost
            candidate = _Segmentation(total_cost, start, layout.line_breaks)
            best_segmentation = min(best_segmentation, candidate)
        return best_segmentation

    def _reconstruct_cues(self, segmentations: Sequence[_Segmentation]) -> list[Cue]:
        """Reconstruct the cues of the optimal segmentation of all words."""
        cues = []
        end = len(self._words)
        while end > 0:
            segmentation = segmentations[end]
            start = segmentation.last_cue_start
            line_ranges = pairwise([start, *segmentation.line_breaks, end])
            lines = [self._get_text(line_start, line_end) for line_start, line_end in line_ranges]
            cues.append(Cue(self._words[start].start_ms, self._words[end - 1].end_ms, lines))
            end = start
        cues.reverse()
        return cues

    def _adjust_display_times(self, cues: list[Cue]) -> None:
        """Extend each cue to its reading time, within the duration limits and without overlaps."""
        previous_end_ms = 0
        for cue, next_cue in zip_longest(cues, cues[1:]):
            cue.start_ms = max(cue.start_ms, previous_end_ms)
            character_count = sum(map(len, cue.lines))
            reading_time_ms = character_count * 1000 // self._characters_per_second
            end_ms = max(cue.end_ms, cue.start_ms + reading_time_ms)
            end_ms = min(end_ms, cue.start_ms + self._rules.longest_ms)
            if next_cue is not None and next_cue.start_ms > 0:
                end_ms = min(end_ms, next_cue.start_ms)
            # The minimum duration takes precedence, and delays the next cue if necessary.
            cue.end_ms = max(end_ms, cue.start_ms + self._rules.shortest_ms)
            previous_end_ms = cue.end_ms

"""The reference implementation of the rule that merges subtitle events into a transcript."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from surtitle.schemas.events import (
    MAX_LANGUAGE_COUNT,
    MAX_TEXT_LENGTH,
    Correction,
    Erasure,
    Event,
    Refinement,
    Update,
    Word,
)

# One CJK character with its trailing punctuation, or a run of other non-space characters.
_WORD_PATTERN = re.compile(r"\s*(?:[\u3040-\u9fff][^\w\s]*|[^\s\u3040-\u9fff]+)")
_CJK_START_PATTERN = re.compile(r"\s*[\u3040-\u9fff]")


class LineId(NamedTuple):
    """Identifies a line. IDs sort chronologically, each original before its translations."""

    utterance: int
    track_key: str
    translation_language: str = ""
    """Empty for an original, whose detected language can change until its first commit."""

    @property
    def original_id(self) -> LineId:
        """The ID of the original line of the same utterance."""
        return LineId(self.utterance, self.track_key)


def get_line_id(event: Update | Refinement | Correction) -> LineId:
    """Return the ID of the line that `event` changes."""
    if isinstance(event, Update) and event.source_language:
        return LineId(event.utterance, event.key, event.language)
    if isinstance(event, Correction) and event.language:
        return LineId(event.utterance, event.key, event.language)
    return LineId(event.utterance, event.key)


def text_of(words: Sequence[Word]) -> str:
    """Concatenate `words` into a string without surrounding whitespace."""
    return "".join(word.text for word in words).strip()


def interpolate_word_times(text: str, start_ms: int, end_ms: int) -> list[Word]:
    """Split `text` into words, and divide the interval among them in proportion to their length."""
    text = " ".join(text.split())
    if not _CJK_START_PATTERN.match(text):
        text = " " + text
    duration_ms = end_ms - start_ms
    return [
        Word(
            text=match[0][:MAX_TEXT_LENGTH],
            start_ms=start_ms + duration_ms * match.start() // len(text),
            end_ms=start_ms + duration_ms * match.end() // len(text),
            confidence=1.0,
        )
        for match in _WORD_PATTERN.finditer(text)
    ]


def count_duplicate_words(update: Update, committed_word_count: int) -> int | None:
    """Return how many of `update.committed` a line with `committed_word_count` words already has.

    Returns None if the update is out of order: it follows a gap, or it is stale and not final.
    """
    duplicate_count = committed_word_count - update.index
    if duplicate_count < 0:
        return None
    if duplicate_count > len(update.committed) and not update.final:
        return None
    return duplicate_count


@dataclass
class Line:
    """One utterance in one language."""

    latest: Update
    """The last merged update, which provides the line's metadata."""
    committed: list[Word] = field(default_factory=list)
    tentative: list[Word] = field(default_factory=list)
    final: bool = False

    def merge(self, update: Update) -> bool:
        """Apply `update`, and return whether it was accepted.

        An update is rejected if it is out of order or the line is final. Committed words are never
        replaced, so the first commit wins.
        """
        duplicate_count = count_duplicate_words(update, len(self.committed))
        if self.final or duplicate_count is None:
            return False
        self.committed += update.committed[duplicate_count:]
        self.tentative = update.tentative
        self.final = update.final
        self.latest = update
        return True

    def close(self) -> None:
        """Finalize the line with the words committed so far."""
        self.tentative = []
        self.final = True

    def to_update(self) -> Update:
        """Return a snapshot of the whole line as a single update."""
        return replace(
            self.latest,
            index=0,
            committed=list(self.committed),
            tentative=self.tentative,
            final=self.final,
        )


class Transcript:
    """A meeting's lines, with their refinements and corrections.

    If `max_lines` is set, the oldest lines beyond that count are evicted.
    """

    def __init__(self, max_lines: int | None = None) -> None:
        self._max_lines = max_lines
        self._lines: dict[LineId, Line] = {}
        # An amendment can arrive before its line is complete, so amendments are applied on read.
        self._refinements: dict[LineId, Refinement] = {}
        self._corrections: dict[LineId, Correction] = {}

    def merge(self, update: Update) -> Line | None:
        """Apply `update`. Return the changed line, or None if the update was rejected."""
        line = self._lines.setdefault(get_line_id(update), Line(update))
        self._evict_oldest_entries()
        return line if line.merge(update) else None

    def apply(self, event: Event) -> bool:
        """Apply any event of the `subtitles` topic. Return False if it is a duplicate or stale."""
        match event:
            case Update():
                return self.merge(event) is not None
            case Refinement():
                return self._add_refinement(event)
            case Correction():
                return self._add_correction(event)
            case Erasure():
                self._erase_lines(event)
        return True

    def get_lines(self) -> list[Line]:
        """Return the non-empty lines in `LineId` order, with their amendments applied."""
        return [self._apply_amendments(line_id) for line_id in self._get_non_empty_line_ids()]

    def to_events(self) -> list[Update | Refinement | Correction]:
        """Return the shortest list of events that reproduces this transcript."""
        updates = [self._lines[line_id].to_update() for line_id in self._get_non_empty_line_ids()]
        return [*updates, *self._refinements.values(), *self._corrections.values()]

    def add_retranslation_targets(self, correction: Correction) -> Correction | None:
        """Return a copy of an original's `correction` that requests its translations again.

        Translations that a person has corrected are excluded. Returns None for an unknown line.
        """
        corrected_id = get_line_id(correction)
        if corrected_id not in self._lines:
            return None
        original_id = corrected_id.original_id
        target_languages = []
        for line_id in self._lines:
            is_translation = bool(line_id.translation_language)
            if not is_translation or line_id.original_id != original_id:
                continue
            if not self._has_human_correction(line_id):
                target_languages.append(line_id.translation_language)
        return replace(
            correction,
            source_language=self._lines[corrected_id].latest.language,
            translate_to=target_languages[:MAX_LANGUAGE_COUNT],
        )

    def _evict_oldest_entries(self) -> None:
        """Remove the oldest entry of each dictionary that has more than `max_lines` entries."""
        if not self._max_lines:
            return
        for entries in (self._lines, self._refinements, self._corrections):
            if len(entries) > self._max_lines:
                oldest_id = next(iter(entries))
                del entries[oldest_id]

    def _add_refinement(self, refinement: Refinement) -> bool:
        """Store `refinement` unless its line already has one: the first refinement wins."""
        stored_refinement = self._refinements.setdefault(get_line_id(refinement), refinement)
        return stored_refinement is refinement

    def _add_correction(self, correction: Correction) -> bool:
        """Store `correction` unless it is a duplicate or its line has a newer one."""
        line_id = get_line_id(correction)
        stored_correction = self._corrections.get(line_id)
        if stored_correction == correction:
            return False
        if stored_correction and stored_correction.at_ms > correction.at_ms:
            return False
        self._corrections[line_id] = correction
        return True

    def _erase_lines(self, erasure: Erasure) -> None:
        for line_id, line in list(self._lines.items()):
            if erasure.matches(line.latest.person):
                del self._lines[line_id]
                self._corrections.pop(line_id, None)
                self._refinements.pop(line_id, None)

    def _has_human_correction(self, line_id: LineId) -> bool:
        correction = self._corrections.get(line_id)
        return correction is not None and not correction.model

    def _get_non_empty_line_ids(self) -> list[LineId]:
        return sorted(
            line_id for line_id, line in self._lines.items() if line.committed or line.tentative
        )

    def _apply_amendments(self, line_id: LineId) -> Line:
        """Return a copy of a line with its refinement and its correction applied."""
        line = self._lines[line_id]
        words = line.committed
        latest = line.latest
        refinement = self._refinements.get(line_id.original_id)
        if refinement:
            latest = replace(latest, speaker=refinement.speaker or latest.speaker)
            is_translation = bool(line_id.translation_language)
            words = _refine_word_times(words, refinement, is_translation=is_translation)
        correction = self._corrections.get(line_id)
        if not words or not correction:
            return Line(latest, committed=words, tentative=line.tentative, final=line.final)
        start_ms = min(word.start_ms for word in words)
        end_ms = max(word.end_ms for word in words)
        corrected_words = interpolate_word_times(correction.text, start_ms, end_ms)
        return Line(latest, committed=corrected_words, final=line.final)


def _refine_word_times(
    words: Sequence[Word], refinement: Refinement, *, is_translation: bool
) -> list[Word]:
    """Apply `refinement.times`. A translated word takes the times of its linked source word."""
    refined_words = list(words)
    for index, word in enumerate(words):
        source_index = word.link if is_translation else index
        if source_index is not None and 0 <= source_index < len(refinement.times):
            start_ms, end_ms = refinement.times[source_index]
            refined_words[index] = Word(word.text, start_ms, end_ms, word.confidence, word.link)
    return refined_words


def get_dominant_language(lines: Sequence[Line]) -> str | None:
    """Return the language with the most committed words, or None if there are no words."""
    word_counts: Counter[str] = Counter()
    for line in lines:
        if line.committed:
            word_counts[line.latest.language] += len(line.committed)
    return max(word_counts, key=word_counts.__getitem__, default=None)


def get_origin_ms(lines: Sequence[Line]) -> int:
    """Return time zero of a meeting's timeline: the earliest start of a track in `lines`."""
    return min((_get_track_start_ms(line.latest) for line in lines), default=0)


def _get_track_start_ms(update: Update) -> int:
    """Return the audio epoch, or the utterance's start if `update` has no epoch."""
    return update.utterance if update.epoch_ms is None else update.epoch_ms


def is_in_language(update: Update, language: str | None) -> bool:
    """Return whether `update` is in `language`. If `language` is None, select the originals."""
    if language:
        return update.language == language
    return update.source_language is None

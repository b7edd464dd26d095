"""Reference transcripts, and the error rate of a hypothesis against them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from rapidfuzz.distance import Levenshtein

from surtitle.text.words import normalize_word
from tests.support.error_rate import normalize_english, split_scoring_units


class ReferenceWord(NamedTuple):
    """A spoken word, with times relative to the start of its recording."""

    text: str
    start_s: float
    end_s: float
    speaker: str | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(fields["text"], fields["start_s"], fields["end_s"], fields.get("speaker"))


@dataclass
class Reference:
    """The ground-truth transcript of a recording."""

    language: str
    text: str
    words: list[ReferenceWord] = field(default_factory=list)
    """Empty if the recording has no word timestamps."""

    @classmethod
    def from_words(cls, language: str, words: list[ReferenceWord]) -> Self:
        return cls(language, " ".join(word.text for word in words), words)


def compute_error_rate_pct(transcripts: Iterable[tuple[str, Reference]]) -> float:
    """Return the corpus-level error rate of `(hypothesis, reference)` pairs.

    This is the word error rate, or the character error rate for Chinese and Japanese.
    """
    error_count = 0
    reference_unit_count = 0
    for hypothesis, reference in transcripts:
        reference_units = _split_normalized_units(reference.text, reference.language)
        hypothesis_units = _split_normalized_units(hypothesis, reference.language)
        error_count += Levenshtein.distance(reference_units, hypothesis_units)
        reference_unit_count += len(reference_units)
    return round(100 * error_count / reference_unit_count, 1)


def compute_shares_pct(counts: Counter[str]) -> dict[str, float]:
    """Return each key's percentage of the total of `counts`, in descending order."""
    return {key: round(100 * count / counts.total(), 1) for key, count in (+counts).most_common()}


def transfer_word_times(text: str, timed_words: Sequence[ReferenceWord]) -> list[ReferenceWord]:
    """Return the scoring units of `text`, with the times of the aligned units of `timed_words`.

    A unit that the Levenshtein alignment pairs with none has the times of the next timed unit.
    """
    texts = split_scoring_units(text)
    timed_units = split_timed_units(timed_words)
    if not timed_units:
        return []
    units = []
    for opcode in Levenshtein.opcodes(texts, [unit.text for unit in timed_units]):
        for offset, unit_text in enumerate(texts[opcode.src_start : opcode.src_end]):
            timed_index = min(opcode.dest_start + offset, opcode.dest_end, len(timed_units) - 1)
            units.append(timed_units[timed_index]._replace(text=unit_text))
    return units


def split_timed_units[Word: tuple](words: Iterable[Word]) -> list[Word]:
    """Split `words` into scoring units, each of which has the other fields of its word."""
    units = []
    for word in words:
        units.extend(word._replace(text=text) for text in split_scoring_units(word.text))
    return units


def match_words[Expected, Actual](
    reference_words: Sequence[Expected], hypothesis_words: Sequence[Actual]
) -> list[tuple[Expected, Actual]]:
    """Return the pairs of words whose `text` is equal in the Levenshtein alignment."""
    reference_texts = [normalize_word(word.text) for word in reference_words]
    hypothesis_texts = [normalize_word(word.text) for word in hypothesis_words]
    opcodes = Levenshtein.opcodes(reference_texts, hypothesis_texts)
    word_pairs = []
    for block in opcodes.as_matching_blocks():
        for offset in range(block.size):
            reference_word = reference_words[block.a + offset]
            hypothesis_word = hypothesis_words[block.b + offset]
            word_pairs.append((reference_word, hypothesis_word))
    return word_pairs


def _split_normalized_units(text: str, language: str) -> list[str]:
    if language == "en":
        text = normalize_english(text)
    return split_scoring_units(text)

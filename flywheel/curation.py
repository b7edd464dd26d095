"""The curation filters: normalization, deduplication, junk filtering and redaction."""

import random
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum

from datasketch import MinHash, MinHashLSH
from msgspec.structs import replace
from sacrebleu import CHRF

from surtitle.flywheel.examples import Example
from surtitle.models.pii.redaction import Redactor, redact_parallel_texts
from surtitle.text.languages import get_base_language
from surtitle.text.words import normalize_word

MAX_TEXT_LENGTH = 600
INVISIBLE_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\u200b\u2060\ufeff]")

SHINGLE_LENGTH = 4
NEAR_DUPLICATE_JACCARD_THRESHOLD = 0.9

MIN_QUALITY_SCORE = 0.6
DISTRACTOR_COUNT = 8
CHRF_CHARACTER_ORDER = 4
MAX_LENGTH_RATIO = 3.5
# Added to both lengths, so that very short texts do not exceed the ratio.
LENGTH_SMOOTHING_BYTES = 10
# A short text, such as a name, may be the same in both languages.
MAX_UNTRANSLATED_LENGTH = 30
# A letter five times in a row, a character sequence four times in a row, or a URL.
SPAM_PATTERN = re.compile(r"([^\W\d])\1{4,}|(\w{2,}\W*)\2{3,}|https?://")

# The target languages on which the name recognizer runs. It tags many German nouns as names, for
# example. A name that is detected in the source is redacted in the translation in any case.
NER_TARGET_LANGUAGES = ("en", "zh")

type TranslateBatch = Callable[[Sequence[str]], list[str]]


class DropReason(StrEnum):
    """Why curation dropped an example. The values appear in JSON output and in model cards."""

    INVALID_LENGTH = "empty or too long"
    NEAR_DUPLICATE = "near duplicate"
    JUNK = "junk"
    REDACTION_MISMATCH = "cannot be redacted"


def normalize_examples(examples: Sequence[Example]) -> list[Example]:
    """Normalize Unicode and whitespace, and drop the examples with an empty or overlong text."""
    valid_examples = []
    for example in examples:
        source = _normalize_text(example.source)
        correction = _normalize_text(example.correction)
        machine = _normalize_text(example.machine)
        if _has_valid_length(source) and _has_valid_length(correction):
            valid_examples.append(
                replace(example, source=source, correction=correction, machine=machine)
            )
    return valid_examples


def remove_near_duplicates(examples: Sequence[Example]) -> list[Example]:
    """Keep the first of each group of similar examples, by MinHash LSH on character shingles.

    A model-labeled example is also dropped if a user corrected the same source.
    """
    user_labeled_sources = {example.source for example in examples if not example.is_model_labeled}
    candidates = [
        example
        for example in examples
        if not example.is_model_labeled or example.source not in user_labeled_sources
    ]
    signatures = MinHash.generator(_extract_shingles(example) for example in candidates)
    lsh_index = MinHashLSH(NEAR_DUPLICATE_JACCARD_THRESHOLD)
    distinct_examples: list[Example] = []
    for example, signature in zip(candidates, signatures, strict=True):
        if not lsh_index.query(signature):
            lsh_index.insert(len(distinct_examples), signature)
            distinct_examples.append(example)
    return distinct_examples


def remove_junk(examples: Sequence[Example], translate_batch: TranslateBatch) -> list[Example]:
    """Drop the examples whose correction is not a plausible translation of the source.

    An example's quality is the average of its own relevance score and its meeting's mean score,
    because a low score can also be the fault of the machine translation. `translate_batch` supplies
    the machine translations that the examples lack.
    """
    relevance_scores = _score_relevance(examples, translate_batch)
    scores_by_meeting = defaultdict(list)
    for example, score in zip(examples, relevance_scores, strict=True):
        scores_by_meeting[example.meeting].append(0.0 if score is None else score)
    mean_scores_by_meeting = {
        meeting: statistics.fmean(scores) for meeting, scores in scores_by_meeting.items()
    }

    plausible_examples = []
    for example, score in zip(examples, relevance_scores, strict=True):
        if score is None:
            continue
        quality_score = (score + mean_scores_by_meeting[example.meeting]) / 2
        if quality_score >= MIN_QUALITY_SCORE:
            plausible_examples.append(example)
    return plausible_examples


def redact_examples(
    examples: Sequence[Example],
    redactor: Redactor,
    speaker_names: Collection[str],
    target_language: str,
) -> list[Example]:
    """Replace PII with placeholders, and drop the examples whose placeholders do not match."""
    corrections = {example.correction for example in examples}
    machine_outputs = {example.machine for example in examples}
    # Sorting by length reduces the padding in the name recognizer's batches.
    targets = sorted(corrections | machine_outputs, key=len)
    sources = sorted({example.source for example in examples}, key=len)
    use_ner = get_base_language(target_language) in NER_TARGET_LANGUAGES
    target_spans = redactor.find_spans(targets, speaker_names, use_ner=use_ner)
    source_spans = redactor.find_spans(sources, speaker_names)
    spans_by_text = dict(zip(targets, target_spans, strict=True))
    spans_by_text.update(zip(sources, source_spans, strict=True))

    redacted_examples = []
    for example in examples:
        texts = [example.source, example.correction, example.machine]
        spans = [spans_by_text[text] for text in texts]
        source, correction, machine = redact_parallel_texts(texts, spans)
        if source and correction:
            redacted_examples.append(
                replace(example, source=source, correction=correction, machine=machine or "")
            )
    return redacted_examples


def _normalize_text(text: str) -> str:
    visible_text = INVISIBLE_CHARACTER_PATTERN.sub(" ", unicodedata.normalize("NFC", text))
    return " ".join(visible_text.split())


def _has_valid_length(text: str) -> bool:
    """Return whether `text` has a letter or a digit, and at most `MAX_TEXT_LENGTH` characters."""
    return bool(normalize_word(text)) and len(text) <= MAX_TEXT_LENGTH


def _extract_shingles(example: Example) -> list[bytes]:
    """Return the character n-grams of the normalized source and correction."""
    text = f"{normalize_word(example.source)}|{normalize_word(example.correction)}"
    shingle_count = max(1, len(text) - SHINGLE_LENGTH + 1)
    return [text[start : start + SHINGLE_LENGTH].encode() for start in range(shingle_count)]


def _score_relevance(
    examples: Sequence[Example], translate_batch: TranslateBatch
) -> list[float | None]:
    """Return a score from 0 to 1 for each example, or None for a malformed one.

    A genuine correction is closer to its own machine translation than to those of other examples.
    """
    machine_translations = _collect_machine_translations(examples, translate_batch)
    random_generator = random.Random(0)
    chrf = CHRF(char_order=CHRF_CHARACTER_ORDER)
    scores: list[float | None] = []
    for example, translation in zip(examples, machine_translations, strict=True):
        if _is_malformed(example, translation):
            scores.append(None)
            continue
        samples = random_generator.choices(machine_translations, k=DISTRACTOR_COUNT)
        distractors = [sample for sample in samples if sample != translation]
        scores.append(_compute_win_rate(chrf, example.correction, translation, distractors))
    return scores


def _collect_machine_translations(
    examples: Sequence[Example], translate_batch: TranslateBatch
) -> list[str]:
    """Return each example's machine output, calling `translate_batch` for the missing ones."""
    untranslated_sources = [example.source for example in examples if not example.machine]
    new_translations = iter(translate_batch(untranslated_sources))
    translations = []
    for example in examples:
        if example.machine:
            translations.append(example.machine)
        else:
            translations.append(next(new_translations))
    return translations


def _is_malformed(example: Example, machine_translation: str) -> bool:
    """Return whether the correction is spam, is untranslated or has an implausible length."""
    if SPAM_PATTERN.search(example.correction) and not SPAM_PATTERN.search(example.source):
        return True

    needs_translation = (
        machine_translation != example.source and len(machine_translation) > MAX_UNTRANSLATED_LENGTH
    )
    if needs_translation and example.correction == example.source:
        return True

    source_size = len(example.source.encode()) + LENGTH_SMOOTHING_BYTES
    correction_size = len(example.correction.encode()) + LENGTH_SMOOTHING_BYTES
    max_allowed_size = MAX_LENGTH_RATIO * min(source_size, correction_size)
    return max(source_size, correction_size) > max_allowed_size


def _compute_win_rate(
    chrf: CHRF, reference: str, hypothesis: str, distractors: Sequence[str]
) -> float:
    """Return the fraction of `distractors` that score below `hypothesis` against `reference`."""
    if not distractors:
        return 1.0
    hypothesis_score = chrf.sentence_score(hypothesis, [reference]).score
    win_count = 0
    for distractor in distractors:
        if hypothesis_score > chrf.sentence_score(distractor, [reference]).score:
            win_count += 1
    return win_count / len(distractors)

"""Removes hallucinated repetitions, which differ from spoken ones by having no duration."""

from collections.abc import Sequence

from surtitle.models.recognition.requests import TimedWord
from surtitle.text.words import normalize_word

MAX_PHRASE_WORDS = 8
# Enough for the longest phrase and its repetition.
MAX_CONTEXT_WORDS = 2 * MAX_PHRASE_WORDS
# A spoken repetition takes at least this long for each word.
MIN_WORD_DURATION_MS = 60


def remove_repetition_loops(
    previous_words: Sequence[TimedWord], words: Sequence[TimedWord]
) -> list[TimedWord]:
    """Return `words` without the repeated phrases that are too short to have been spoken.

    A phrase can repeat the end of `previous_words`, which are context and are not returned.
    """
    kept_words = list(previous_words[-MAX_CONTEXT_WORDS:])
    context_word_count = len(kept_words)
    normalized_texts = [normalize_word(word.text) for word in kept_words]
    for word in words:
        kept_words.append(word)
        normalized_texts.append(normalize_word(word.text))
        new_word_count = len(kept_words) - context_word_count
        max_phrase_length = min(MAX_PHRASE_WORDS, new_word_count, len(kept_words) // 2)
        for phrase_length in range(1, max_phrase_length + 1):
            last_phrase = normalized_texts[-phrase_length:]
            preceding_phrase = normalized_texts[-2 * phrase_length : -phrase_length]
            if last_phrase != preceding_phrase:
                continue
            duration_ms = word.end_ms - kept_words[-phrase_length - 1].end_ms
            if duration_ms < phrase_length * MIN_WORD_DURATION_MS:
                del kept_words[-phrase_length:]
                del normalized_texts[-phrase_length:]
                break
    return kept_words[context_word_count:]

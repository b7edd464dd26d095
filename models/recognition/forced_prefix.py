"""Applies a forced prefix to the output of a model whose decoder cannot be forced.

Such a model transcribes the audio of the committed words again. If another model or worker
committed them, the two transcripts differ in both text and timestamps, so neither alone locates
the end of the prefix.
"""

from collections.abc import Sequence

from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest, count_words_before
from surtitle.text.words import normalize_word

# The number of trailing forced words from which the timestamp offset is estimated.
MAX_ALIGNED_WORD_COUNT = 6
# The largest systematic difference between the timestamps of two models.
MAX_OFFSET_MS = 600
# The largest difference between two timestamps of one word, after the offset is removed.
MAX_RESIDUAL_MS = 250


def drop_forced_words(words: Sequence[TimedWord], request: TranscriptionRequest) -> list[TimedWord]:
    """Return the `words` that follow `request.forced_words` and `request.new_words_from_ms`.

    `words` have window times, and should include the model's own transcript of the last forced
    words. Timestamps in the result are clamped to at least `new_words_from_ms`.
    """
    forced_words = request.forced_words
    min_start_ms = request.new_words_from_ms
    if forced_words:
        words = words[_count_prefix_words(words, forced_words) :]
    has_skipped_audio = not forced_words or min_start_ms > forced_words[-1].end_ms
    if has_skipped_audio:
        words = words[count_words_before(words, min_start_ms) :]
    return [
        word._replace(
            start_ms=max(word.start_ms, min_start_ms), end_ms=max(word.end_ms, min_start_ms)
        )
        for word in words
    ]


def _count_prefix_words(words: Sequence[TimedWord], forced_words: Sequence[TimedWord]) -> int:
    """Return the number of leading `words` that cover the same speech as `forced_words`."""
    last_word = forced_words[-1]
    offsets_by_index = _find_match_offsets(words, last_word)
    for index in offsets_by_index:
        # An identical timestamp means that this model produced the forced word.
        if words[index].end_ms == last_word.end_ms:
            return index + 1

    estimated_offset_ms = _estimate_offset_ms(words, forced_words[-MAX_ALIGNED_WORD_COUNT:])
    residuals_by_index = {
        index: abs(offset_ms - estimated_offset_ms) for index, offset_ms in offsets_by_index.items()
    }
    nearest_indices = sorted(residuals_by_index, key=residuals_by_index.__getitem__)
    for index in nearest_indices:
        if residuals_by_index[index] <= MAX_RESIDUAL_MS:
            return index + 1
        # The offset does not apply if only the earlier forced words are from another model.
        if _has_same_last_bigram(words[: index + 1], forced_words):
            return index + 1
    return count_words_before(words, last_word.end_ms + estimated_offset_ms)


def _has_same_last_bigram(words: Sequence[TimedWord], forced_words: Sequence[TimedWord]) -> bool:
    texts = [normalize_word(word.text) for word in words[-2:]]
    return texts == [normalize_word(word.text) for word in forced_words[-2:]]


def _estimate_offset_ms(words: Sequence[TimedWord], forced_words: Sequence[TimedWord]) -> int:
    """Return the time shift that best maps `forced_words` onto the `words` with the same text."""
    offsets_by_word = [list(_find_match_offsets(words, word).values()) for word in forced_words]

    def sum_residuals(candidate_ms: int) -> int:
        total_ms = 0
        for offsets_ms in offsets_by_word:
            residuals_ms = [abs(offset_ms - candidate_ms) for offset_ms in offsets_ms]
            total_ms += min([MAX_RESIDUAL_MS, *residuals_ms])
        return total_ms

    candidates_ms = [offset_ms for offsets_ms in offsets_by_word for offset_ms in offsets_ms]
    # The sort makes the smallest shift win a tie.
    return min(sorted(candidates_ms, key=abs), key=sum_residuals, default=0)


def _find_match_offsets(words: Sequence[TimedWord], forced_word: TimedWord) -> dict[int, int]:
    """Return, by index, the time offset of each nearby word with the text of `forced_word`."""
    forced_text = normalize_word(forced_word.text)
    forced_midpoint_ms = forced_word.midpoint_ms
    offsets_by_index = {}
    for index, word in enumerate(words):
        offset_ms = word.midpoint_ms - forced_midpoint_ms
        if abs(offset_ms) <= MAX_OFFSET_MS and normalize_word(word.text) == forced_text:
            offsets_by_index[index] = offset_ms
    return offsets_by_index

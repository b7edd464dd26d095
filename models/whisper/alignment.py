"""Forced alignment of a finished utterance, from Whisper's cross-attention.

With the transcript forced character by character, the attention follows the audio far more
precisely than with whole tokens. The token-level attention from filled pause detection is added,
to keep each character near its word.
"""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING

import numpy as np

from surtitle.audio.prosody import HOP_MS, compute_levels_db
from surtitle.models.aligners.base import AlignedWord, TimeSpan
from surtitle.models.aligners.silence import LetterOnsets, compute_word_spans, find_silences
from surtitle.models.arrays import FloatArray
from surtitle.models.recognition.requests import TranscriptionRequest
from surtitle.models.runtime.base import (
    DecoderRequest,
    DecodingGenerator,
    DecodingTask,
    run_decoding_tasks,
)
from surtitle.models.whisper.feature_extractor import (
    FRAME_MS,
    FRAME_SAMPLES,
    PADDING_STRIDE,
    count_sparse_frames,
)
from surtitle.models.whisper.filled_pauses import insert_filled_pauses, normalize_for_alignment
from surtitle.models.whisper.window_cache import WindowCache
from surtitle.models.whisper.word_timestamps import compute_expected_start_frames

if TYPE_CHECKING:
    from surtitle.models.whisper.model import Whisper

# In a script with spaces, the attention for a letter peaks this long after the letter starts.
LETTER_LAG_MS = 80
# An attention weight `w` has the alignment score `log(1 + ATTENTION_SCALE * w)`.
ATTENTION_SCALE = 1e4
# The weight of the token-level scores, relative to the character-level scores.
WORD_ATTENTION_WEIGHT = 2
# The penalty for each silent frame that is assigned to a letter instead of a space.
SILENT_FRAME_PENALTY = 3
MIN_FILLED_PAUSE_MS = 100


def align_with_whisper(
    model: Whisper, audio: FloatArray, words: Sequence[str], language: str
) -> list[AlignedWord]:
    """Return `words` and the filled pauses between them, with their spans in `audio`.

    The spans are None if the transcript has more characters than the decoder has positions.
    """
    encoder_input = model.build_encoder_input(audio, WindowCache())
    task = DecodingTask(encoder_input, _align_words(model, audio, words, language))
    (aligned_words,) = run_decoding_tasks(model.runtime, [task])
    return aligned_words


def _align_words(
    model: Whisper, audio: FloatArray, words: Sequence[str], language: str
) -> DecodingGenerator[list[AlignedWord]]:
    """Insert the filled pauses, then force the characters and align their cross-attention."""
    prefix = model.build_decoder_prefix(TranscriptionRequest(audio=audio, language=language))
    transcript = yield from insert_filled_pauses(model, prefix, words, language)
    texts = [normalize_for_alignment(word.text) for word in transcript.words]
    token_ids_by_word = [model.tokenize(list(text)) for text in texts]
    forced_ids = list(chain.from_iterable(token_ids_by_word))
    if not texts or len(prefix) + len(forced_ids) > model.config.max_positions:
        # A `DecodingTask` must yield at least one request.
        yield DecoderRequest(prefix, scored_count=1)
        return transcript.words

    outputs = yield DecoderRequest(prefix + forced_ids, scored_count=len(forced_ids) + 1)
    frame_count = len(audio) // FRAME_SAMPLES
    # One row for each forced token, and a last row for the end token.
    scores = np.stack([_score_attention(output.cross_attention, frame_count) for output in outputs])
    word_offsets = [0, *accumulate(len(word_ids) for word_ids in token_ids_by_word)]
    row_ranges = [range(start, end) for start, end in pairwise([*word_offsets, len(scores)])]
    _add_word_scores(scores, transcript.word_attention, row_ranges, texts)

    levels_db = compute_levels_db(audio)
    silences = find_silences(levels_db)
    is_letter = np.not_equal(forced_ids, model.tokenize([" "]))
    letter_rows = np.flatnonzero(is_letter)
    for silence in silences:
        start_frame = (silence.start_ms + LETTER_LAG_MS) // FRAME_MS
        end_frame = silence.end_ms // FRAME_MS
        scores[letter_rows, start_frame:end_frame] -= SILENT_FRAME_PENALTY

    row_starts_ms = [round(frame * FRAME_MS) for frame in compute_expected_start_frames(scores)]
    onsets = [
        _get_letter_onsets(text, rows, row_starts_ms)
        for text, rows in zip(texts, row_ranges[:-1], strict=True)
    ]
    duration_ms = (len(levels_db) - 1) * HOP_MS
    spans = compute_word_spans(onsets, row_starts_ms[-1], silences, duration_ms)
    return _attach_spans(transcript.words, spans)


def _score_attention(attention: FloatArray, frame_count: int, delay_ms: int = 0) -> FloatArray:
    """Return the alignment score of each audio frame, with `attention` delayed by `delay_ms`."""
    frames = np.maximum(0, np.arange(frame_count) - delay_ms // FRAME_MS)
    columns = count_sparse_frames(PADDING_STRIDE) + frames
    return np.asarray(np.log1p(attention[columns] * ATTENTION_SCALE), np.float32)


def _get_letter_lag_ms(text: str) -> int:
    return LETTER_LAG_MS if text.startswith(" ") else 0


def _add_word_scores(
    scores: FloatArray,
    word_attention: Sequence[FloatArray],
    row_ranges: Sequence[range],
    texts: Sequence[str],
) -> None:
    """Add each word's token-level scores to the rows of its characters, in place."""
    if not word_attention:
        return
    frame_count = scores.shape[1]
    # The end token has the same lag as the last word.
    lags_ms = [_get_letter_lag_ms(text) for text in [*texts, texts[-1]]]
    for attention, rows, lag_ms in zip(word_attention, row_ranges, lags_ms, strict=True):
        word_scores = _score_attention(attention, frame_count, lag_ms)
        scores[rows.start : rows.stop] += WORD_ATTENTION_WEIGHT * word_scores


def _get_letter_onsets(text: str, rows: range, row_starts_ms: Sequence[int]) -> LetterOnsets:
    """Return the lag-corrected onsets of the word `text`, whose characters are at `rows`."""
    lag_ms = _get_letter_lag_ms(text)
    first_letter_row = rows.start + 1 if text.startswith(" ") else rows.start
    return LetterOnsets(
        first_letter_ms=max(0, row_starts_ms[first_letter_row] - lag_ms),
        last_letter_ms=max(0, row_starts_ms[rows.stop - 1] - lag_ms),
    )


def _attach_spans(words: Sequence[AlignedWord], spans: Sequence[TimeSpan]) -> list[AlignedWord]:
    """Return `words` with `spans`, without the inserted filled pauses that are too short."""
    aligned_words = []
    for word, span in zip(words, spans, strict=True):
        is_filled_pause = word.word_index is None
        if is_filled_pause and span.end_ms - span.start_ms < MIN_FILLED_PAUSE_MS:
            continue
        aligned_words.append(word._replace(span=span))
    return aligned_words

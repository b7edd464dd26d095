"""Word timestamps from a monotonic alignment of the decoder's cross-attention."""

import math

import numpy as np
from numpy.typing import NDArray

from surtitle.models.arrays import FloatArray
from surtitle.models.config import ModelConfig
from surtitle.models.recognition.requests import TimedWord
from surtitle.models.speculative_decoding import GenerationResult
from surtitle.models.whisper.feature_extractor import FRAME_MS
from surtitle.text.scripts import normalize_script
from surtitle.text.words import group_tokens_into_words, is_punctuation

# Prevents a division by zero for a token with no attention on the audio.
ATTENTION_EPSILON = 1e-9
# The `np.pad` widths that prepend a column of zeros to a matrix.
LEADING_COLUMN_PAD_WIDTH = ((0, 0), (1, 0))


def build_timed_words(
    config: ModelConfig,
    generation: GenerationResult,
    audio_columns: range,
    start_ms: int,
    language: str,
) -> list[TimedWord]:
    """Group the generated tokens into words, and time them by DTW alignment.

    `audio_columns` are the cross-attention columns to align with; the first is at `start_ms`.
    Punctuation counts toward neither a word's end time nor its confidence.
    """
    steps = generation.steps
    attention_rows = [step.output.cross_attention for step in steps]
    attention_rows.append(generation.final_output.cross_attention)
    attention = np.stack(attention_rows)[:, audio_columns.start : audio_columns.stop]
    peak_attention = attention.max(axis=1, keepdims=True)
    alignment_scores = attention / (peak_attention + ATTENTION_EPSILON)
    start_frames = find_start_frames(alignment_scores)
    token_starts_ms = [start_ms + frame * FRAME_MS for frame in start_frames]

    pieces = [config.token_bytes[step.token_id] for step in steps]
    words = []
    for span in group_tokens_into_words(pieces):
        token_indices = range(span.start_index, span.end_index)
        spoken_indices = [index for index in token_indices if not is_punctuation(pieces[index])]
        if not spoken_indices:
            continue
        word_logprob = sum(steps[index].logprob for index in spoken_indices)
        word = TimedWord(
            text=normalize_script(span.text, language),
            start_ms=token_starts_ms[span.start_index],
            end_ms=token_starts_ms[spoken_indices[-1] + 1],
            confidence=math.exp(word_logprob),
        )
        words.append(word)
    return words


def find_start_frames(alignment_scores: FloatArray) -> list[int]:
    """Return each token's start frame on the best monotonic path (DTW alignment).

    `alignment_scores` is `[tokens, frames]` and non-negative. A token may receive no frames.
    """
    cumulative_scores = np.pad(alignment_scores.cumsum(axis=1), LEADING_COLUMN_PAD_WIDTH)
    path_scores = np.zeros(cumulative_scores.shape[1], np.float32)
    entry_scores_by_token = []
    for token_scores in cumulative_scores:
        # A path on which the token covers frames `i` to `j` scores `entry[i] + token[j]`.
        entry_scores = path_scores - token_scores
        entry_scores_by_token.append(entry_scores)
        path_scores = np.maximum.accumulate(entry_scores) + token_scores

    start_frames = []
    frame = len(path_scores) - 1
    for entry_scores in reversed(entry_scores_by_token):
        frame = int(entry_scores[: frame + 1].argmax())
        start_frames.append(frame)
    return start_frames[::-1]


def compute_expected_start_frames(alignment_scores: FloatArray) -> FloatArray:
    """Return each token's mean start frame over all monotonic paths (forward-backward algorithm).

    `alignment_scores` is `[tokens, frames]`, in log weights. Each token receives at least one frame
    unless there are fewer frames than tokens.
    """
    token_count, frame_count = alignment_scores.shape
    min_frames = 1 if token_count <= frame_count else 0
    forward_weights = _compute_forward_weights(alignment_scores, min_frames)
    # The backward pass is the forward pass with both axes reversed.
    reversed_weights = _compute_forward_weights(alignment_scores[::-1, ::-1], min_frames)
    backward_weights = reversed_weights[::-1, ::-1]
    log_weights = (forward_weights + backward_weights)[:-1]
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    frame_indices = np.arange(weights.shape[1])
    expected_frames = weights @ frame_indices / weights.sum(axis=1)
    return np.asarray(expected_frames, np.float32)


def _compute_forward_weights(alignment_scores: FloatArray, min_frames: int) -> NDArray[np.float64]:
    """Return, at `[i, j]`, the log weight of all paths on which token `i` starts at frame `j`."""
    token_count, frame_count = alignment_scores.shape
    log_weights = np.full((token_count + 1, frame_count + 1), -np.inf)
    log_weights[0] = 0
    unpadded_scores = alignment_scores.cumsum(axis=1, dtype=np.float64)
    cumulative_scores = np.pad(unpadded_scores, LEADING_COLUMN_PAD_WIDTH)
    for token_index, token_scores in enumerate(cumulative_scores):
        entry_weights = np.logaddexp.accumulate(log_weights[token_index] - token_scores)
        delayed_weights = entry_weights[: len(entry_weights) - min_frames]
        log_weights[token_index + 1, min_frames:] = delayed_weights + token_scores[min_frames:]
    return log_weights

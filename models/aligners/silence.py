"""Energy-based silence detection, and word boundaries that exclude the detected silences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surtitle.audio.prosody import HOP_MS
from surtitle.models.aligners.base import TimeSpan
from surtitle.models.arrays import FloatArray

NOISE_FLOOR_PERCENTILE = 5
PEAK_LEVEL_PERCENTILE = 95
# The silence threshold is this fraction of the way from the noise floor to the peak level, but at
# most `MAX_DYNAMIC_RANGE_DB` below the peak level.
SILENCE_THRESHOLD_FRACTION = 0.2
MAX_DYNAMIC_RANGE_DB = 40
MIN_SILENCE_MS = 140

# A word's start moves to the end of a silence that ends at most this long before it.
SNAP_DISTANCE_MS = 150
# A silence precedes a word if it starts at most this long after the word's estimated start.
MAX_SILENCE_DELAY_MS = 75
# A silence follows a word only if it ends more than this long after the word's last letter starts.
MIN_LAST_LETTER_MS = 20
# The longest extension of the last word. A longer sound after it is breath or noise.
MAX_TRAILING_SOUND_MS = 250


class LetterOnsets(NamedTuple):
    """The estimated start times of a word's first and last letters."""

    first_letter_ms: int
    last_letter_ms: int


def find_silences(levels_db: FloatArray) -> list[TimeSpan]:
    """Return the silences of at least `MIN_SILENCE_MS`, and any at either end of the audio."""
    floor_db, peak_db = np.percentile(levels_db, [NOISE_FLOOR_PERCENTILE, PEAK_LEVEL_PERCENTILE])
    relative_threshold_db = floor_db + SILENCE_THRESHOLD_FRACTION * (peak_db - floor_db)
    is_silent = levels_db < max(relative_threshold_db, peak_db - MAX_DYNAMIC_RANGE_DB)
    is_transition = np.diff(is_silent, prepend=False, append=False)
    transitions_ms = np.flatnonzero(is_transition) * HOP_MS
    audio_end_ms = len(levels_db) * HOP_MS
    silences = []
    for start_ms, end_ms in transitions_ms.reshape(-1, 2).tolist():
        is_at_boundary = start_ms == 0 or end_ms == audio_end_ms
        if is_at_boundary or end_ms - start_ms >= MIN_SILENCE_MS:
            silences.append(TimeSpan(start_ms, end_ms))
    return silences


def compute_word_spans(
    onsets: Sequence[LetterOnsets],
    speech_end_ms: int,
    silences: Sequence[TimeSpan],
    duration_ms: int,
) -> list[TimeSpan]:
    """Return each word's span, which lasts until the next word or the silence before that.

    `speech_end_ms` is the estimated end of the last letter, and `duration_ms` that of the audio.
    """
    word_count = len(onsets)
    first_letters_ms = [onset.first_letter_ms for onset in onsets]
    # The extra entry is the end of the audio, so that the last word has a boundary after it too.
    starts_ms = [*np.maximum.accumulate(first_letters_ms).tolist(), duration_ms]
    max_end_ms = min(duration_ms, speech_end_ms + MAX_TRAILING_SOUND_MS)
    ends_ms = [*starts_ms[1:-1], max_end_ms]

    # Boundary `index` is between the words `index - 1` and `index`.
    for index in range(word_count + 1):
        has_previous_word = index > 0
        min_start_ms = starts_ms[index - 1] + 1 if has_previous_word else 0
        max_start_ms = starts_ms[index] + MAX_SILENCE_DELAY_MS
        last_letter_ms = onsets[index - 1].last_letter_ms if has_previous_word else 0
        end_limit_ms = ends_ms[index] if index < word_count else duration_ms + SNAP_DISTANCE_MS
        boundary_silences = []
        for silence in silences:
            starts_in_range = min_start_ms <= silence.start_ms <= max_start_ms
            ends_in_range = last_letter_ms + MIN_LAST_LETTER_MS < silence.end_ms < end_limit_ms
            if starts_in_range and ends_in_range:
                boundary_silences.append(silence)
        if not boundary_silences:
            continue
        if has_previous_word:
            ends_ms[index - 1] = min(boundary_silences[0].start_ms + HOP_MS, max_end_ms)
        if boundary_silences[-1].end_ms > starts_ms[index] - SNAP_DISTANCE_MS:
            starts_ms[index] = boundary_silences[-1].end_ms

    return [
        TimeSpan(start_ms, max(start_ms, end_ms))
        for start_ms, end_ms in zip(starts_ms[:-1], ends_ms, strict=True)
    ]

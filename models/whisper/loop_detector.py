"""Detects a repetition loop while decoding: repeated tokens that attend to no new audio."""

from collections.abc import Sequence

from surtitle.models.speculative_decoding import DecodingStep

# Limits how far one token with an outlying attention peak can advance the decoder's position.
MAX_ADVANCE_FRAMES = 40
# Outliers can still move the position ahead of repeated speech. An attention peak this far from
# every earlier one is therefore progress too.
MIN_NEW_PEAK_DISTANCE_FRAMES = 10
# A repetition loop: this many tokens without progress in the audio, and few new tokens in them.
STALL_TOKEN_COUNT = 12
MAX_NEW_TOKENS_IN_LOOP = 3


class LoopDetector:
    """Tracks the decoder's progress through the audio, one token at a time."""

    def __init__(self, start_column: int) -> None:
        """`start_column` is the cross-attention column at which the new audio starts."""
        self.furthest_column = start_column - 1
        """The decoder's position in the audio."""
        self._token_ids: list[int] = []
        self._attention_peaks: list[int] = []
        self._progress_token_count = 0
        """The number of tokens up to the last one that made progress."""
        self._exited_loops: list[range] = []
        """The indices of the surplus repetitions in each loop that the decoder has left."""

    @property
    def stalled_token_count(self) -> int:
        """The number of tokens since the last progress or the last exit from a loop."""
        return len(self._token_ids) - max(self._progress_token_count, self._last_exit_index)

    @property
    def is_looping(self) -> bool:
        """Whether the last `STALL_TOKEN_COUNT` tokens made no progress, and mostly repeat."""
        if self.stalled_token_count < STALL_TOKEN_COUNT:
            return False
        new_token_ids = self.looped_token_ids - set(self._token_ids[:-STALL_TOKEN_COUNT])
        return len(new_token_ids) <= MAX_NEW_TOKENS_IN_LOOP

    @property
    def looped_token_ids(self) -> set[int]:
        """The tokens of the loop. Requires `is_looping`."""
        return set(self._token_ids[-STALL_TOKEN_COUNT:])

    @property
    def _last_exit_index(self) -> int:
        return self._exited_loops[-1].stop if self._exited_loops else 0

    def add_token(self, token_id: int, attention_peak: int) -> None:
        """Append a selected token, whose cross-attention is highest at `attention_peak`."""
        is_new_peak = all(
            abs(attention_peak - peak) >= MIN_NEW_PEAK_DISTANCE_FRAMES
            for peak in self._attention_peaks
        )
        self._token_ids.append(token_id)
        self._attention_peaks.append(attention_peak)
        if is_new_peak or attention_peak > self.furthest_column:
            self._progress_token_count = len(self._token_ids)
        if attention_peak > self.furthest_column:
            self.furthest_column = min(attention_peak, self.furthest_column + MAX_ADVANCE_FRAMES)

    def try_exit_loop(self) -> bool:
        """Record that the next token leaves the loop, and return True. Requires `is_looping`.

        Returns False if the loop is not one exact phrase, or if the last exit made no progress.
        """
        period = _find_period(self._token_ids[-STALL_TOKEN_COUNT:])
        if period is None or self._progress_token_count <= self._last_exit_index:
            return False
        surplus_count = self.stalled_token_count // period * period
        token_count = len(self._token_ids)
        self._exited_loops.append(range(token_count - surplus_count, token_count))
        return True

    def remove_looped_steps(self, steps: list[DecodingStep]) -> None:
        """Delete from `steps`, which has one item per token, the repetitions without progress."""
        if self.is_looping:
            del steps[self._progress_token_count :]
        for indices in reversed(self._exited_loops):
            del steps[indices.start : indices.stop]


def _find_period(token_ids: Sequence[int]) -> int | None:
    """Return the length of the shortest phrase that `token_ids` consist of, at least twice."""
    for period in range(1, len(token_ids) // 2 + 1):
        if token_ids[period:] == token_ids[:-period]:
            return period
    return None

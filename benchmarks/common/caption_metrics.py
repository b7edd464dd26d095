"""Latency, error rate and flicker of live captions, as a client observes them.

The metrics count scoring units: words, or single CJK characters. docs/performance.md defines them.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Prefix

from benchmarks.common.percentiles import compute_percentile_ms
from benchmarks.common.references import (
    Reference,
    ReferenceWord,
    compute_error_rate_pct,
    split_timed_units,
)
from tests.support.error_rate import split_scoring_units

# A word that follows a pause of this length counts towards the first-word latency.
MIN_ONSET_PAUSE_S = 0.5
# A caption that is replaced sooner than this is never visible.
MIN_DISPLAY_DURATION_S = 0.02
# A single matching unit could be a coincidence.
MIN_MATCH_LENGTH = 2


class CaptionSnapshot(NamedTuple):
    """A track's whole caption text, at a time relative to the start of its audio."""

    time_s: float
    committed_text: str
    tentative_text: str

    @property
    def text(self) -> str:
        return f"{self.committed_text} {self.tentative_text}"


class CaptionHistory(NamedTuple):
    """Every state of one track's captions, and what was spoken."""

    reference: Reference
    snapshots: Sequence[CaptionSnapshot]


class _TimedText(NamedTuple):
    """A caption text, and the time at which the client received it."""

    time_s: float
    text: str


def score_captions(histories: Iterable[CaptionHistory]) -> dict[str, float | None]:
    """Return the metrics of all tracks together."""
    word_latencies_s = []
    first_word_latencies_s = []
    commit_latencies_s = []
    track_p95_latencies_ms = []
    final_transcripts = []
    erased_unit_count = 0
    final_unit_count = 0
    reference_unit_count = 0
    for reference, all_snapshots in histories:
        snapshots = _select_visible_snapshots(all_snapshots)
        units = split_timed_units(reference.words)
        reference_unit_count += len(units)

        displayed_texts = [_TimedText(snapshot.time_s, snapshot.text) for snapshot in snapshots]
        latencies_s_by_index = _measure_unit_latencies(units, displayed_texts)
        track_latencies_s = list(latencies_s_by_index.values())
        word_latencies_s += track_latencies_s
        if track_latencies_s:
            track_p95_latencies_ms.append(compute_percentile_ms(track_latencies_s, 95))
        for index, latency_s in latencies_s_by_index.items():
            if _is_speech_onset(units, index):
                first_word_latencies_s.append(latency_s)

        committed_texts = [
            _TimedText(snapshot.time_s, snapshot.committed_text) for snapshot in snapshots
        ]
        commit_latencies_s += _measure_unit_latencies(units, committed_texts).values()

        final_text = snapshots[-1].text if snapshots else ""
        final_transcripts.append((final_text, reference))
        final_unit_count += len(split_scoring_units(final_text))
        erased_unit_count += count_erased_units([snapshot.text for snapshot in snapshots])
    return {
        "error_pct": compute_error_rate_pct(final_transcripts),
        "word_p50_ms": compute_percentile_ms(word_latencies_s, 50),
        "word_p95_ms": compute_percentile_ms(word_latencies_s, 95),
        "worst_p95_ms": max(track_p95_latencies_ms, default=0),
        "first_word_p50_ms": compute_percentile_ms(first_word_latencies_s, 50),
        "commit_p50_ms": compute_percentile_ms(commit_latencies_s, 50),
        "erasure": round(erased_unit_count / max(1, final_unit_count), 2),
        "timed_pct": round(100 * len(word_latencies_s) / max(1, reference_unit_count)),
    }


def count_erased_units(texts: Sequence[str]) -> int:
    """Count the units that each of `texts` removes from the end of its predecessor."""
    erased_count = 0
    for previous_units, units in pairwise(map(split_scoring_units, texts)):
        common_prefix_length = Prefix.similarity(previous_units, units)
        erased_count += len(previous_units) - common_prefix_length
    return erased_count


def _select_visible_snapshots(snapshots: Sequence[CaptionSnapshot]) -> list[CaptionSnapshot]:
    """Drop the snapshots that are replaced within `MIN_DISPLAY_DURATION_S`."""
    visible_snapshots = [
        snapshot
        for snapshot, next_snapshot in pairwise(snapshots)
        if next_snapshot.time_s - snapshot.time_s >= MIN_DISPLAY_DURATION_S
    ]
    if snapshots:
        visible_snapshots.append(snapshots[-1])
    return visible_snapshots


def _measure_unit_latencies(
    units: Sequence[ReferenceWord], timed_texts: Sequence[_TimedText]
) -> dict[int, float]:
    """Map each unit's index to the seconds from its end until a text first contained it.

    The texts are aligned with the speech so far by their longest common subsequence. A unit counts
    only if it is correct and next to another correct unit.
    """
    latencies_s_by_index = {}
    for time_s, text in timed_texts:
        # Both sequences are reversed, so that a repeated unit matches its earlier occurrence.
        spoken_texts = [unit.text for unit in reversed(units) if unit.start_s < time_s]
        displayed_texts = split_scoring_units(text)[::-1]
        min_match_length = min(MIN_MATCH_LENGTH, len(spoken_texts))
        opcodes = LCSseq.opcodes(spoken_texts, displayed_texts)
        for block in opcodes.as_matching_blocks():
            if block.size < min_match_length:
                continue
            for reversed_index in range(block.a, block.a + block.size):
                index = len(spoken_texts) - 1 - reversed_index
                latencies_s_by_index.setdefault(index, time_s - units[index].end_s)
    return latencies_s_by_index


def _is_speech_onset(units: Sequence[ReferenceWord], index: int) -> bool:
    return index == 0 or units[index].start_s - units[index - 1].end_s >= MIN_ONSET_PAUSE_S

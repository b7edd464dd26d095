"""Converts events and finished lines to ClickHouse rows."""

import statistics
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import asdict

from surtitle.flywheel.clickhouse import Row
from surtitle.flywheel.tables import (
    CORRECTION_TABLE,
    HINT_TABLE,
    RATING_TABLE,
    SPEECH_TABLE,
    TRIAL_TABLE,
)
from surtitle.schemas.coaching import AnnotatedUtterance, FillerKind, Hint, Rating
from surtitle.schemas.events import Correction, Event
from surtitle.schemas.rollouts import ShadowTrial
from surtitle.schemas.transcript import Line, text_of

# A longer delay means that the track's clock is not the wall clock.
MAX_DELAY_MS = 3_600_000
FILLER_LABEL: FillerKind = "filler"


class EventRow(NamedTuple):
    """A row and its destination table."""

    table: str
    row: Row


def build_event_row(event: Event, now_ms: int) -> EventRow | None:
    """Return the row for `event`, or None if such an event is not stored."""
    row: Row = {"at_ms": now_ms} | asdict(event)
    match event:
        # A correction that names a model is a retranslation, not a user's correction.
        case Correction() if not event.model:
            return EventRow(CORRECTION_TABLE, row)
        case Hint():
            return EventRow(HINT_TABLE, row | asdict(event.advice))
        case Rating():
            return EventRow(RATING_TABLE, row)
        case ShadowTrial():
            return EventRow(TRIAL_TABLE, row)
        case AnnotatedUtterance() if event.words and event.model:
            del row["words"]
            return EventRow(SPEECH_TABLE, row | _compute_speech_columns(event))
        case _:
            return None


def build_line_row(line: Line, word_delays_ms: Sequence[int], now_ms: int) -> Row:
    """Return the `line_log` row for `line`, which must have committed words."""
    words = line.committed
    start_ms = min(word.start_ms for word in words)
    end_ms = max(word.end_ms for word in words)
    median_delay_ms = round(statistics.median(word_delays_ms)) if word_delays_ms else 0
    clamped_delay_ms = min(max(median_delay_ms, 0), MAX_DELAY_MS)
    row = asdict(line.latest)
    del row["committed"]
    del row["tentative"]
    return row | {
        "text": text_of(words),
        "n_words": len(words),
        "speech_ms": max(0, end_ms - start_ms),
        "confidence": statistics.fmean(word.confidence for word in words),
        "delay_ms": clamped_delay_ms,
        "at_ms": line.latest.sent_ms or now_ms,
    }


def _compute_speech_columns(utterance: AnnotatedUtterance) -> Row:
    """Return the `speech_log` columns that derive from the words, labels and prosody."""
    words = utterance.words
    # Consecutive words with the same label are one disfluency.
    disfluencies = [label for label, _ in groupby(utterance.kinds) if label]
    filler_count = disfluencies.count(FILLER_LABEL)
    prosody_columns = asdict(utterance.prosody) if utterance.prosody else {}
    return prosody_columns | {
        "n_words": len(words) - utterance.kinds.count(FILLER_LABEL),
        "n_fillers": filler_count,
        "n_stumbles": len(disfluencies) - filler_count,
        "speech_ms": max(0, words[-1].end_ms - words[0].start_ms),
    }

"""The sink stage, which writes events to the store in batches.

A record is retained until its row is inserted, so delivery is at least once. The tables
deduplicate the rows of a replay.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, override

import structlog
from msgspec.structs import asdict

from surtitle.errors import StoreError
from surtitle.flywheel.clickhouse import Row, Store
from surtitle.flywheel.data_subject import DataSubject, delete_subject_rows
from surtitle.flywheel.sink_rows import build_event_row, build_line_row
from surtitle.flywheel.tables import (
    CORRECTION_TABLE,
    HINT_TABLE,
    LINE_TABLE,
    LOAD_TABLE,
    RATING_TABLE,
    SPEECH_TABLE,
    TRIAL_TABLE,
)
from surtitle.schemas.events import Erasure, Event, Update
from surtitle.schemas.topics import FEEDBACK, FILLERS, RATINGS, SUBTITLES, TRIALS
from surtitle.schemas.transcript import Line
from surtitle.streams import metrics
from surtitle.streams.line_assembler import LineAssembler, PendingLine
from surtitle.streams.stage import Job, RecordHandle, Stage
from surtitle.streams.views.cluster_load import ClusterLoadView

BATCH_LINGER_MS = 5000
MAX_BATCH_ROW_COUNT = 5000
MAX_QUEUED_BATCH_COUNT = 4
RETRY_INTERVAL_MS = 3000
LOAD_SAMPLE_INTERVAL_MS = 15_000
# A line that gets no update for this long is stored with the words that it has.
LINE_IDLE_TIMEOUT_MS = 600_000
# The tables that each input topic fills, in deletion order.
TABLES_BY_TOPIC = {
    SUBTITLES: (CORRECTION_TABLE, LINE_TABLE),
    FILLERS: (SPEECH_TABLE,),
    FEEDBACK: (HINT_TABLE,),
    RATINGS: (RATING_TABLE,),
    TRIALS: (TRIAL_TABLE,),
}

logger = structlog.get_logger()


@dataclass(eq=False, kw_only=True)
class _SinkLine(PendingLine):
    """An unfinished line and its latency measurements."""

    word_delays_ms: list[int] = field(default_factory=list)
    """For each word index, the time from the word's end to the first update with that index."""


class _Deletion(NamedTuple):
    """The rows that an erasure deletes."""

    subject: DataSubject
    tables: Sequence[str]


@dataclass
class _Batch:
    """The rows that one job writes, and the input records that are retained until it succeeds."""

    created_at_ms: int
    rows_by_table: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    handles: list[RecordHandle] = field(default_factory=list)
    deletion: _Deletion | None = None
    """Runs after the batch's rows are inserted. Later rows go to the next batch."""

    @property
    def is_closed(self) -> bool:
        """Whether the batch accepts no more rows, because it is full or ends in a deletion."""
        if self.deletion is not None:
            return True
        row_count = sum(len(rows) for rows in self.rows_by_table.values())
        return row_count >= MAX_BATCH_ROW_COUNT

    def retain_record(self, handle: RecordHandle) -> None:
        handle.retain()
        self.handles.append(handle)


class SinkStage(Stage):
    """Writes one batch at a time, in order, and retries a failed batch until it succeeds."""

    def __init__(self, store: Store, load_view: ClusterLoadView) -> None:
        self._store = store
        self._load_view = load_view
        self._pending_lines = LineAssembler[_SinkLine]()
        self._batches: deque[_Batch] = deque()
        self._retry_at_ms = 0
        self._load_sampled_at_ms = 0
        self._is_writing = False
        self._is_draining = False

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        match event:
            case Update():
                self._merge_update(event, handle, now_ms)
            case Erasure():
                self._enqueue_erasure(event, handle, now_ms)
            case _:
                self._enqueue_event(event, handle, now_ms)
        return ()

    @override
    def tick(self, now_ms: int) -> Sequence[Event]:
        if now_ms - self._load_sampled_at_ms >= LOAD_SAMPLE_INTERVAL_MS:
            idle_cutoff_ms = now_ms - LINE_IDLE_TIMEOUT_MS
            for pending_line in self._pending_lines.find_updated_before(idle_cutoff_ms):
                self._close_line(pending_line, now_ms)
            self._sample_load(now_ms)
        return ()

    @override
    def drain(self, now_ms: int) -> Sequence[Event]:
        self._is_draining = True
        for pending_line in list(self._pending_lines):
            self._close_line(pending_line, now_ms)
        return ()

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        if self._is_writing or not self._batches or now_ms < self._retry_at_ms:
            return None
        oldest_batch = self._batches[0]
        is_urgent = self._is_draining or oldest_batch.deletion is not None or len(self._batches) > 1
        if is_urgent or now_ms - oldest_batch.created_at_ms >= BATCH_LINGER_MS:
            return now_ms
        return None

    @override
    def start_job(self, now_ms: int) -> Job[Any]:
        batch = self._batches.popleft()
        self._is_writing = True
        return Job(
            execute=partial(self._write_batch, batch),
            on_complete=partial(self._complete_batch, batch),
            is_io_bound=True,
        )

    @override
    def get_lag_ms(self, now_ms: int) -> int:
        if not self._batches:
            return 0
        return max(0, now_ms - self._batches[0].created_at_ms - BATCH_LINGER_MS)

    @property
    @override
    def is_saturated(self) -> bool:
        return len(self._batches) > MAX_QUEUED_BATCH_COUNT

    def _get_or_create_batch(self, now_ms: int) -> _Batch:
        if not self._batches or self._batches[-1].is_closed:
            self._batches.append(_Batch(now_ms))
        return self._batches[-1]

    def _enqueue_event(self, event: Event, handle: RecordHandle, now_ms: int) -> None:
        event_row = build_event_row(event, now_ms)
        if event_row is None:
            return
        batch = self._get_or_create_batch(now_ms)
        batch.retain_record(handle)
        batch.rows_by_table[event_row.table].append(event_row.row)

    def _enqueue_erasure(self, erasure: Erasure, handle: RecordHandle, now_ms: int) -> None:
        """Enqueue a deletion from the tables of the erasure's own topic.

        The other topics may have been read past their copy of the erasure, so their tables can
        already contain later rows, which must be kept.
        """
        assert handle.topic is not None
        if handle.topic is SUBTITLES:
            for pending_line in list(self._pending_lines):
                update = pending_line.line.latest
                if erasure.matches(update.person, meeting_key=update.meeting_key):
                    self._close_line(pending_line, now_ms)
        subject = DataSubject(erasure.tenant, erasure.meeting, erasure.person)
        deletion = _Deletion(subject, TABLES_BY_TOPIC[handle.topic])
        batch = self._get_or_create_batch(now_ms)
        batch.retain_record(handle)
        batch.deletion = deletion

    def _merge_update(self, update: Update, handle: RecordHandle, now_ms: int) -> None:
        """Merge `update` into its line, record the new words' delays, and close a final line."""
        pending_line = self._pending_lines.get_or_add(_SinkLine(Line(update), now_ms))
        if pending_line is None:
            # This is the tail of a line that was stored before a rebalance.
            return
        is_applied = pending_line.merge(update, handle, now_ms)
        if is_applied and update.sent_ms and not update.belated:
            words = [*pending_line.line.committed, *pending_line.line.tentative]
            new_words = words[len(pending_line.word_delays_ms) :]
            pending_line.word_delays_ms.extend(update.sent_ms - word.end_ms for word in new_words)
        if pending_line.line.final:
            self._close_line(pending_line, now_ms)

    def _close_line(self, pending_line: _SinkLine, now_ms: int) -> None:
        """Move a line and its retained records to the current batch."""
        self._pending_lines.remove(pending_line)
        batch = self._get_or_create_batch(now_ms)
        batch.handles.extend(pending_line.handles)
        if pending_line.line.committed:
            row = build_line_row(pending_line.line, pending_line.word_delays_ms, now_ms)
            batch.rows_by_table[LINE_TABLE].append(row)

    def _sample_load(self, now_ms: int) -> None:
        """Enqueue the workers' load reports, unless the cluster is idle."""
        self._load_sampled_at_ms = now_ms
        reports = self._load_view.get_reports(now_ms)
        if any(report.speakers or report.lag_ms for report in reports):
            batch = self._get_or_create_batch(now_ms)
            batch.rows_by_table[LOAD_TABLE].extend(asdict(report) for report in reports)

    def _write_batch(self, batch: _Batch) -> None:
        """Run on a worker thread. Inserted rows are removed from `batch`, so a retry skips them."""
        for table in list(batch.rows_by_table):
            self._store.insert_rows(table, batch.rows_by_table[table])
            del batch.rows_by_table[table]
        if batch.deletion is not None:
            delete_subject_rows(self._store, batch.deletion.subject, batch.deletion.tables)

    def _complete_batch(
        self, batch: _Batch, error: Exception | None, _elapsed_ms: float, now_ms: int
    ) -> Sequence[Event]:
        self._is_writing = False
        if error is None:
            for handle in batch.handles:
                handle.release()
            return ()

        metrics.STORE_ERRORS.inc()
        # Only the message of a `StoreError` is known to contain no row data.
        reason = str(error) if isinstance(error, StoreError) else type(error).__name__
        logger.warning("store write failed, retrying", reason=reason)
        self._batches.appendleft(batch)
        self._retry_at_ms = now_ms + RETRY_INTERVAL_MS
        return ()

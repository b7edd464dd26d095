"""The subtitles stage with PII redaction, for tenants that enable `redact_captions`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, override

import structlog
from cachetools import FIFOCache
from msgspec.structs import replace

from surtitle.agents.subtitles.stage import SubtitlesStage
from surtitle.models.pii.redaction import NAME_ENTITY, PiiSpan, Redactor
from surtitle.schemas.events import (
    MAX_CORRECTION_LENGTH,
    MAX_TEXT_LENGTH,
    Correction,
    Event,
    Flushed,
    Track,
    Update,
)
from surtitle.schemas.transcript import Line, LineId, get_line_id
from surtitle.streams import metrics
from surtitle.streams.line_assembler import LineAssembler, PendingLine
from surtitle.streams.stage import Job, RecordHandle
from surtitle.streams.views.settings import SettingsView
from surtitle.streams.work_queue import WorkQueue
from surtitle.text.languages import get_base_language

# A line that is not final this long after its first update is closed with its committed words.
LINE_TIMEOUT_MS = 600_000
QUEUE_CAPACITY = 1000
MAX_CACHED_LINES = 1000
# The placeholder type that replaces a whole text if PII detection fails.
WITHHELD_ENTITY = "WITHHELD"

logger = structlog.get_logger()

# `Flushed` has no text, but it is queued so that it does not overtake the lines before it.
type _QueuedEvent = Update | Correction | Flushed


class _RedactionTask(NamedTuple):
    """An event to redact, and the input records to release when it has been produced."""

    event: _QueuedEvent
    handles: Sequence[RecordHandle]


class RedactingStage(SubtitlesStage):
    """Buffers each line until it is final, and forwards it as a single redacted update.

    Events of tenants without `redact_captions` are forwarded immediately.
    """

    def __init__(self, get_redactor: Callable[[str], Redactor], settings: SettingsView) -> None:
        super().__init__(settings)
        self._get_redactor = get_redactor
        self._assembler = LineAssembler[PendingLine]()
        self._queue = WorkQueue[_RedactionTask](capacity=QUEUE_CAPACITY)
        # Jobs run one at a time, which preserves the order of the events.
        self._is_job_running = False
        self._names_by_original: FIFOCache[LineId, list[str]] = FIFOCache(MAX_CACHED_LINES)
        """The names detected in recent English originals. They are reused for the translations,
        where the NER model has too many false positives."""

    @override
    def receive(self, event: Event, handle: RecordHandle, now_ms: int) -> Sequence[Event]:
        if not isinstance(event, Update | Correction | Flushed):
            return self._forward_event(event, now_ms)
        if not self._settings.get_tenant(event.tenant).redact_captions:
            return self._forward_event(event, now_ms)
        if isinstance(event, Update):
            self._merge_update(event, handle, now_ms)
        else:
            handle.retain()
            self._queue.push(_RedactionTask(event, [handle]), now_ms)
        return ()

    @override
    def tick(self, now_ms: int) -> Sequence[Event]:
        for pending_line in self._assembler.find_opened_before(now_ms - LINE_TIMEOUT_MS):
            self._enqueue_line(pending_line, now_ms)
        return ()

    @override
    def drain(self, now_ms: int) -> Sequence[Event]:
        for pending_line in list(self._assembler):
            self._enqueue_line(pending_line, now_ms)
        return ()

    @override
    def get_deadline_ms(self, now_ms: int) -> int | None:
        if self._is_job_running:
            return None
        return self._queue.get_deadline_ms()

    @override
    def start_job(self, now_ms: int) -> Job[Any]:
        task = self._queue.pop().item
        self._is_job_running = True
        return Job(self._prepare_detection(task.event), partial(self._complete_task, task))

    @override
    def get_lag_ms(self, now_ms: int) -> int:
        return self._queue.get_lag_ms(now_ms)

    @property
    @override
    def is_saturated(self) -> bool:
        return self._queue.is_over_capacity

    def _merge_update(self, update: Update, handle: RecordHandle, now_ms: int) -> None:
        pending_line = self._assembler.get_or_add(PendingLine(Line(update), now_ms))
        if pending_line is None:
            return
        pending_line.merge(update, handle, now_ms)
        if pending_line.line.final:
            self._enqueue_line(pending_line, now_ms)

    def _enqueue_line(self, pending_line: PendingLine, now_ms: int) -> None:
        self._assembler.remove(pending_line)
        pending_line.line.close()
        task = _RedactionTask(pending_line.line.to_update(), pending_line.handles)
        self._queue.push(task, now_ms)

    def _prepare_detection(self, event: _QueuedEvent) -> Callable[[], list[PiiSpan]]:
        """Return a function that finds the PII in `event` without accessing the stage's state."""
        redactor = self._get_redactor(event.tenant)
        text = _get_text(event)
        known_names = self._get_speaker_names(event)
        use_ner = True
        if isinstance(event, Update) and event.source_language:
            original_id = get_line_id(event).original_id
            original_names = self._names_by_original.get(original_id)
            if original_names is not None:
                known_names += original_names
                # Chinese transliterates names, so the original spellings would not match.
                use_ner = get_base_language(event.language) == "zh"

        def find_spans() -> list[PiiSpan]:
            return redactor.find_spans([text], known_names, use_ner=use_ner)[0]

        return find_spans

    def _get_speaker_names(self, event: _QueuedEvent) -> list[str]:
        """Return the display names of all tracks in the meeting of `event`."""
        records = list(self._settings.get_meeting_records(event).values())
        # `get_track` also finds a track whose record has been deleted.
        records.append(self._settings.get_track(event))
        tracks = [record for record in records if isinstance(record, Track)]
        return [track.speaker for track in tracks if track.speaker]

    def _complete_task(
        self,
        task: _RedactionTask,
        result: list[PiiSpan] | Exception,
        _elapsed_ms: float,
        now_ms: int,
    ) -> Sequence[Event]:
        """Redact the spans in `result` from the task's event, and forward the event."""
        self._is_job_running = False
        event = task.event
        if isinstance(result, Exception):
            # Fail closed: unredacted text must never reach the viewers.
            metrics.MODEL_ERRORS.labels("subtitles").inc()
            logger.error("PII detection failed; withholding the line", exc_info=result)
            spans = _build_whole_text_spans(_get_text(event))
        else:
            spans = result
        if isinstance(event, Update) and not event.source_language and event.language == "en":
            self._names_by_original[get_line_id(event)] = _extract_names(_get_text(event), spans)
        redacted_event = _redact_event(event, spans)
        for handle in task.handles:
            handle.release()
        return self._forward_event(redacted_event, now_ms)


def _get_text(event: _QueuedEvent) -> str:
    """Return the text of `event` that span offsets refer to."""
    match event:
        case Update():
            return "".join(word.text for word in event.committed)
        case Correction():
            return event.text
        case Flushed():
            return ""


def _build_whole_text_spans(text: str) -> list[PiiSpan]:
    if not text:
        return []
    return [PiiSpan(0, len(text), WITHHELD_ENTITY)]


def _extract_names(text: str, spans: Sequence[PiiSpan]) -> list[str]:
    name_spans = [span for span in spans if span.entity_type in (NAME_ENTITY, WITHHELD_ENTITY)]
    return [text[span.start : span.stop] for span in name_spans]


def _redact_event(event: _QueuedEvent, spans: Sequence[PiiSpan]) -> _QueuedEvent:
    match event:
        case Update():
            texts = _redact_texts([word.text for word in event.committed], spans)
            words = [
                replace(word, text=text[:MAX_TEXT_LENGTH])
                for word, text in zip(event.committed, texts, strict=True)
            ]
            return replace(event, committed=words)
        case Correction():
            (text,) = _redact_texts([event.text], spans)
            return replace(event, text=text[:MAX_CORRECTION_LENGTH])
        case Flushed():
            return event


def _redact_texts(texts: Sequence[str], spans: Sequence[PiiSpan]) -> list[str]:
    """Replace `spans` of the concatenated `texts` with placeholders such as `[NAME]`.

    Returns one string per input, empty if it is entirely removed, so word indices stay valid.
    """
    characters = list("".join(texts))
    for span in spans:
        # The padding keeps the offsets of all later characters unchanged.
        padding = [""] * (span.stop - span.start - 1)
        characters[span.start : span.stop] = [f"[{span.entity_type}]", *padding]
    offsets = accumulate(map(len, texts), initial=0)
    return ["".join(characters[start:stop]) for start, stop in pairwise(offsets)]

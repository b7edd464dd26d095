"""OpenTelemetry spans for each utterance's path through the stages.

The trace ID is a hash of the utterance's ID. No record has to carry a trace context, and the spans
of all workers still join one trace.
"""

import hashlib
from collections.abc import Sequence
from time import time_ns
from typing import NamedTuple, override

from cachetools import FIFOCache
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from surtitle.schemas.events import Event, TrackEvent, Update, Utterance

MAX_OPEN_SPANS = 10_000
EXPORT_TIMEOUT_S = 2
TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
ROOT_STAGE_NAME = "asr"
ATTRIBUTE_FIELDS = ("tenant", "meeting", "track", "utterance", "language", "model")


class _SpanKey(NamedTuple):
    """Identifies one stage's span for an utterance."""

    stage_name: str
    utterance_id: str


class _PresetIdGenerator(RandomIdGenerator):
    """Gives a root span the IDs that the other stages' spans name as their parent."""

    preset_context: trace.SpanContext | None = None

    @override
    def generate_trace_id(self) -> int:
        if self.preset_context is None:
            return super().generate_trace_id()
        return self.preset_context.trace_id

    @override
    def generate_span_id(self) -> int:
        if self.preset_context is None:
            return super().generate_span_id()
        return self.preset_context.span_id


class Tracer:
    """Exports spans that last from a stage's first event of an utterance to its final output."""

    def __init__(self, endpoint: str) -> None:
        self._id_generator = _PresetIdGenerator()
        self._start_times_ns: FIFOCache[_SpanKey, int] = FIFOCache(MAX_OPEN_SPANS)
        resource = Resource.create({"service.name": "surtitle"})
        self._provider = TracerProvider(resource=resource, id_generator=self._id_generator)
        exporter = OTLPSpanExporter(f"{endpoint.rstrip('/')}/v1/traces", timeout=EXPORT_TIMEOUT_S)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("surtitle")

    def record_events(
        self, stage_name: str, received_event: Event | None, sent_events: Sequence[Event]
    ) -> None:
        """Start or end spans for what a stage received and sent."""
        for event in (received_event, *sent_events):
            utterance = getattr(event, "utterance", None)
            if not isinstance(event, TrackEvent) or not utterance:
                continue
            span_key = _SpanKey(stage_name, f"{event.key}/{utterance}")
            start_ns = self._start_times_ns.setdefault(span_key, time_ns())
            if event is not received_event and _is_final_output(event):
                self._export_span(span_key, event, start_ns)

    def close(self) -> None:
        self._provider.shutdown()

    def _export_span(self, span_key: _SpanKey, event: TrackEvent, start_ns: int) -> None:
        """Export a span from `start_ns` to now: the root span, or else a child of it."""
        root_context = _derive_root_context(span_key.utterance_id)
        if span_key.stage_name == ROOT_STAGE_NAME:
            self._id_generator.preset_context = root_context
            parent = None
        else:
            self._id_generator.preset_context = None
            parent = trace.set_span_in_context(trace.NonRecordingSpan(root_context))
        attributes = {"surtitle.event": str(event.__struct_config__.tag)}
        for field_name in ATTRIBUTE_FIELDS:
            if value := getattr(event, field_name, None):
                attributes[f"surtitle.{field_name}"] = value
        span = self._tracer.start_span(
            span_key.stage_name, parent, attributes=attributes, start_time=start_ns
        )
        span.end()


def _is_final_output(event: TrackEvent) -> bool:
    if isinstance(event, Update):
        return event.final
    # An `Utterance` accompanies the final update, which has already ended the span.
    return not isinstance(event, Utterance)


def _derive_root_context(utterance_id: str) -> trace.SpanContext:
    """Return the root span's IDs, which every worker derives from `utterance_id` alone."""
    digest = hashlib.sha256(utterance_id.encode()).digest()
    return trace.SpanContext(
        trace_id=int.from_bytes(digest[:TRACE_ID_BYTES]),
        span_id=int.from_bytes(digest[TRACE_ID_BYTES : TRACE_ID_BYTES + SPAN_ID_BYTES]),
        is_remote=True,
        trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED),
    )

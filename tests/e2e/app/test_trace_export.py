"""OpenTelemetry traces of one utterance, as an OTLP collector receives them."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from surtitle.client import connect
from tests.support.live_captions import stream_in_real_time
from tests.support.processes import start_server
from tests.support.speech import synthesize_speech
from tests.support.texts import PLAN
from tests.support.waiting import wait_until

pytestmark = pytest.mark.live

TRACED_STAGES = {"asr", "translation", "alignment", "subtitles", "fillers"}


def create_collector(spans):
    """Return an OTLP/HTTP server that appends the spans that it receives to `spans`."""

    async def receive_spans(request):
        export_request = ExportTraceServiceRequest.FromString(await request.read())
        for resource_spans in export_request.resource_spans:
            for scope_spans in resource_spans.scope_spans:
                spans.extend(scope_spans.spans)
        return web.Response()

    application = web.Application()
    application.router.add_post("/v1/traces", receive_spans)
    return TestServer(application)


async def trace_utterance(directory):
    spans = []
    async with create_collector(spans) as collector:
        otlp_endpoint = str(collector.make_url(""))
        with start_server(directory, otlp_endpoint=otlp_endpoint, preload=["en-de"]) as server:
            server.wait_until_ready()
            pcm = stream_in_real_time(synthesize_speech(PLAN))
            async with connect(url=server.url) as client:
                await client.speak(
                    pcm, meeting="m", track="t", languages=["en"], translate_to=["de"]
                )
            await wait_until(lambda: {span.name for span in spans} == TRACED_STAGES)
    return spans


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    return asyncio.run(trace_utterance(tmp_path_factory.mktemp("tracing")))


def test_trace_has_asr_as_only_root_span(spans):
    assert [span.name for span in spans if not span.parent_span_id] == ["asr"]


def test_later_stage_spans_are_children_of_root_span(spans):
    (root_span,) = [span for span in spans if not span.parent_span_id]
    parent_ids = {(span.trace_id, span.parent_span_id) for span in spans if span != root_span}
    assert parent_ids == {(root_span.trace_id, root_span.span_id)}


def test_spans_do_not_contain_speech(spans):
    assert "plan" not in str(spans).lower()

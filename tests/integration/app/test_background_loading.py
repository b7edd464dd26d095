"""The pipeline loads the translation and filler models while it already produces captions."""

import threading
from contextlib import asynccontextmanager

import pytest

from surtitle.app.model_provider import ModelProvider
from surtitle.app.pipeline import run_pipeline
from surtitle.audio.pcm import encode_s16le
from surtitle.models.errors import ModelError
from surtitle.schemas.coaching import AnnotatedUtterance
from surtitle.schemas.events import Audio, Track, Update
from surtitle.schemas.topics import AUDIO, FILLERS, SETTINGS, SUBTITLES
from surtitle.settings import Settings
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.transport import EndOfBacklog
from surtitle.streams.views.registry import Views
from tests.support.speech import synthesize_speech
from tests.support.texts import GREETING
from tests.support.waiting import wait_until

STAGE_NAMES = ("asr", "translation", "alignment", "subtitles", "fillers")


class BlockingModelProvider(ModelProvider):
    """Blocks the loading of translation and filler models until `unblocked` is set."""

    def __init__(self, shared_loader):
        super().__init__(Settings(preload=["en-de"], max_speakers=1))
        self.unblocked = threading.Event()
        self._shared_loader = shared_loader

    @property
    def loader(self):
        return self._shared_loader

    def load_route(self, route_key, *, from_speech=True):
        self.unblocked.wait()
        return super().load_route(route_key, from_speech=from_speech)

    def load_filler_classifier(self, version=None):
        self.unblocked.wait()
        return super().load_filler_classifier(version)


class FailingModelProvider(ModelProvider):
    """Cannot load the filler classifier."""

    def load_filler_classifier(self, version=None):
        raise ModelError("cannot download the filler classifier")


@pytest.fixture
def blocking_provider(model_provider):
    provider = BlockingModelProvider(model_provider.loader)
    yield provider
    provider.unblocked.set()


@pytest.fixture
async def memory_transport():
    transport = EmbeddedTransport(None, stores_events=False)
    yield transport
    await transport.close()


@asynccontextmanager
async def record_output(transport):
    """Yield a list that receives the subtitles and annotated utterances while the block runs."""
    items = []

    async def append_items():
        async for item in transport.follow([SUBTITLES, FILLERS]):
            items.append(item)

    async with run_in_background(append_items()):
        await wait_until(lambda: any(isinstance(item, EndOfBacklog) for item in items))
        yield items


async def send_greeting(transport):
    track = Track(meeting="m", track="t", languages=["en"], translate_to=["de"])
    await transport.send(SETTINGS, track)
    pcm = encode_s16le(synthesize_speech(GREETING))
    frame = Audio(**track.track_ids, epoch_ms=get_time_ms(), offset=0, data=pcm, then="end")
    await transport.send(AUDIO, frame)


def get_final_utterances(items, language):
    updates = [item for item in items if isinstance(item, Update) and item.final]
    return {update.utterance for update in updates if update.language == language}


def get_annotated_utterances(items):
    return {item.utterance for item in items if isinstance(item, AnnotatedUtterance)}


async def test_lines_captioned_during_loading_are_translated_and_annotated_afterwards(
    blocking_provider, memory_transport
):
    async with (
        run_pipeline(
            blocking_provider,
            memory_transport,
            Views(),
            STAGE_NAMES,
            wait_for_secondary_models=False,
        ) as pipeline,
        record_output(memory_transport) as items,
    ):
        await pipeline.wait_until_started()
        await send_greeting(memory_transport)
        captioned_utterances = await wait_until(lambda: get_final_utterances(items, "en"))
        assert not get_final_utterances(items, "de")
        assert not get_annotated_utterances(items)

        blocking_provider.unblocked.set()
        await wait_until(lambda: get_final_utterances(items, "de") >= captioned_utterances)
        await wait_until(lambda: get_annotated_utterances(items) >= captioned_utterances)


@pytest.mark.parametrize("wait_for_secondary_models", [True, False])
async def test_pipeline_raises_error_of_secondary_model(
    memory_transport, wait_for_secondary_models
):
    provider = FailingModelProvider(Settings())
    with pytest.raises(ModelError, match="cannot download the filler classifier"):
        async with run_pipeline(
            provider,
            memory_transport,
            Views(),
            ["fillers"],
            wait_for_secondary_models=wait_for_secondary_models,
        ):
            await wait_until(provider.base_filler_classifier.done)


async def test_asr_capacity_is_measured_after_secondary_models_have_loaded(
    model_provider, memory_transport, monkeypatch
):
    provider = ModelProvider(Settings())
    classifier_states = []

    def load_recognizer(name, **options):
        classifier_states.append(provider.base_filler_classifier.done())
        return model_provider.loader.load_recognizer(name, **options)

    monkeypatch.setattr(provider.loader, "load_recognizer", load_recognizer)
    async with run_pipeline(provider, memory_transport, Views(), ["asr", "fillers"]):
        assert set(classifier_states) == {True}

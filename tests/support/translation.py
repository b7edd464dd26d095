"""Starts the translation stage on a virtual clock."""

from surtitle.agents.translation.stage import TranslationStage
from surtitle.models.memory_cache import ModelCache
from surtitle.schemas.events import Meeting
from surtitle.streams.views.registry import Views
from tests.support.fake_models import FakeTranslator
from tests.support.stage_driver import StageDriver

MODEL_CACHE_SIZE = 8
# Enough virtual time for the last pass after the last update.
COMPLETION_WAIT_MS = 500


def load_fake_translator(route_key):
    return FakeTranslator()


def start_translation_stage(
    load_model=load_fake_translator, target_languages=("de",), job_ms=30, views=None
):
    """Return the driver of a live stage that translates meeting `m` into `target_languages`."""
    if views is None:
        views = Views()
    views.apply(Meeting(meeting="m", translate_to=list(target_languages)), 0)
    stage = TranslationStage(
        load_model,
        ModelCache(MODEL_CACHE_SIZE),
        settings=views.settings,
        subscriptions=views.subscriptions,
        glossaries=views.glossaries,
        rollouts=views.rollouts,
        is_live=True,
    )
    return StageDriver(stage, job_ms)

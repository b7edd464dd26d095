"""Runs the ASR stage with the real models on a virtual clock."""

from dataclasses import replace

from surtitle.agents.asr.pass_costs import PassCosts
from surtitle.agents.asr.stage import AsrStage
from surtitle.app.asr_resources import load_asr_resources
from surtitle.schemas.events import Meeting
from surtitle.streams.views.registry import Views
from tests.support.stage_driver import StageDriver

# Enough virtual time for the last pass after the last frame.
COMPLETION_TIMEOUT_MS = 3000


def start_asr_stage(model_provider, languages=("en",), load_level=1, glossary=None):
    """Return the driver of a live ASR stage, for a meeting that allows `languages`."""
    views = Views()
    views.apply(Meeting(meeting="m", languages=list(languages)), now_ms=0)
    if glossary is not None:
        views.apply(glossary, now_ms=0)
    resources = load_asr_resources(model_provider, views, is_live=True)
    # Without measured costs, the choice of model does not depend on the load of the machine.
    models = replace(resources.models, costs=PassCosts({}, thread_count=1))
    resources = replace(resources, models=models)
    driver = StageDriver(AsrStage(resources, views.settings, views.glossaries, is_live=True))
    driver.stage.load_level = load_level
    return driver


def transcribe_tracks(driver, *tracks, frame_ms=40):
    """Play `tracks` until they are transcribed, and assert that every record is released."""
    driver.play(*tracks, frame_ms=frame_ms)
    driver.advance(COMPLETION_TIMEOUT_MS)
    assert driver.retained_count == 0

"""The availability that `surtitle models` reports for translation routes."""

import pytest

from surtitle.app.model_provider import ModelProvider
from surtitle.app.model_requirements import ModelState, list_model_requirements
from surtitle.models.translation.router import T5_MODEL
from surtitle.settings import Settings

ABSENT_MODEL = "nobody/nothing"
LLM_ROUTES = {"de-fr": ["llm"]}
PIVOT_ROUTES = {"de-fr": ["through-english"], "en-fr": [T5_MODEL]}


@pytest.mark.parametrize(
    ("routes", "llm_settings", "expected_state"),
    [
        (LLM_ROUTES, {}, ModelState.MISSING),
        (LLM_ROUTES, {"llm": ""}, ModelState.MISSING),
        (LLM_ROUTES, {"llm": ABSENT_MODEL}, ModelState.MISSING),
        (LLM_ROUTES, {"llm": T5_MODEL}, ModelState.READY),
        (LLM_ROUTES, {"llm_url": "http://llm.invalid/v1"}, ModelState.READY),
        (PIVOT_ROUTES | {"de-en": [T5_MODEL]}, {}, ModelState.READY),
        (PIVOT_ROUTES | {"de-en": [ABSENT_MODEL]}, {}, ModelState.MISSING),
    ],
)
def test_route_is_ready_only_if_all_its_models_are_available(
    model_provider, routes, llm_settings, expected_state
):
    model_provider.loader.conversion_cache.ensure_converted(T5_MODEL, "cpu")
    settings = Settings(preload=["de-fr"], routes=routes | {"multilingual": []}, **llm_settings)
    requirements = list_model_requirements(ModelProvider(settings))
    states_by_purpose = {requirement.purpose: requirement.state for requirement in requirements}
    assert states_by_purpose["de-fr"] is expected_state
    assert states_by_purpose["de-fr, multilingual"] is ModelState.OPTIONAL_ABSENT

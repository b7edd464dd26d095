"""The table of stages: their names, and how each one is constructed.

`surtitle --help` imports this module for the names, so the loaders import everything lazily.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from surtitle.errors import SurtitleError
from surtitle.schemas.tenants import DEFAULT_TENANT

if TYPE_CHECKING:
    from surtitle.app.model_provider import ModelProvider
    from surtitle.flywheel.clickhouse import Store
    from surtitle.streams.stage import Stage
    from surtitle.streams.views.registry import Views

type StageFactory = Callable[[], Stage]


class _StageContext(NamedTuple):
    """The dependencies that are available to a stage's loader."""

    model_provider: ModelProvider
    views: Views
    store: Store | None
    is_live: bool


class StageDefinition(NamedTuple):
    """A row of the table of stages."""

    load: Callable[[_StageContext], StageFactory]
    is_compute_bound: bool = False
    """Whether the stage runs large models, and so needs all inference threads or the GPU."""


def _load_asr_stage(context: _StageContext) -> StageFactory:
    from surtitle.agents.asr.stage import AsrStage
    from surtitle.app.asr_resources import load_asr_resources

    views = context.views
    resources = load_asr_resources(context.model_provider, views, is_live=context.is_live)
    return partial(AsrStage, resources, views.settings, views.glossaries, is_live=context.is_live)


def _load_translation_stage(context: _StageContext) -> StageFactory:
    from surtitle.agents.translation.stage import TranslationStage

    return partial(
        TranslationStage,
        context.model_provider.load_route,
        context.model_provider.loader.model_cache,
        settings=context.views.settings,
        subscriptions=context.views.subscriptions,
        glossaries=context.views.glossaries,
        rollouts=context.views.rollouts,
        is_live=context.is_live,
    )


def _load_alignment_stage(context: _StageContext) -> StageFactory:
    from surtitle.agents.alignment.stage import AlignmentStage

    models = context.model_provider.load_alignment_models()
    return partial(AlignmentStage, models, context.views.settings, is_live=context.is_live)


def _load_subtitles_stage(context: _StageContext) -> StageFactory:
    """Select the redacting stage if the input is live and any tenant sets `redact_captions`."""
    provider = context.model_provider
    tenants = provider.settings.tenants.values()
    if context.is_live and any(tenant.redact_captions for tenant in tenants):
        from surtitle.agents.subtitles.redaction import RedactingStage

        # Loads the NER model that all tenants share, so that the first caption does not wait.
        provider.load_redactor(DEFAULT_TENANT)
        return partial(RedactingStage, provider.load_redactor, context.views.settings)

    from surtitle.agents.subtitles.stage import SubtitlesStage

    return partial(SubtitlesStage, context.views.settings)


def _load_fillers_stage(context: _StageContext) -> StageFactory:
    from surtitle.agents.fillers.stage import FillerStage

    return partial(
        FillerStage,
        context.model_provider.base_filler_classifier,
        context.model_provider.load_filler_classifier,
        context.model_provider.loader.model_cache,
        settings=context.views.settings,
        people=context.views.people,
        rollouts=context.views.rollouts,
    )


def _load_feedback_stage(context: _StageContext) -> StageFactory:
    from surtitle.agents.feedback.stage import FeedbackStage

    provider = context.model_provider
    # An invalid tips file must fail at startup, not during a meeting.
    for tenant in {*provider.settings.tenants, DEFAULT_TENANT}:
        provider.load_tip_library(tenant)
    return partial(
        FeedbackStage,
        provider.load_tip_library,
        provider.load_chat_model(),
        settings=context.views.settings,
        people=context.views.people,
        profiles=context.views.profiles,
        erasures=context.views.erasures,
    )


def _load_sink_stage(context: _StageContext) -> StageFactory:
    from surtitle.flywheel.sink import SinkStage

    if context.store is None:
        raise ValueError("the sink stage requires a store, but store is None")
    return partial(SinkStage, context.store, context.views.cluster_load)


STAGE_DEFINITIONS = {
    "asr": StageDefinition(_load_asr_stage, is_compute_bound=True),
    "translation": StageDefinition(_load_translation_stage, is_compute_bound=True),
    "alignment": StageDefinition(_load_alignment_stage, is_compute_bound=True),
    "subtitles": StageDefinition(_load_subtitles_stage),
    "fillers": StageDefinition(_load_fillers_stage),
    "feedback": StageDefinition(_load_feedback_stage),
    "sink": StageDefinition(_load_sink_stage),
}
PIPELINE_STAGE_NAMES = tuple(STAGE_DEFINITIONS)
# The choices of `serve --stage`. The gateway is deployed like a stage, but has no stage runner.
STAGE_NAMES = ("gateway", *PIPELINE_STAGE_NAMES)


def get_stage_definition(name: str) -> StageDefinition:
    """Return the definition of the stage `name`. Raises `SurtitleError` if there is none."""
    if name not in STAGE_DEFINITIONS:
        choices = ", ".join(PIPELINE_STAGE_NAMES)
        raise SurtitleError(f"unknown stage {name!r}: expected one of {choices}")
    return STAGE_DEFINITIONS[name]


def load_stage(
    name: str,
    model_provider: ModelProvider,
    views: Views,
    *,
    is_live: bool,
    store: Store | None = None,
) -> StageFactory:
    """Load the models of the stage `name`, and return a factory of instances that share them.

    This blocks, but does not load the models of `ModelProvider.load_secondary_models`. `is_live` is
    false for a recording. Only the sink needs `store`.
    """
    definition = get_stage_definition(name)
    return definition.load(_StageContext(model_provider, views, store, is_live))

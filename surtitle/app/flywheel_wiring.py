"""Supplies the flywheel service with its models, store and topics."""

from functools import partial

import click

from surtitle.agents.translation.routing import RouteKey
from surtitle.app.line_translation import translate_line
from surtitle.app.model_provider import ModelProvider
from surtitle.flywheel.clickhouse import Store
from surtitle.flywheel.context import FlywheelContext
from surtitle.flywheel.model_access import ModelAccess
from surtitle.flywheel.service import FlywheelService
from surtitle.ipc.topics import SharedTopics
from surtitle.models.translation.router import TranslationModel
from surtitle.schemas.rollouts import ModelVersion
from surtitle.settings import Settings


def create_flywheel_service(settings: Settings, store: Store) -> FlywheelService:
    """Create the service behind `surtitle flywheel`. It reports progress on standard error."""
    model_provider = ModelProvider(settings)
    context = FlywheelContext(
        store=store,
        topics=SharedTopics(settings),
        registry=model_provider.registry,
        artifact_cache=model_provider.artifact_cache,
        models=create_model_access(model_provider),
        settings=settings.flywheel,
        data_directory=settings.data_dir,
        report_progress=partial(click.echo, err=True),
    )
    return FlywheelService(context)


def create_model_access(model_provider: ModelProvider) -> ModelAccess:
    """Adapt `model_provider` to the flywheel, which translates text only, without glossaries."""

    def load_route(
        source_language: str, target_language: str, version: ModelVersion | None
    ) -> TranslationModel:
        route_key = RouteKey(source_language, target_language, version)
        return model_provider.load_route(route_key, from_speech=False)

    def translate_without_glossaries(
        model: TranslationModel, source_language: str, target_language: str, line: str
    ) -> str:
        return translate_line(model, source_language, target_language, (), line)

    return ModelAccess(
        get_loader=lambda: model_provider.loader,
        get_thread_count=lambda: model_provider.thread_count,
        load_route=load_route,
        load_chat_model=model_provider.load_chat_model,
        create_redactor=model_provider.load_redactor,
        translate_line=translate_without_glossaries,
    )

"""Gives the flywheel access to the models that the application is configured to serve."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from surtitle.flywheel.evaluation.metrics import Predictor
from surtitle.models.errors import ModelError
from surtitle.models.llm.base import ChatModel
from surtitle.models.loader import ModelLoader
from surtitle.models.pii.redaction import Redactor
from surtitle.models.translation.router import LLM_ROUTE, TranslationModel, TranslationRouter
from surtitle.schemas.rollouts import ModelVersion
from surtitle.text.languages import LanguagePair


@dataclass(frozen=True, kw_only=True)
class ModelAccess:
    """Callbacks into the application, so that a command that needs no model loads none."""

    get_loader: Callable[[], ModelLoader]
    get_thread_count: Callable[[], int]
    load_route: Callable[[str, str, ModelVersion | None], TranslationModel]
    """Takes the source language, the target language and a version, or None for the base model."""
    load_chat_model: Callable[[], ChatModel | None]
    """Returns None if no language model is configured."""
    create_redactor: Callable[[str], Redactor]
    """Takes the tenant."""
    translate_line: Callable[[TranslationModel, str, str, str], str]
    """Takes the model, the source language, the target language and the text."""

    def load_named_model(self, model_name: str, pair: LanguagePair) -> TranslationModel:
        """Load `model_name`, which may be `llm`, regardless of the route configured for `pair`."""
        if model_name == LLM_ROUTE and self.load_chat_model() is None:
            raise ModelError("no language model is configured: set llm or llm_url")
        routes = {pair.name: [model_name]}
        router = TranslationRouter(self.get_loader(), routes, None, self.load_chat_model)
        return router.load_model(pair.source, pair.target)

    def create_predictor(self, model: TranslationModel, pair: LanguagePair) -> Predictor:
        """Return a function that translates a line with `model`, using the serving code path."""
        return partial(self.translate_line, model, pair.source, pair.target)

    def delete_model(self, model_directory: Path) -> None:
        """Delete a trained model and its converted copies."""
        loader = self.get_loader()
        for device in {"cpu", loader.device}:
            converted_directory = loader.conversion_cache.get_directory(
                str(model_directory), device
            )
            shutil.rmtree(converted_directory, ignore_errors=True)
        shutil.rmtree(model_directory)

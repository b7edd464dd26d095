"""Resolves the settings to models."""

import os
import threading
from collections.abc import Collection
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING

from surtitle.agents.alignment.inference import AlignmentModels
from surtitle.agents.translation.routing import RouteKey
from surtitle.app.recognizer_catalog import RecognizerCatalog
from surtitle.app.recognizer_lists import RecognizerLists
from surtitle.flywheel.artifact_cache import ArtifactCache, verify_tokenizer
from surtitle.flywheel.registry import ModelRegistry
from surtitle.models.fillers.classifier import BUNDLED_WEIGHTS_DIRECTORY, FillerClassifier
from surtitle.models.llm.base import ChatModel
from surtitle.models.llm.openai import OpenAIChatModel
from surtitle.models.loader import ModelLoader
from surtitle.models.speaker.base import SpeakerEmbedder
from surtitle.models.speaker.spectral import SpectralEmbedder
from surtitle.models.translation.router import TranslationModel, TranslationRouter
from surtitle.schemas.rollouts import ModelVersion
from surtitle.settings import Settings
from surtitle.text.languages import LanguagePair

if TYPE_CHECKING:
    from surtitle.agents.feedback.tips import TipLibrary
    from surtitle.models.pii.ner import NameRecognizer
    from surtitle.models.pii.redaction import Redactor


BASE_FILLER_MODEL_NAME = "surtitle-fillers"
DEFAULT_REMOTE_LLM_NAME = "default"


class ModelProvider:
    """Loads the models that `settings` selects, on demand. Every `load_*` method blocks."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = ModelRegistry(settings.mlflow_url, settings.data_dir / "mlflow")
        self.artifact_cache = ArtifactCache(
            settings.cache_dir / "versions", self.registry.download_artifacts
        )
        # Resolved by `load_secondary_models`.
        self.base_filler_classifier: Future[FillerClassifier] = Future()
        self._loader: ModelLoader | None = None
        self._recognizers: RecognizerCatalog | None = None
        self._creation_lock = threading.Lock()
        self._tip_libraries_by_tenant: dict[str, TipLibrary] = {}

    @property
    def loader(self) -> ModelLoader:
        """The loader, created on first use because device detection may import torch."""
        with self._creation_lock:
            if self._loader is None:
                cache_directory = self.settings.cache_dir / "models"
                self._loader = ModelLoader(
                    cache_directory,
                    self.settings.device,
                    self.settings.max_models,
                    cpu_thread_count=self.settings.threads or os.process_cpu_count() or 1,
                )
            return self._loader

    @property
    def recognizers(self) -> RecognizerCatalog:
        """The speech recognition models. The default lists depend on the loader's device."""
        loader = self.loader
        with self._creation_lock:
            if self._recognizers is None:
                lists = RecognizerLists(self.settings, loader.device)
                self._recognizers = RecognizerCatalog(loader, lists)
            return self._recognizers

    @property
    def thread_count(self) -> int:
        """The number of inference threads. On a GPU, a single thread submits batches."""
        if self.loader.device == "cuda":
            return 1
        return self.loader.cpu_thread_count

    def load_secondary_models(self, stage_names: Collection[str]) -> None:
        """Load the models that captions do not need: `preload` and the filler classifier."""
        if "translation" in stage_names:
            for pair_name in self.settings.preload:
                pair = LanguagePair.from_name(pair_name)
                self.load_route(RouteKey(pair.source, pair.target))
        if "fillers" in stage_names and not self.base_filler_classifier.done():
            self.base_filler_classifier.set_result(self.load_filler_classifier())

    def create_router(self, *, from_speech: bool = True) -> TranslationRouter:
        """Create a router. A recognizer needs audio, so it is a candidate only if `from_speech`."""
        load_speech_model = self.recognizers.load_auxiliary_model if from_speech else None
        return TranslationRouter(
            self.loader, self.settings.routes, load_speech_model, self.load_chat_model
        )

    def load_route(self, route_key: RouteKey, *, from_speech: bool = True) -> TranslationModel:
        """Load the fine-tuned version in `route_key`, or else the base model of its pair."""
        version = route_key.version
        if version is None:
            return self.create_router(from_speech=from_speech).load_model(
                route_key.source_language,
                route_key.target_language,
                multilingual=route_key.multilingual,
            )
        model_directory = self.artifact_cache.fetch_version(version)
        translator = self.loader.load_translator(str(model_directory), version.name)
        verify_tokenizer(translator, version)
        return translator

    def load_filler_classifier(self, version: ModelVersion | None = None) -> FillerClassifier:
        """Load the fine-tuned `version`, or the bundled classifier if `version` is None."""
        if version is None:
            return self.loader.load_filler_classifier(
                str(BUNDLED_WEIGHTS_DIRECTORY), BASE_FILLER_MODEL_NAME
            )
        model_directory = self.artifact_cache.fetch_version(version)
        classifier = self.loader.load_filler_classifier(str(model_directory), version.name)
        verify_tokenizer(classifier, version)
        return classifier

    def load_chat_model(self) -> ChatModel | None:
        """Return the remote or local language model, or None if neither is configured."""
        settings = self.settings
        if settings.llm_url:
            model_name = settings.llm or DEFAULT_REMOTE_LLM_NAME
            return OpenAIChatModel(model_name, settings.llm_url, settings.llm_api_key)
        if settings.llm:
            return self.loader.load_chat_model(settings.llm, four_bit=settings.llm_4bit)
        return None

    def load_alignment_models(self) -> AlignmentModels:
        embedder = self._load_speaker_embedder()
        aligner_name = self.settings.aligner
        aligner = self.loader.load_aligner(aligner_name) if aligner_name else None
        return AlignmentModels(self.recognizers.load_auxiliary_model(), aligner, embedder)

    def load_tip_library(self, tenant: str) -> TipLibrary:
        """Return the coaching tips of `tenant`, which are read and indexed only once."""
        if tenant not in self._tip_libraries_by_tenant:
            from surtitle.agents.feedback.tips import TipLibrary

            tips_path = self.settings.get_tenant(tenant).tips
            self._tip_libraries_by_tenant[tenant] = TipLibrary(tips_path)
        return self._tip_libraries_by_tenant[tenant]

    def load_redactor(self, tenant: str) -> Redactor:
        """Return a PII redactor that also masks the secret terms of `tenant`."""
        from surtitle.models.pii.redaction import Redactor

        return Redactor(self._name_recognizer, self.settings.get_tenant(tenant).secret_terms)

    @cached_property
    def _name_recognizer(self) -> NameRecognizer:
        """Referenced here so that eviction from the loader's cache cannot delay a caption."""
        return self.loader.load_name_recognizer(self.settings.name_model)

    def _load_speaker_embedder(self) -> SpeakerEmbedder:
        embedder: SpeakerEmbedder
        if self.settings.speaker_model:
            embedder = self.loader.load_speaker_embedder(self.settings.speaker_model)
        else:
            embedder = SpectralEmbedder()
        if self.settings.speaker_likeness is not None:
            embedder.similarity_threshold = self.settings.speaker_likeness
        return embedder

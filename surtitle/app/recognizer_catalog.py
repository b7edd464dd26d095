"""Loads the speech recognition models of each language's list, and skips those that fail."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

from surtitle.app.recognizer_lists import PARAKEET, RecognizerLists
from surtitle.models.checkpoints import resolve_checkpoint
from surtitle.models.errors import ModelError
from surtitle.models.loader import ModelLoader, RecognizerFamily
from surtitle.models.parakeet.config import MULTILINGUAL_LANGUAGES
from surtitle.models.progress import progress_logger
from surtitle.models.recognition.base import Recognizer
from surtitle.settings import ANY_LANGUAGE_KEY

# The languages of the models that are skipped for any other language without being downloaded.
KNOWN_LANGUAGES_BY_NAME = {PARAKEET: MULTILINGUAL_LANGUAGES}


class RecognizerCatalog:
    """The recognizers of one process. It is thread-safe, and only its `load_*` methods block.

    A loaded model is never evicted, and a model that failed to load is not tried again. A failure
    is logged once, and only if another model is used instead. Otherwise the error has its reason.
    """

    def __init__(self, loader: ModelLoader, lists: RecognizerLists) -> None:
        self.lists = lists
        self._loader = loader
        self._models_by_name: dict[str, Recognizer] = {}
        self._failure_reasons_by_name: dict[str, str] = {}
        self._logged_names: set[str] = set()
        self._logging_lock = threading.Lock()
        names = [*lists.get_all_names(), lists.default_auxiliary_name]
        # One lock for each model, so that a download blocks no other model's load.
        self._load_locks = {name: threading.Lock() for name in names}

    def get_models(self, language: str) -> list[Recognizer]:
        """Return the loaded models in the list of `language` that support it, best first."""
        models = self._get_loaded(self.lists.get_names(language))
        return [model for model in models if model.supports_language(language)]

    def get_loaded_models(self) -> list[Recognizer]:
        """Return the loaded models of all lists."""
        return self._get_loaded(self.lists.get_all_names())

    def load_all(self) -> None:
        """Load the models of all lists. Raises `ModelError` if none loads."""
        names = self.lists.get_all_names()
        for name in names:
            with suppress(ModelError):
                self.load_model(name)
        self._require_usable_model(names)
        self._log_skipped_models()

    def load_best_model(self, language: str) -> Recognizer:
        """Load the list of `language` up to the first usable model, and return that model.

        Raises `ModelError`, with the reason for each entry, if there is none.
        """
        failure_reasons = []
        for name in self.lists.get_names(language):
            try:
                model = self._load_for_language(name, language)
            except ModelError as error:
                failure_reasons.append(str(error))
            else:
                self._log_skipped_models()
                return model
        raise ModelError(f"no model transcribes {language}: {'; '.join(failure_reasons)}")

    def load_auxiliary_model(self) -> Recognizer:
        """Return the model for language detection, alignment and speech translation.

        It is the first usable model of the `*` list that aligns words, or else the default one.
        """
        model = self._load_listed_auxiliary_model()
        if model is None:
            self._require_usable_model(self.lists.get_all_names())
            model = self.load_model(self.lists.default_auxiliary_name)
        self._log_skipped_models()
        return model

    def list_auxiliary_names(self) -> list[str]:
        """Return the entries of the `*` list that may align words, without loading any."""
        return [
            name
            for name in self.lists.names_by_key[ANY_LANGUAGE_KEY]
            if self._loader.guess_recognizer_family(name) is RecognizerFamily.WHISPER
        ]

    def load_model(self, name: str) -> Recognizer:
        """Return the listed model `name`. Every call raises the `ModelError` of a failed load."""
        with self._load_locks[name]:
            if name in self._failure_reasons_by_name:
                raise ModelError(self._failure_reasons_by_name[name])
            if name not in self._models_by_name:
                self._models_by_name[name] = self._load_or_record_failure(name)
            return self._models_by_name[name]

    def download_first_model(self) -> None:
        """Download the first model of the `*` list. `load_model` reports any failure later."""
        name = self.lists.names_by_key[ANY_LANGUAGE_KEY][0]
        if self._loader.guess_recognizer_family(name) is RecognizerFamily.SHERPA:
            return
        if not self._loader.get_recognizer_status(name).is_prepared:
            with suppress(ModelError):
                resolve_checkpoint(name)

    def _get_loaded(self, names: Iterable[str]) -> list[Recognizer]:
        # Entries are only ever added, so reading them needs no lock.
        return [self._models_by_name[name] for name in names if name in self._models_by_name]

    def _load_listed_auxiliary_model(self) -> Recognizer | None:
        for name in self.list_auxiliary_names():
            with suppress(ModelError):
                model = self.load_model(name)
                if model.capabilities.aligns_words:
                    return model
        return None

    def _load_for_language(self, name: str, language: str) -> Recognizer:
        known_languages = KNOWN_LANGUAGES_BY_NAME.get(name)
        if known_languages is None or language in known_languages:
            model = self.load_model(name)
            if model.supports_language(language):
                return model
        raise ModelError(f"{name} does not support the language {language}")

    def _load_or_record_failure(self, name: str) -> Recognizer:
        requires_english = self.lists.is_expected_to_know_english(name)
        try:
            return self._loader.load_recognizer(name, requires_english=requires_english)
        except ModelError as error:
            self._failure_reasons_by_name[name] = str(error)
            raise

    def _require_usable_model(self, names: Sequence[str]) -> None:
        """Raise `ModelError` if each of `names` has failed to load."""
        if all(name in self._failure_reasons_by_name for name in names):
            reasons = "; ".join(self._failure_reasons_by_name[name] for name in names)
            raise ModelError(f"no recognition model can be loaded: {reasons}")

    def _log_skipped_models(self) -> None:
        with self._logging_lock:
            for name, reason in self._failure_reasons_by_name.copy().items():
                if name not in self._logged_names:
                    self._logged_names.add(name)
                    progress_logger.warning("Skipping a recognition model: %s", reason)

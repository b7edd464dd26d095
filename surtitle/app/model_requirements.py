"""Lists the models that the settings require, and whether each is available offline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from surtitle.app.model_provider import BASE_FILLER_MODEL_NAME, ModelProvider
from surtitle.models.checkpoints import is_causal_lm, is_downloaded
from surtitle.models.errors import ModelError
from surtitle.models.fillers.classifier import BUNDLED_WEIGHTS_DIRECTORY
from surtitle.models.loader import RecognizerStatus
from surtitle.models.translation.pivot import PIVOT_LANGUAGE
from surtitle.models.translation.router import LLM_ROUTE, MULTILINGUAL_KEY, PIVOT_ROUTE
from surtitle.settings import ANY_LANGUAGE_KEY
from surtitle.text.languages import LanguagePair


class ModelState(StrEnum):
    """The availability of a model, as `surtitle models` displays it."""

    READY = "ready"
    MISSING = "missing"
    OPTIONAL_ABSENT = "absent (optional)"
    CPU_FALLBACK = "ready (on the CPU)"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class ModelRequirement:
    """A model that the settings select for one purpose."""

    purpose: str
    model_name: str
    is_ready: bool
    load: Callable[[], object]
    """Downloads, converts and returns the model."""
    is_optional: bool = False
    is_skippable: bool = False
    """Whether the next model in its list serves if it fails to load."""
    status: RecognizerStatus | None = None

    @property
    def note(self) -> str | None:
        """Why the model is skipped, has failed or runs on the CPU, or a warning from its test."""
        if self.status is None:
            return None
        return self.status.failure_reason or self.status.cuda_failure_reason or self.status.warning

    @property
    def state(self) -> ModelState:
        if self.status is not None:
            if self.status.failure_reason:
                return ModelState.SKIPPED if self.is_skippable else ModelState.FAILED
            if self.status.cuda_failure_reason:
                return ModelState.CPU_FALLBACK
        if self.is_ready:
            return ModelState.READY
        if self.is_optional:
            return ModelState.OPTIONAL_ABSENT
        return ModelState.MISSING


def list_model_requirements(provider: ModelProvider) -> Iterator[ModelRequirement]:
    """Yield each requirement without downloading anything.

    A requirement is evaluated when it is yielded, so it reflects the loading of earlier ones.
    """
    yield from list_recognizer_requirements(provider)
    yield _get_filler_requirement(provider)
    for pair_name in dict.fromkeys(provider.settings.preload):
        yield _get_route_requirement(provider, pair_name, multilingual=False)
        yield _get_route_requirement(provider, pair_name, multilingual=True)
    yield from _list_checkpoint_requirements(provider)


def list_recognizer_requirements(provider: ModelProvider) -> Iterator[ModelRequirement]:
    """Yield each model of the recognition lists once, and the auxiliary model if it is unlisted."""
    catalog = provider.recognizers
    lists = catalog.lists
    for name in lists.get_all_names():
        keys = [key for key, names in lists.names_by_key.items() if name in names]
        purpose = "recognition" if ANY_LANGUAGE_KEY in keys else f"recognition, {' '.join(keys)}"
        yield _get_recognizer_requirement(provider, purpose, name, lists.is_optional(name))
    if not catalog.list_auxiliary_names():
        name = lists.default_auxiliary_name
        yield _get_recognizer_requirement(provider, "language detection", name, is_skippable=False)


def _get_recognizer_requirement(
    provider: ModelProvider, purpose: str, name: str, is_skippable: bool
) -> ModelRequirement:
    status = provider.loader.get_recognizer_status(name)
    load = partial(provider.recognizers.load_model, name)
    return ModelRequirement(
        purpose, name, status.is_ready, load, is_skippable=is_skippable, status=status
    )


def _get_filler_requirement(provider: ModelProvider) -> ModelRequirement:
    # The classifier runs on the CPU on every device.
    is_ready = provider.loader.conversion_cache.is_converted(str(BUNDLED_WEIGHTS_DIRECTORY), "cpu")
    return ModelRequirement(
        "fillers", BASE_FILLER_MODEL_NAME, is_ready, provider.load_filler_classifier
    )


def _get_route_requirement(
    provider: ModelProvider, pair_name: str, *, multilingual: bool
) -> ModelRequirement:
    """Return a route's requirement. A multilingual route is optional, as it has a fallback."""
    pair = LanguagePair.from_name(pair_name)
    router = provider.create_router(from_speech=False)
    candidate_names = router.get_model_names(pair.source, pair.target, multilingual=multilingual)
    ready_names = (name for name in candidate_names if _is_translator_ready(provider, name, pair))
    ready_name = next(ready_names, None)
    return ModelRequirement(
        purpose=f"{pair_name}, {MULTILINGUAL_KEY}" if multilingual else pair_name,
        model_name=ready_name or " or ".join(candidate_names),
        is_ready=ready_name is not None,
        load=partial(router.load_model, pair.source, pair.target, multilingual=multilingual),
        is_optional=multilingual,
    )


def _list_checkpoint_requirements(provider: ModelProvider) -> Iterator[ModelRequirement]:
    """Yield the configured models that are ready once their checkpoint is downloaded."""
    settings = provider.settings
    loader = provider.loader
    if settings.aligner:
        yield _get_checkpoint_requirement("alignment", settings.aligner, loader.load_aligner)
    if settings.speaker_model:
        yield _get_checkpoint_requirement(
            "speakers", settings.speaker_model, loader.load_speaker_embedder
        )
    if settings.llm and not settings.llm_url:
        yield _get_checkpoint_requirement(
            "language model", settings.llm, lambda _: provider.load_chat_model()
        )
    if settings.name_model:
        yield _get_checkpoint_requirement(
            "redaction", settings.name_model, loader.load_name_recognizer
        )
    teacher_name = settings.flywheel.teacher
    if teacher_name and teacher_name != LLM_ROUTE:
        yield _get_checkpoint_requirement("teacher", teacher_name, loader.load_translator)


def _get_checkpoint_requirement(
    purpose: str, name: str, load_by_name: Callable[[str], object]
) -> ModelRequirement:
    return ModelRequirement(purpose, name, is_downloaded(name), partial(load_by_name, name))


def _is_translator_ready(provider: ModelProvider, name: str, pair: LanguagePair) -> bool:
    """Return whether the route candidate `name` can translate `pair` without a download."""
    settings = provider.settings
    if name == LLM_ROUTE:
        if settings.llm_url:
            return True
        if not settings.llm:
            return False
        return is_downloaded(settings.llm)
    if name == PIVOT_ROUTE:
        return _is_pivot_ready(provider, pair)
    try:
        if _is_converted(provider, name):
            return True
        # A causal language model runs from its checkpoint, without conversion.
        return is_downloaded(name) and is_causal_lm(name)
    except ModelError:
        return False


def _is_pivot_ready(provider: ModelProvider, pair: LanguagePair) -> bool:
    """Return whether converted models translate into the pivot language and out of it."""
    if PIVOT_LANGUAGE in pair:
        return False
    router = provider.create_router(from_speech=False)
    inbound_names = router.get_model_names(pair.source, PIVOT_LANGUAGE)
    outbound_names = router.get_model_names(PIVOT_LANGUAGE, pair.target)
    has_inbound_model = any(_is_converted(provider, name) for name in inbound_names)
    return has_inbound_model and any(_is_converted(provider, name) for name in outbound_names)


def _is_converted(provider: ModelProvider, name: str) -> bool:
    return provider.loader.conversion_cache.is_converted(name, provider.loader.device)

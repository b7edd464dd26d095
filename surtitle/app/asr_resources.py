"""Loads the models of the ASR stage, and measures their cost on this machine."""

from functools import partial
from weakref import WeakKeyDictionary

from surtitle.agents.asr.admission import AdmissionController
from surtitle.agents.asr.pass_costs import PassCosts, measure_pass_ms
from surtitle.agents.asr.pass_planner import AsrModels
from surtitle.agents.asr.stage import AsrResources
from surtitle.app.model_provider import ModelProvider
from surtitle.models.recognition.base import Recognizer
from surtitle.models.vad import VoiceActivityDetector, load_silero_session
from surtitle.streams.views.registry import Views

# A GPU is measured with a full batch. A CPU has small batches, and one stream could use two cores.
MAX_CPU_BATCH_SIZE = 16
CPU_STREAM_COUNT = 2

_idle_pass_ms_by_model: WeakKeyDictionary[Recognizer, float] = WeakKeyDictionary()


def load_asr_resources(provider: ModelProvider, views: Views, *, is_live: bool) -> AsrResources:
    """Load all models for live audio. For a recording, each language's model loads on demand."""
    catalog = provider.recognizers
    loads_all_models = is_live or catalog.lists.pinned_name is not None
    if loads_all_models:
        catalog.load_all()
    detector = catalog.load_auxiliary_model()
    languages = detector.capabilities.languages
    if loads_all_models:
        languages = [language for language in languages if catalog.get_models(language)]

    measured_models = catalog.get_loaded_models() if is_live else []
    idle_pass_ms_by_name = {model.name: _get_idle_pass_ms(model) for model in measured_models}
    costs = PassCosts(idle_pass_ms_by_name, provider.thread_count)
    last_models = {model for language in languages for model in catalog.get_models(language)[-1:]}
    admission = AdmissionController(
        views.settings,
        views.cluster_load,
        costs=costs,
        last_models=list(last_models),
        max_speakers=provider.settings.max_speakers,
    )
    create_vad = partial(VoiceActivityDetector, load_silero_session())
    return AsrResources(AsrModels(catalog, detector, languages, costs), create_vad, admission)


def _get_idle_pass_ms(model: Recognizer) -> float:
    if model not in _idle_pass_ms_by_model:
        batch_size = model.capabilities.max_batch_size
        stream_count = batch_size if batch_size > MAX_CPU_BATCH_SIZE else CPU_STREAM_COUNT
        _idle_pass_ms_by_model[model] = measure_pass_ms(model, stream_count)
    return _idle_pass_ms_by_model[model]

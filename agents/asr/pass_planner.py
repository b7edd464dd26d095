"""Decides the next pass of each track: its model, its request, and how often passes run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from surtitle.agents.asr.commit_policy import TentativeMode
from surtitle.agents.asr.inference import PassRequest
from surtitle.agents.asr.model_selection import ModelSelector
from surtitle.agents.asr.pass_costs import COST_INTERVAL_MS, PassCosts
from surtitle.agents.asr.segment_transcriber import SegmentTranscriber
from surtitle.agents.asr.track_processor import TrackProcessor
from surtitle.agents.asr.transcriber import PassIntervals
from surtitle.models.recognition.base import Recognizer
from surtitle.schemas.events import MAX_LEVEL
from surtitle.streams.views.settings import SettingsView

PASS_INTERVALS_BY_LOAD_LEVEL = (
    PassIntervals(default_ms=200, phrase_onset_ms=110),
    PassIntervals(default_ms=400, phrase_onset_ms=400),
    PassIntervals(default_ms=800, phrase_onset_ms=800),
    PassIntervals(default_ms=800, phrase_onset_ms=800),
    PassIntervals(default_ms=2000, phrase_onset_ms=2000),
)
RECORDING_PASS_INTERVALS = PassIntervals(default_ms=26_000, phrase_onset_ms=26_000)
# From this interval, waiting for another pass to confirm a tentative word takes too long.
MIN_IMMEDIATE_INTERVAL_MS = 500


class RecognizerSource(Protocol):
    """The models of each language's list."""

    def get_models(self, language: str) -> list[Recognizer]:
        """Return the loaded models that transcribe `language`, best first."""

    def load_best_model(self, language: str) -> Recognizer:
        """Load the first usable model of `language`. It blocks, and can raise `ModelError`."""


@dataclass(frozen=True)
class AsrModels:
    """A worker's models. A live worker has loaded all of them."""

    recognizers: RecognizerSource
    detector: Recognizer
    detectable_languages: Sequence[str]
    """The candidates for a track that allows any language."""
    costs: PassCosts


class PassPlanner:
    """The choices of one ASR stage."""

    def __init__(self, models: AsrModels, settings: SettingsView, *, is_live: bool) -> None:
        self.selector = ModelSelector(models.costs)
        self.loaded_languages: set[str] = set()
        """For a recording, whose models load on demand: the languages that have their best one."""
        self._models = models
        self._settings = settings
        self._is_live = is_live
        self._min_interval_ms = 0

    def open_segment(self, processor: TrackProcessor) -> SegmentTranscriber:
        """Return the transcriber of the track's current segment."""
        transcriber = processor.transcriber
        if transcriber.segment_transcriber is not None:
            return transcriber.segment_transcriber
        # Admission reports a language without a model, but the settings can change after it.
        listed_languages = dict.fromkeys(self._settings.get_spoken_languages(processor.header))
        languages = list(filter(self.can_transcribe, listed_languages))
        return transcriber.open_segment(
            languages or self._models.detectable_languages, is_restricted=bool(languages)
        )

    def can_transcribe(self, language: str) -> bool:
        """Return whether `language` has a model. For a recording, only its load can fail."""
        return not self._is_live or bool(self._models.recognizers.get_models(language))

    def find_unloaded_language(self, processor: TrackProcessor) -> str | None:
        """Return the track's language, if its next pass must wait for a model to load."""
        segment_transcriber = self.open_segment(processor)
        language = segment_transcriber.language
        if self._is_live or language in self.loaded_languages:
            return None
        return language if segment_transcriber.get_due_check() is None else None

    def select_model(self, processor: TrackProcessor, load_level: int) -> Recognizer:
        """Return the model of the track's next pass. An utterance keeps its first model."""
        segment_transcriber = self.open_segment(processor)
        if segment_transcriber.get_due_check() is not None:
            return self._models.detector
        if segment_transcriber.transcript.utterance.model is not None:
            return segment_transcriber.transcript.utterance.model
        return self._find_best_model(processor, load_level)

    def build_request(
        self, processor: TrackProcessor, model: Recognizer, load_level: int
    ) -> PassRequest:
        """Return the request for `model`, the result of `select_model`."""
        segment_transcriber = self.open_segment(processor)
        check = segment_transcriber.get_due_check()
        if check is not None:
            return segment_transcriber.build_detection_request(check)
        processor.model_name = model.name
        if self._is_live:
            self.selector.assign_model(processor.header.key, self._get_models(processor), model)
        keeps_model = self._find_best_model(processor, load_level) is model
        return segment_transcriber.build_transcription_request(model, keeps_model=keeps_model)

    def _get_models(self, processor: TrackProcessor) -> list[Recognizer]:
        return self._models.recognizers.get_models(self.open_segment(processor).language)

    def _find_best_model(self, processor: TrackProcessor, load_level: int) -> Recognizer:
        """Return the model for an utterance of the track that starts now."""
        models = self._get_models(processor)
        model = models[0]
        if self._is_live:
            model = self.selector.find_best_model(processor.header.key, models, load_level)
        if self.open_segment(processor).is_last_retry:
            # A model that skipped this speech would skip it again.
            return next(iter(models[models.index(model) + 1 :]), model)
        return model

    def update_min_interval(self, speaking_track_keys: Iterable[str]) -> None:
        """Space the passes so that one pass of every speaking track fits in the interval.

        More frequent passes would only wait for each other, and leave no time for other stages.
        """
        costs = self._models.costs
        total_ms = sum(map(costs.get_pass_ms, self.selector.get_models(speaking_track_keys)))
        self._min_interval_ms = min(round(total_ms / costs.thread_count), COST_INTERVAL_MS)

    def get_tentative_mode(self, load_level: int) -> TentativeMode:
        if not self._is_live or load_level == MAX_LEVEL:
            return TentativeMode.HIDDEN
        if self.get_pass_intervals(load_level).default_ms >= MIN_IMMEDIATE_INTERVAL_MS:
            return TentativeMode.IMMEDIATE
        return TentativeMode.STABILIZED

    def get_pass_intervals(self, load_level: int) -> PassIntervals:
        if not self._is_live:
            return RECORDING_PASS_INTERVALS
        intervals = PASS_INTERVALS_BY_LOAD_LEVEL[load_level]
        return intervals._replace(default_ms=max(intervals.default_ms, self._min_interval_ms))

"""Runs the ASR stage with scripted models on a virtual clock."""

from collections import defaultdict
from itertools import pairwise

from surtitle.agents.asr.admission import AdmissionController
from surtitle.agents.asr.pass_costs import CONTENTION_FACTOR, PassCosts
from surtitle.agents.asr.pass_planner import AsrModels
from surtitle.agents.asr.stage import AsrResources, AsrStage
from surtitle.models.errors import ModelError
from surtitle.schemas.events import Flushed, Meeting, Status, Update, Utterance
from surtitle.streams.views.registry import Views
from tests.support.events import merge_transcript
from tests.support.scripted_speech import LANGUAGES, ScriptedRecognizer, detect_speech_by_amplitude
from tests.support.stage_driver import StageDriver

JOB_MS = 30
COMPLETION_STEP_MS = 500
COMPLETION_TIMEOUT_MS = 120_000


class FakeRecognizerSource:
    """Serves `models` as the list of each language that they support."""

    def __init__(self, models, *, is_loaded):
        self.requested_languages = []
        self._models = models
        self._loaded_models = set(models) if is_loaded else set()

    def get_models(self, language):
        return [model for model in self._get_list(language) if model in self._loaded_models]

    def load_best_model(self, language):
        self.requested_languages.append(language)
        models = self._get_list(language)
        if not models:
            raise ModelError(f"no model transcribes {language}")
        self._loaded_models.add(models[0])
        return models[0]

    def _get_list(self, language):
        return [model for model in self._models if model.supports_language(language)]


def make_views(languages):
    views = Views()
    set_meeting(views, languages=list(languages))
    return views


def set_meeting(views, **fields):
    views.apply(Meeting(meeting="m", **fields), now_ms=0)


def start_scripted_stage(
    models, views=None, *, is_live=True, job_ms=JOB_MS, pass_ms_by_name=None, **options
):
    """Return the driver of a stage with `models`, best first. Its `recognizers` is their source.

    The expected cost of a pass is `job_ms`, unless `pass_ms_by_name` has one. `options` may have
    `detector`, by default the last model, and `max_speakers`.
    """
    if views is None:
        views = Views()
    pass_ms_by_name = {model.name: job_ms for model in models} | (pass_ms_by_name or {})
    costs = PassCosts(
        {name: pass_ms / CONTENTION_FACTOR for name, pass_ms in pass_ms_by_name.items()},
        thread_count=1,
    )
    admission = AdmissionController(
        views.settings,
        views.cluster_load,
        costs=costs,
        last_models=models[-1:],
        max_speakers=options.get("max_speakers"),
    )
    recognizers = FakeRecognizerSource(models, is_loaded=is_live)
    asr_models = AsrModels(recognizers, options.get("detector", models[-1]), LANGUAGES, costs)
    resources = AsrResources(asr_models, lambda: detect_speech_by_amplitude, admission)
    stage = AsrStage(resources, views.settings, views.glossaries, is_live=is_live)
    driver = StageDriver(stage, job_ms)
    driver.recognizers = recognizers
    return driver


def wait_until_released(driver):
    """Advance the clock until the stage retains no record."""
    timeout_at_ms = driver.now_ms + COMPLETION_TIMEOUT_MS
    while driver.retained_count > 0:
        assert driver.now_ms < timeout_at_ms, f"{driver.retained_count} records are retained"
        driver.advance(COMPLETION_STEP_MS)


def transcribe_script(script, models=None, views=None, *, is_live=True, **options):
    """Return the driver of a stage that has transcribed `script` to consistent events."""
    if models is None:
        models = [ScriptedRecognizer("model", script)]
    driver = start_scripted_stage(models, views, is_live=is_live, **options)
    if is_live:
        driver.play(script.make_frames())
    else:
        for frame in script.make_frames(frame_ms=30_000):
            driver.send(frame)
    wait_until_released(driver)
    assert_events_are_consistent(driver.events)
    return driver


def get_committed_words(events):
    """Return the text of each committed word in `events`, with the language of its line."""
    lines = merge_transcript(events).get_lines()
    return [(word.text, line.latest.language) for line in lines for word in line.committed]


def get_line_models(driver, track="t"):
    """Return the model of each line of `track`."""
    lines = merge_transcript(driver.events).get_lines()
    return [line.latest.model for line in lines if line.latest.track == track]


def get_gaps(driver):
    return [status for status in driver.get_events(Status) if status.kind == "gap"]


def assert_events_are_consistent(events):
    """Assert the invariants of the complete output for one track."""
    updates_by_utterance = defaultdict(list)
    for event in events:
        if isinstance(event, Update):
            updates_by_utterance[event.utterance].append(event)
    for updates in updates_by_utterance.values():
        _assert_line_is_consistent(updates)

    utterances = [event for event in events if isinstance(event, Utterance)]
    for utterance, next_utterance in pairwise(utterances):
        assert utterance.utterance < utterance.end_ms <= next_utterance.utterance
    utterance_words = [word for utterance in utterances for word in utterance.words]
    assert [word.text for word in utterance_words] == [
        text for text, _ in get_committed_words(events)
    ]
    for utterance in utterances:
        for word in utterance.words:
            assert utterance.utterance < word.end_ms <= utterance.end_ms
    assert isinstance(events[-1], Flushed)


def _assert_line_is_consistent(updates):
    assert [update.final for update in updates] == [False] * (len(updates) - 1) + [True]
    committed_count = 0
    languages_and_models = set()
    for update in updates:
        assert update.index == committed_count
        committed_count += len(update.committed)
        if committed_count > 0:
            languages_and_models.add((update.language, update.model))
    assert len(languages_and_models) <= 1

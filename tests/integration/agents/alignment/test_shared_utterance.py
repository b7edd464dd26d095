"""Alignment and translation receive the same `Utterance` object on the embedded transport."""

from surtitle.agents.alignment.stage import AlignmentStage
from surtitle.agents.translation.stage import TranslationStage
from surtitle.audio.pcm import SAMPLES_PER_MS, encode_s16le
from surtitle.models.memory_cache import ModelCache
from surtitle.schemas.events import Meeting, Status, Track, Update, Utterance
from surtitle.schemas.transcript import interpolate_word_times
from surtitle.streams.views.registry import Views
from tests.support.speech import synthesize_speech
from tests.support.stage_driver import StageDriver

MANDARIN_TEXT = "今天我们开会。"
COMPLETION_TIMEOUT_MS = 1000


def make_mandarin_utterance():
    audio = synthesize_speech(MANDARIN_TEXT, language="cmn")
    end_ms = len(audio) // SAMPLES_PER_MS
    return Utterance(
        meeting="m",
        track="t",
        utterance=0,
        end_ms=end_ms,
        language="zh",
        words=interpolate_word_times(MANDARIN_TEXT, 0, end_ms),
        data=encode_s16le(audio),
    )


def test_speech_translation_that_loads_after_diarization_still_has_audio(model_provider):
    """The stages are configured as by `surtitle caption --speakers --to en`."""
    views = Views()
    views.apply(Meeting(meeting="m", translate_to=["en"]), now_ms=0)
    views.apply(Track(meeting="m", track="t", shared=True), now_ms=0)
    models = model_provider.load_alignment_models()
    alignment_stage = AlignmentStage(models, views.settings, is_live=False)
    translation_stage = TranslationStage(
        lambda route_key: models.recognizer,
        ModelCache(max_size=1),
        settings=views.settings,
        subscriptions=views.subscriptions,
        glossaries=views.glossaries,
        rollouts=views.rollouts,
        is_live=False,
    )
    alignment_driver = StageDriver(alignment_stage)
    translation_driver = StageDriver(translation_stage)
    utterance = make_mandarin_utterance()

    translation_driver.send(utterance)
    alignment_driver.send(utterance)
    # The translation model loads only when its driver advances, after alignment has completed.
    alignment_driver.advance(COMPLETION_TIMEOUT_MS)
    translation_driver.advance(COMPLETION_TIMEOUT_MS)

    assert translation_driver.get_events(Status) == []
    (translation,) = translation_driver.get_events(Update)
    assert translation.final
    assert translation.committed

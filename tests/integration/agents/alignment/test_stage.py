"""Word timestamps, filled pauses and diarization in the alignment stage, with real models."""

import numpy as np
import pytest
from msgspec.structs import replace

from surtitle.agents.alignment.stage import LOAD_SHEDDING_LEVEL
from surtitle.app.model_provider import ModelProvider
from surtitle.app.stage_registry import load_stage
from surtitle.audio.pcm import SAMPLES_PER_MS, encode_s16le
from surtitle.schemas.events import AlignedUtterance, Refinement, Track, Utterance
from surtitle.schemas.transcript import interpolate_word_times, text_of
from surtitle.settings import Settings
from surtitle.streams.views.registry import Views
from tests.support import tiny_models
from tests.support.events import EPOCH_MS
from tests.support.speech import make_silence, synthesize_speech
from tests.support.stage_driver import StageDriver
from tests.support.texts import BUDGET, GREETING, STORY, WEATHER

HOUR_MS = 3_600_000
SILENCE_AMPLITUDE = 0.004
LEADING_SILENCE_MS = 300
TRAILING_SILENCE_MS = 400
FLUENT_TEXT = "We can start on Monday with the new plan."
DISFLUENT_TEXT = "We can start on Monday with the, uh, new plan."
MANDARIN_TEXT = "今天我们开会。"
# The tiny Qwen aligner has 30 timestamp classes of 80 ms.
TINY_ALIGNER_RANGE_MS = 30 * 80
TINY_EMBEDDING_SIZE = 8
COMPLETION_TIMEOUT_MS = 1000
BOUNDARY_TOLERANCE_MS = 150
NOISY_BOUNDARY_TOLERANCE_MS = 500
NOISE_DEVIATION = 0.02
NOISE_SAMPLE_COUNT = 1500 * SAMPLES_PER_MS
MIN_MALE_PITCH_HZ = 70
MAX_MALE_PITCH_HZ = 160
TURN_INTERVAL_MS = 9000


def make_utterance(text, audio, start_ms=EPOCH_MS, language="en"):
    """Return an utterance whose words are spread evenly over `audio`."""
    end_ms = start_ms + len(audio) // SAMPLES_PER_MS
    return Utterance(
        meeting="m",
        track="t",
        utterance=start_ms,
        end_ms=end_ms,
        language=language,
        words=interpolate_word_times(text, start_ms, end_ms),
        data=encode_s16le(audio),
    )


def synthesize_trimmed_speech(text):
    """Return speech with no leading or trailing silence, so that its boundaries are known."""
    audio = synthesize_speech(text)
    return np.trim_zeros(np.where(np.abs(audio) > SILENCE_AMPLITUDE, audio, 0))


def pad_with_silence(*clips):
    leading_silence = make_silence(LEADING_SILENCE_MS / 1000)
    trailing_silence = make_silence(TRAILING_SILENCE_MS / 1000)
    return np.concatenate([leading_silence, *clips, trailing_silence])


def run_alignment(model_provider, *utterances, load_level=0, previous_events=(), **track_settings):
    """Align `utterances` in a live stage, assert that it releases them, and return its driver."""
    views = Views()
    views.apply(Track(meeting="m", track="t", **track_settings), now_ms=0)
    create_stage = load_stage("alignment", model_provider, views, is_live=True)
    driver = StageDriver(create_stage())
    driver.stage.load_level = load_level
    driver.restore(previous_events)
    driver.play(utterances)
    driver.advance(COMPLETION_TIMEOUT_MS)
    assert driver.retained_count == 0
    return driver


@pytest.fixture(scope="module")
def filled_pause_driver(model_provider):
    """A stage that has aligned the words of `FLUENT_TEXT` with the speech of `DISFLUENT_TEXT`."""
    utterance = make_utterance(FLUENT_TEXT, synthesize_speech(DISFLUENT_TEXT, "john"))
    return run_alignment(model_provider, utterance)


@pytest.fixture(scope="module")
def tiny_model_output(tmp_path_factory):
    """The output of a Qwen aligner and an x-vector speaker model with random weights."""
    model_directory = tmp_path_factory.mktemp("tiny-models")
    settings = Settings(
        aligner=tiny_models.save_qwen_aligner(model_directory / "aligner"),
        speaker_model=tiny_models.save_xvector_model(model_directory / "speaker"),
    )
    utterance = make_utterance("Send 这个 file.", synthesize_speech(GREETING))
    driver = run_alignment(ModelProvider(settings), utterance, shared=True)
    (aligned_utterance,) = driver.get_events(AlignedUtterance)
    return aligned_utterance


@pytest.mark.parametrize("aligner_name", [None, "facebook/wav2vec2-base-960h"])
def test_refined_timestamps_match_sentence_boundaries_after_one_hour(model_provider, aligner_name):
    if aligner_name is not None:
        model_provider = ModelProvider(Settings(aligner=aligner_name))
    pause_ms = 1500
    first_sentence = synthesize_trimmed_speech(GREETING)
    second_sentence = synthesize_trimmed_speech(WEATHER)
    audio = pad_with_silence(first_sentence, make_silence(pause_ms / 1000), second_sentence)
    utterance = make_utterance(f"{GREETING} {WEATHER}", audio, start_ms=EPOCH_MS + HOUR_MS)

    (refinement,) = run_alignment(model_provider, utterance).get_events(Refinement)

    times_ms = np.array(refinement.times) - utterance.utterance
    assert (np.diff(times_ms.ravel()) >= 0).all()
    starts_ms, ends_ms = times_ms.T
    split_index = len(GREETING.split())
    boundaries_ms = [starts_ms[0], ends_ms[split_index - 1], starts_ms[split_index], ends_ms[-1]]
    durations_ms = [
        LEADING_SILENCE_MS,
        len(first_sentence) / SAMPLES_PER_MS,
        pause_ms,
        len(second_sentence) / SAMPLES_PER_MS,
    ]
    assert boundaries_ms == pytest.approx(np.cumsum(durations_ms), abs=BOUNDARY_TOLERANCE_MS)


def test_last_word_ends_before_trailing_noise(model_provider):
    speech = synthesize_trimmed_speech(WEATHER)
    rng = np.random.default_rng(seed=0)
    noise = rng.normal(0, NOISE_DEVIATION, NOISE_SAMPLE_COUNT).astype(np.float32)
    utterance = make_utterance(WEATHER, pad_with_silence(speech, noise))
    (refinement,) = run_alignment(model_provider, utterance).get_events(Refinement)
    _, last_end_ms = refinement.times[-1]
    expected_end_ms = LEADING_SILENCE_MS + len(speech) / SAMPLES_PER_MS
    assert last_end_ms - EPOCH_MS == pytest.approx(expected_end_ms, abs=NOISY_BOUNDARY_TOLERANCE_MS)


def test_timestamps_within_tolerance_emit_no_refinement(model_provider):
    utterance = make_utterance(BUDGET, synthesize_speech(BUDGET))
    (aligned_utterance,) = run_alignment(model_provider, utterance).get_events(AlignedUtterance)
    shift_ms = 40
    shifted_words = [
        replace(word, start_ms=word.start_ms + shift_ms) for word in aligned_utterance.words
    ]
    driver = run_alignment(model_provider, replace(utterance, words=shifted_words))
    assert driver.get_events(Refinement) == []


def test_transcribed_filled_pause_is_aligned_and_not_doubled(model_provider):
    utterance = make_utterance(DISFLUENT_TEXT, synthesize_speech(DISFLUENT_TEXT, "john"))
    (filled_pause,) = [word for word in utterance.words if word.text == " uh,"]
    words = [word for word in utterance.words if word is not filled_pause]
    utterance = replace(utterance, words=words, filled_pauses=[filled_pause])

    driver = run_alignment(model_provider, utterance)

    (aligned_utterance,) = driver.get_events(AlignedUtterance)
    (refinement,) = driver.get_events(Refinement)
    assert text_of(aligned_utterance.words).strip() == DISFLUENT_TEXT
    assert filled_pause not in aligned_utterance.words
    assert len(refinement.times) == len(words)


def test_filled_pause_is_inserted_in_verbatim_words(filled_pause_driver):
    (aligned_utterance,) = filled_pause_driver.get_events(AlignedUtterance)
    expected_texts = [FLUENT_TEXT.replace("the", f"the {pause}") for pause in ("uh", "um")]
    assert text_of(aligned_utterance.words) in expected_texts


def test_filled_pause_is_excluded_from_refinement(filled_pause_driver):
    (refinement,) = filled_pause_driver.get_events(Refinement)
    assert len(refinement.times) == len(FLUENT_TEXT.split())


def test_prosody_of_male_voice_has_low_pitch(filled_pause_driver):
    (aligned_utterance,) = filled_pause_driver.get_events(AlignedUtterance)
    assert MIN_MALE_PITCH_HZ < aligned_utterance.prosody.pitch_hz < MAX_MALE_PITCH_HZ


def test_fluent_speech_gets_no_filled_pause(model_provider):
    utterance = make_utterance(FLUENT_TEXT, synthesize_speech(FLUENT_TEXT))
    (aligned_utterance,) = run_alignment(model_provider, utterance).get_events(AlignedUtterance)
    assert text_of(aligned_utterance.words) == FLUENT_TEXT


def test_mandarin_words_get_new_monotonic_timestamps(model_provider):
    audio = synthesize_speech(MANDARIN_TEXT, language="cmn")
    utterance = make_utterance(MANDARIN_TEXT, audio, language="zh")
    (aligned_utterance,) = run_alignment(model_provider, utterance).get_events(AlignedUtterance)
    starts_ms = [word.start_ms for word in aligned_utterance.words]
    assert starts_ms == sorted(starts_ms)
    assert starts_ms != [word.start_ms for word in utterance.words]


def test_load_shedding_keeps_asr_timestamps(model_provider):
    utterance = make_utterance(GREETING, synthesize_speech(GREETING))
    driver = run_alignment(model_provider, utterance, load_level=LOAD_SHEDDING_LEVEL)
    assert [event.words for event in driver.events] == [utterance.words]


def test_utterance_without_audio_keeps_asr_timestamps(model_provider):
    utterance = replace(make_utterance(GREETING, synthesize_speech(GREETING)), data=b"")
    driver = run_alignment(model_provider, utterance)
    assert [event.words for event in driver.events] == [utterance.words]


def test_speaker_numbers_on_shared_microphone_persist_across_restart(model_provider):
    story_excerpt = STORY[:90]
    turns = [
        (BUDGET, "john"),
        (WEATHER, "ljspeech"),
        (GREETING, "ljspeech"),
        (story_excerpt, "john"),
    ]
    utterances = []
    for index, (text, voice) in enumerate(turns):
        audio = synthesize_speech(text, voice)
        start_ms = EPOCH_MS + TURN_INTERVAL_MS * index
        utterances.append(make_utterance(text, audio, start_ms=start_ms))
    track_settings = {"shared": True, "speaker": "Room"}

    first_driver = run_alignment(model_provider, *utterances[:2], **track_settings)
    restarted_driver = run_alignment(
        model_provider, *utterances[2:], previous_events=first_driver.events, **track_settings
    )

    refinements = first_driver.get_events(Refinement) + restarted_driver.get_events(Refinement)
    speakers = [refinement.speaker for refinement in refinements]
    assert speakers == ["Room 1", "Room 2", "Room 2", "Room 1"]


def test_xvector_model_produces_embedding_of_configured_size(tiny_model_output):
    assert len(tiny_model_output.embedding) == TINY_EMBEDDING_SIZE


def test_qwen_aligner_produces_monotonic_timestamps_in_range(tiny_model_output):
    times_ms = []
    for word in tiny_model_output.words:
        times_ms += [word.start_ms - EPOCH_MS, word.end_ms - EPOCH_MS]
    assert times_ms == sorted(times_ms)
    assert max(times_ms) < TINY_ALIGNER_RANGE_MS

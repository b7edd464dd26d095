"""The ASR stage with the real Parakeet, which is the default for English."""

import re
from itertools import groupby

import numpy as np
import pytest

from surtitle.app.model_provider import ModelProvider
from surtitle.app.recognizer_lists import PARAKEET, WHISPER_BASE
from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS
from surtitle.schemas.events import Status, Update
from surtitle.schemas.transcript import text_of
from surtitle.settings import Settings
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import EPOCH_MS, make_audio_frames, merge_transcript
from tests.support.noise import synthesize_noise_clips
from tests.support.speech import make_silence, synthesize_speech
from tests.support.texts import BUDGET, GREETING, PLAN, assert_transcript_matches

# One pass in 800 ms, and the best model.
LOAD_LEVEL = 2
LEADING_SILENCE_S = 1
TIMESTAMP_TOLERANCE_MS = 400
MAX_WORD_DURATION_MS = 1000
CRASH_FRAME_INDEX = 85
NUMBER_DIGITS = "4815162342"
DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
REPEAT_COUNT = 10
REPEAT_INTERVAL_MS = 500
DC_OFFSET = 0.4
QUIET_ATTENUATION = 20
MANDARIN_SENTENCE = "今天我们开会讨论这个问题。"
MALE_VOICE = "john"
# Only the male voice has its fundamental frequency in this band.
MALE_PITCH_RANGE_HZ = (70, 140)
MIN_MALE_ENERGY_SHARE = 0.01
DETECTION_PROBABILITY = 0.999


@pytest.fixture(scope="session")
def parakeet_provider():
    lists = {"*": [PARAKEET, WHISPER_BASE], "zh": [WHISPER_BASE]}
    return ModelProvider(Settings(asr_models=lists))


def start_stage(provider, languages=("en",)):
    return start_asr_stage(provider, languages, LOAD_LEVEL)


def transcribe_clips(provider, *clips):
    driver = start_stage(provider)
    transcribe_tracks(driver, make_audio_frames(np.concatenate(clips)))
    assert driver.get_events(Status) == []
    return driver


def split_words(text):
    return re.findall(r"\w+", text.lower())


@pytest.fixture(scope="module")
def sentence_driver(parakeet_provider):
    silence = make_silence(LEADING_SILENCE_S)
    return transcribe_clips(parakeet_provider, silence, synthesize_speech(BUDGET))


def test_live_sentence_is_transcribed_by_parakeet(sentence_driver):
    assert_transcript_matches(sentence_driver.get_text(), BUDGET, max_errors=0)
    updates = sentence_driver.get_events(Update)
    assert {update.model for update in updates} == {PARAKEET}
    assert any(update.tentative for update in updates)
    assert any(update.committed and not update.final for update in updates)


def test_word_times_span_speech_in_order(sentence_driver):
    words = sentence_driver.get_words()
    start_ms = EPOCH_MS + LEADING_SILENCE_S * 1000
    end_ms = start_ms + len(synthesize_speech(BUDGET)) // SAMPLES_PER_MS
    assert words[0].start_ms == pytest.approx(start_ms, abs=TIMESTAMP_TOLERANCE_MS)
    assert words[-1].end_ms == pytest.approx(end_ms, abs=TIMESTAMP_TOLERANCE_MS)
    times_ms = [time_ms for word in words for time_ms in (word.start_ms, word.end_ms)]
    assert times_ms == sorted(times_ms)
    assert all(0 < word.end_ms - word.start_ms < MAX_WORD_DURATION_MS for word in words)


def test_noise_produces_no_updates(parakeet_provider):
    driver = transcribe_clips(parakeet_provider, *synthesize_noise_clips().values())
    assert driver.get_events(Update) == []


def test_failover_continues_forced_prefix(parakeet_provider):
    frames = make_audio_frames(synthesize_speech(BUDGET))
    crashed = start_stage(parakeet_provider)
    crashed.play(frames[:CRASH_FRAME_INDEX])
    prefix = crashed.get_words()
    assert prefix

    replacement = start_stage(parakeet_provider)
    replacement.restore(crashed.events)
    transcribe_tracks(replacement, frames)
    (line,) = merge_transcript(crashed.events + replacement.events).get_lines()
    assert line.final
    assert line.committed[: len(prefix)] == prefix
    assert_transcript_matches(text_of(line.committed), BUDGET, max_errors=0)


def test_sentence_after_long_number_is_kept(parakeet_provider):
    number = " ".join(DIGIT_NAMES[int(digit)] for digit in NUMBER_DIGITS)
    driver = transcribe_clips(parakeet_provider, synthesize_speech(f"Call {number}. {PLAN}"))
    first_word, *words = split_words(driver.get_text())
    plan_words = split_words(PLAN)
    assert first_word == "call"
    assert words[-len(plan_words) :] == plan_words
    number_words = words[: -len(plan_words)]
    digits = [str(DIGIT_NAMES.index(word)) if word.isalpha() else word for word in number_words]
    assert "".join(digits) == NUMBER_DIGITS


def test_spoken_repetitions_are_kept(parakeet_provider):
    # With longer pauses, the VAD rejects some of the identical clips.
    word = synthesize_speech("No!", MALE_VOICE)[: REPEAT_INTERVAL_MS * SAMPLES_PER_MS]
    repetitions = [word] * REPEAT_COUNT
    driver = transcribe_clips(parakeet_provider, *repetitions, synthesize_speech(GREETING))
    assert split_words(driver.get_text()) == ["no"] * REPEAT_COUNT + split_words(GREETING)


def test_quiet_speech_with_dc_offset_is_transcribed(parakeet_provider):
    audio = synthesize_speech(GREETING) / QUIET_ATTENUATION + DC_OFFSET
    assert_transcript_matches(transcribe_clips(parakeet_provider, audio).get_text(), GREETING)


def detect_language_by_pitch(request):
    """Detect Mandarin in the male voice. Whisper detects English in all of Piper's phonemes."""
    energies = np.abs(np.fft.rfft(request.audio)) ** 2
    frequencies_hz = np.fft.rfftfreq(len(request.audio), 1 / SAMPLE_RATE)
    start_index, end_index = np.searchsorted(frequencies_hz, MALE_PITCH_RANGE_HZ)
    if energies[start_index:end_index].sum() > MIN_MALE_ENERGY_SHARE * energies.sum():
        return {"zh": DETECTION_PROBABILITY, "en": 1 - DETECTION_PROBABILITY}
    return {"en": DETECTION_PROBABILITY, "zh": 1 - DETECTION_PROBABILITY}


def test_alternating_languages_use_their_own_models(parakeet_provider, monkeypatch):
    detector = parakeet_provider.recognizers.load_auxiliary_model()
    monkeypatch.setattr(
        detector, "detect_language", lambda requests: list(map(detect_language_by_pitch, requests))
    )
    pause = make_silence(0.2)
    mandarin_speech = synthesize_speech(MANDARIN_SENTENCE, MALE_VOICE, language="cmn")
    clips = [synthesize_speech(GREETING), pause, mandarin_speech, pause, synthesize_speech(PLAN)]
    driver = start_stage(parakeet_provider, ["en", "zh"])
    transcribe_tracks(driver, make_audio_frames(np.concatenate(clips)))
    lines = merge_transcript(driver.events).get_lines()
    languages_and_models = [(line.latest.language, line.latest.model) for line in lines]
    assert [key for key, _ in groupby(languages_and_models)] == [
        ("en", PARAKEET),
        ("zh", WHISPER_BASE),
        ("en", PARAKEET),
    ]
    english_texts = [text_of(line.committed) for line in lines if line.latest.language == "en"]
    assert_transcript_matches(" ".join(english_texts), f"{GREETING} {PLAN}", max_errors=0)

"""The words, timestamps and latency of the ASR stage, with the real models."""

import re
from statistics import median

import numpy as np
import pytest

from surtitle.audio.pcm import SAMPLES_PER_MS, decode_s16le
from surtitle.schemas.events import MAX_LEVEL, Flushed, Update, Utterance
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import EPOCH_MS, make_audio_frames, merge_transcript
from tests.support.speech import make_silence, synthesize_speech
from tests.support.texts import BUDGET, GREETING, STORY, WEATHER, assert_transcript_matches

STORY_REPEAT_COUNT = 4
SENTENCE_PREFIX_MS = 1500
WORD_REPEAT_COUNT = 5
CLOCK_RESET_MS = 5000
LINE_WORD_COUNT_LIMIT = 80
TIMESTAMP_TOLERANCE_MS = 300


@pytest.fixture(scope="module")
def sentence_driver(model_provider):
    """A stage that has transcribed `BUDGET` at load level 0."""
    driver = start_asr_stage(model_provider, load_level=0)
    transcribe_tracks(driver, make_audio_frames(synthesize_speech(BUDGET)))
    return driver


@pytest.fixture(scope="module")
def continuous_speech_driver(model_provider):
    """A stage that has transcribed repetitions of `STORY`, which has no punctuation."""
    audio = np.tile(synthesize_speech(STORY), STORY_REPEAT_COUNT)
    driver = start_asr_stage(model_provider, load_level=2)
    transcribe_tracks(driver, make_audio_frames(audio))
    return driver


@pytest.fixture(scope="module")
def single_utterance_driver(model_provider):
    """A stage that has transcribed `GREETING`."""
    driver = start_asr_stage(model_provider, load_level=2)
    transcribe_tracks(driver, make_audio_frames(synthesize_speech(GREETING)))
    return driver


@pytest.fixture(scope="module")
def max_level_driver(model_provider):
    """A stage that has transcribed `BUDGET` at the highest load level."""
    driver = start_asr_stage(model_provider, load_level=MAX_LEVEL)
    transcribe_tracks(driver, make_audio_frames(synthesize_speech(BUDGET)))
    return driver


@pytest.fixture(scope="module")
def clock_reset_driver(model_provider):
    """A stage whose producer sent `GREETING`, restarted 5 s in the past, and sent `WEATHER`."""
    first_epoch = make_audio_frames(synthesize_speech(GREETING))
    second_epoch = make_audio_frames(synthesize_speech(WEATHER), epoch_ms=EPOCH_MS - CLOCK_RESET_MS)
    driver = start_asr_stage(model_provider, load_level=2)
    transcribe_tracks(driver, first_epoch + second_epoch)
    return driver


def test_sentence_is_transcribed(sentence_driver):
    assert_transcript_matches(sentence_driver.get_text(), BUDGET)


def test_median_first_update_is_sent_within_800_ms(model_provider):
    # A first word is withheld while its confidence is low, and confidences differ between CPUs.
    first_update_times_ms = []
    for sentence in (BUDGET, GREETING, WEATHER):
        driver = start_asr_stage(model_provider, load_level=0)
        audio = synthesize_speech(sentence)[: SENTENCE_PREFIX_MS * SAMPLES_PER_MS]
        transcribe_tracks(driver, make_audio_frames(audio))
        first_update_times_ms.append(driver.timed_events[0].at_ms - EPOCH_MS)
    assert median(first_update_times_ms) < 800


def test_words_are_committed_before_final_update(sentence_driver):
    updates = sentence_driver.get_events(Update)
    assert any(update.committed and not update.final for update in updates)


def test_update_index_equals_count_of_previously_committed_words(sentence_driver):
    committed_word_count = 0
    for update in sentence_driver.get_events(Update):
        assert update.index == committed_word_count
        committed_word_count += len(update.committed)
        if update.final:
            committed_word_count = 0


def test_end_of_track_emits_flushed_as_last_event(sentence_driver):
    end_ms = EPOCH_MS + len(synthesize_speech(BUDGET)) // SAMPLES_PER_MS
    expected_event = Flushed(meeting="m", track="t", epoch_ms=EPOCH_MS, end_ms=end_ms, ended=True)
    assert sentence_driver.events[-1] == expected_event


def test_spoken_repetitions_are_kept(model_provider):
    repetitions = [synthesize_speech("Stop."), make_silence(0.1)] * WORD_REPEAT_COUNT
    audio = np.concatenate([*repetitions, synthesize_speech("That is not what I said.")])
    driver = start_asr_stage(model_provider)
    transcribe_tracks(driver, make_audio_frames(audio))
    words = re.findall(r"\w+", driver.get_text().lower())
    assert words == ["stop"] * WORD_REPEAT_COUNT + ["that", "is", "not", "what", "i", "said"]


def test_continuous_speech_loses_no_words(continuous_speech_driver):
    expected_text = f"{STORY} " * STORY_REPEAT_COUNT
    assert_transcript_matches(continuous_speech_driver.get_text(), expected_text, max_errors=6)


def test_continuous_speech_is_split_into_bounded_lines(continuous_speech_driver):
    lines = merge_transcript(continuous_speech_driver.events).get_lines()
    assert max(len(line.committed) for line in lines) < LINE_WORD_COUNT_LIMIT


def test_continuous_speech_commits_each_word_within_5_s(continuous_speech_driver):
    delays_ms = []
    for sent_at_ms, event in continuous_speech_driver.timed_events:
        if isinstance(event, Update):
            delays_ms += [sent_at_ms - word.end_ms for word in event.committed]
    assert max(delays_ms) < 5000


def test_timestamps_after_long_silences_match_audio(model_provider):
    speech = synthesize_speech(WEATHER)
    audio = make_silence(0)
    expected_starts_ms = []
    for silence_s in (75, 9, 31):
        audio = np.concatenate([audio, make_silence(silence_s)])
        expected_starts_ms.append(len(audio) / SAMPLES_PER_MS)
        audio = np.concatenate([audio, speech])

    driver = start_asr_stage(model_provider, load_level=2)
    transcribe_tracks(driver, make_audio_frames(audio, frame_ms=200), frame_ms=200)

    first_words = [word for word in driver.get_words() if word.text.strip() == "It"]
    starts_ms = [word.start_ms - EPOCH_MS for word in first_words]
    assert starts_ms == pytest.approx(expected_starts_ms, abs=TIMESTAMP_TOLERANCE_MS)


def test_stalled_input_finalizes_utterance_within_one_second(model_provider):
    driver = start_asr_stage(model_provider)
    driver.play(make_audio_frames(synthesize_speech(GREETING), ends_track=False))
    driver.advance(1000)
    assert driver.get_events(Update)[-1].final
    assert_transcript_matches(driver.get_text(), GREETING)


def test_concurrent_tracks_are_transcribed_separately(model_provider):
    first_track = make_audio_frames(synthesize_speech(BUDGET), track="first")
    second_track = make_audio_frames(synthesize_speech(WEATHER, "john"), track="second")
    driver = start_asr_stage(model_provider)
    transcribe_tracks(driver, first_track, second_track)
    assert_transcript_matches(driver.get_text("first"), BUDGET)
    assert_transcript_matches(driver.get_text("second"), WEATHER)


def test_producer_clock_reset_loses_no_words(clock_reset_driver):
    assert_transcript_matches(clock_reset_driver.get_text(), f"{GREETING} {WEATHER}")


def test_producer_clock_reset_keeps_timestamps_monotonic(clock_reset_driver):
    starts_ms = [word.start_ms for word in clock_reset_driver.get_words()]
    assert starts_ms == sorted(starts_ms)


def test_utterance_event_has_committed_words(single_utterance_driver):
    (utterance,) = single_utterance_driver.get_events(Utterance)
    assert utterance.words == single_utterance_driver.get_words()


def test_utterance_event_has_audio_for_its_duration(single_utterance_driver):
    (utterance,) = single_utterance_driver.get_events(Utterance)
    audio_duration_ms = len(decode_s16le(utterance.data)) // SAMPLES_PER_MS
    assert audio_duration_ms == pytest.approx(utterance.end_ms - utterance.utterance, abs=1)


def test_max_load_level_transcribes_with_fallback_model(max_level_driver):
    assert_transcript_matches(max_level_driver.get_text(), BUDGET, max_errors=2)
    updates = max_level_driver.get_events(Update)
    assert {update.model for update in updates} == {"openai/whisper-tiny"}


def test_max_load_level_sends_no_tentative_words(max_level_driver):
    assert {len(update.tentative) for update in max_level_driver.get_events(Update)} == {0}

"""`surtitle caption` on recordings."""

import json

import numpy as np
import pytest

from tests.support.processes import run_command
from tests.support.speech import SAMPLE_RATE, make_silence, synthesize_speech, write_audio
from tests.support.texts import BUDGET, GREETING, STORY, WEATHER, assert_transcript_matches

END_TIME_TOLERANCE_MS = 500
# Longer than the maximum chunk, so that one chunk contains only silence.
SILENCE_DURATION_S = 40
# One for each of the recording's four texts.
MAX_WORD_ERRORS = 4


@pytest.fixture(scope="module")
def long_audio():
    """Audio that is split into several chunks, one of them silent."""
    return np.concatenate(
        [
            synthesize_speech(STORY),
            make_silence(SILENCE_DURATION_S),
            synthesize_speech(STORY),
            synthesize_speech(BUDGET),
            synthesize_speech(WEATHER),
        ]
    )


@pytest.fixture(scope="module")
def long_transcript(long_audio, tmp_path_factory):
    path = write_audio(tmp_path_factory.mktemp("caption") / "long.flac", long_audio, codec="flac")
    return json.loads(run_command("caption", path, "--format", "json").stdout)


def test_caption_detects_language(long_transcript):
    assert long_transcript["language"] == "en"


def test_caption_of_long_recording_transcribes_every_chunk(long_transcript):
    text = " ".join(word["text"] for word in long_transcript["words"])
    assert_transcript_matches(
        text, f"{STORY} {STORY} {BUDGET} {WEATHER}", max_errors=MAX_WORD_ERRORS
    )


def test_caption_of_long_recording_orders_words_by_time(long_transcript):
    start_times_ms = [word["start_ms"] for word in long_transcript["words"]]
    assert start_times_ms == sorted(start_times_ms)


def test_caption_of_long_recording_times_words_from_its_start(long_transcript, long_audio):
    duration_ms = len(long_audio) * 1000 / SAMPLE_RATE
    last_word = long_transcript["words"][-1]
    assert last_word["end_ms"] == pytest.approx(duration_ms, abs=END_TIME_TOLERANCE_MS)


def test_caption_with_default_models_transcribes_english_with_parakeet(greeting_path):
    result = run_command("caption", greeting_path, "--format=json", asr_models={})
    transcript = json.loads(result.stdout)
    assert transcript["models"] == ["nvidia/parakeet-tdt-0.6b-v3"]
    assert_transcript_matches(" ".join(word["text"] for word in transcript["words"]), GREETING)


def test_caption_with_target_language_prints_translation(greeting_path):
    result = run_command("caption", greeting_path, "--to", "DE")
    assert "Morgen und herzlich willkommen" in result.stdout


def test_bilingual_caption_puts_translation_under_original(greeting_path):
    result = run_command("caption", greeting_path, "--to=de", "--format=srt", "--bilingual")
    _cue_number, _timing, original, translation, *_ = result.stdout.splitlines()
    assert original.startswith("Good morning")
    assert "Morgen" in translation


def test_caption_without_text_model_translates_with_whisper(tmp_path):
    audio = synthesize_speech("Guten Morgen, wie geht es Ihnen?", language="de")
    path = write_audio(tmp_path / "de.wav", audio)
    # With --speakers, the alignment stage receives the same utterance audio as translation.
    flags = ["--from=de", "--to=en", "--format=json", "--speakers"]
    result = run_command("caption", path, *flags, routes={"*": ["whisper"]})
    transcript = json.loads(result.stdout)
    assert transcript["language"] == "en"
    assert transcript["models"] == ["openai/whisper-base"]
    assert transcript["words"]

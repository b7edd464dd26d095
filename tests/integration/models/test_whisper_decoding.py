"""Whisper's decoding of repeated speech, long numbers and Mandarin, with whisper-base."""

import re

import numpy as np
import pytest

from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS
from surtitle.models.recognition.requests import TimedWord, TranscriptionRequest
from surtitle.text.scripts import convert_script_by_phrase
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import make_audio_frames
from tests.support.speech import make_silence, resample_audio, synthesize_speech

MODEL_NAME = "openai/whisper-base"
REPETITION_COUNT = 10
# Whisper cannot count a long run of one word exactly.
REPETITION_COUNT_TOLERANCE = 3
DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CARD_NUMBER = "8315907246381594"
# 你好吗？我很好。谢谢你。 The voice is English, and is most intelligible with English spellings.
MANDARIN_SENTENCES = ["Nee how mah.", "Woh hun how.", "Shyeh shyeh nee."]
SENTENCE_PAUSE_S = 0.6
TELEPHONE_SAMPLE_RATE = 8000


@pytest.fixture(scope="module")
def whisper(model_provider):
    return model_provider.loader.load_recognizer(MODEL_NAME)


@pytest.fixture(scope="module", params=["one pass", "live"])
def transcribe_english(request, model_provider, whisper):
    """A function from audio to its text: in one pass as for a recording, and then live."""

    def transcribe_live(audio):
        driver = start_asr_stage(model_provider, load_level=2)
        transcribe_tracks(driver, make_audio_frames(audio))
        return driver.get_text()

    if request.param == "live":
        return transcribe_live
    return lambda audio: transcribe_once(whisper, audio, "en")


@pytest.fixture(scope="module")
def telephone_mandarin():
    """`MANDARIN_SENTENCES` with pauses between them, limited to the bandwidth of 8 kHz audio."""
    clips = []
    for sentence in MANDARIN_SENTENCES:
        clips += [synthesize_speech(sentence), make_silence(SENTENCE_PAUSE_S)]
    narrowband_audio = resample_audio(np.concatenate(clips), SAMPLE_RATE, TELEPHONE_SAMPLE_RATE)
    return resample_audio(narrowband_audio, TELEPHONE_SAMPLE_RATE, SAMPLE_RATE)


@pytest.fixture(scope="module")
def simplified_text(whisper, telephone_mandarin):
    return transcribe_once(whisper, telephone_mandarin, "zh")


def transcribe_once(whisper, audio, language):
    request = TranscriptionRequest(
        audio=audio, language=language, voiced_until_ms=len(audio) // SAMPLES_PER_MS
    )
    (hypothesis,) = whisper.transcribe([request])
    return "".join(word.text for word in hypothesis.words)


def test_repeated_word_and_next_sentence_are_kept(transcribe_english):
    repetitions = np.tile(synthesize_speech("No!", "john"), REPETITION_COUNT)
    audio = np.concatenate([repetitions, synthesize_speech("Please stop now.", "john")])

    words = re.findall(r"\w+", transcribe_english(audio).lower())

    assert [word for word in words if word != "no"] == ["please", "stop", "now"]
    assert words.count("no") == pytest.approx(REPETITION_COUNT, abs=REPETITION_COUNT_TOLERANCE)


def test_long_number_and_next_sentence_are_kept(transcribe_english):
    spoken_number = ", ".join(DIGIT_NAMES[int(digit)] for digit in CARD_NUMBER)
    audio = synthesize_speech(f"My number is {spoken_number}. Did you get that?", "john")

    text = transcribe_english(audio).lower()

    for digit, name in enumerate(DIGIT_NAMES):
        text = text.replace(name, str(digit))
    assert "".join(re.findall(r"\w+", text)) == f"mynumberis{CARD_NUMBER}didyougetthat"


def test_mandarin_at_8_khz_is_punctuated(simplified_text):
    assert re.fullmatch(r".+[，。？！].+[。？！]", simplified_text)


def test_mandarin_has_only_simplified_characters(simplified_text):
    assert convert_script_by_phrase([simplified_text], "zh") == [simplified_text]


def test_traditional_mandarin_is_conversion_of_simplified_text(
    whisper, telephone_mandarin, simplified_text
):
    traditional_text = transcribe_once(whisper, telephone_mandarin, "zh-TW")

    assert traditional_text != simplified_text
    assert [traditional_text] == convert_script_by_phrase([simplified_text], "zh-TW")


def test_mandarin_prefix_has_simplified_forced_words_and_no_prompt(whisper):
    forced_words = [TimedWord("電話，", start_ms=0, end_ms=400, confidence=1)]
    request = TranscriptionRequest(
        audio=make_silence(1), language="zh-TW", forced_words=forced_words
    )

    prefix = whisper.build_decoder_prefix(request)

    expected_ids = whisper.tokenize(["电话,"])
    assert prefix[0] == whisper.config.start_token_id
    assert prefix[-len(expected_ids) :] == expected_ids

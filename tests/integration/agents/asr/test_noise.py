"""The ASR stage does not hallucinate words on audio that contains no speech."""

import numpy as np
import pytest

from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.schemas.events import Update
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import make_audio_frames
from tests.support.noise import synthesize_noise_clips
from tests.support.speech import synthesize_speech
from tests.support.texts import GREETING, assert_transcript_matches

NOISE_CLIP_DURATION_S = 3


@pytest.fixture(scope="module")
def audio_by_noise_type():
    return synthesize_noise_clips()


@pytest.mark.parametrize("languages", [["en"], ["zh"], []], ids=str)
@pytest.mark.parametrize("noise_type", ["silence", "music", "typing", "room"])
def test_noise_produces_no_updates(model_provider, audio_by_noise_type, noise_type, languages):
    driver = start_asr_stage(model_provider, languages)
    transcribe_tracks(driver, make_audio_frames(audio_by_noise_type[noise_type]))
    assert driver.get_events(Update) == []


def test_noise_after_speech_adds_no_words(model_provider, audio_by_noise_type):
    clip_sample_count = NOISE_CLIP_DURATION_S * SAMPLE_RATE
    noise_clips = [noise[:clip_sample_count] for noise in audio_by_noise_type.values()]
    audio = np.concatenate([synthesize_speech(GREETING), *noise_clips])
    driver = start_asr_stage(model_provider)
    transcribe_tracks(driver, make_audio_frames(audio))
    assert_transcript_matches(driver.get_text(), GREETING, max_errors=0)

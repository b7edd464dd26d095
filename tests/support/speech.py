"""Test audio: speech synthesized with Piper, silence, and encoded audio files."""

from dataclasses import replace
from functools import cache

import av
import numpy as np

from surtitle.audio.pcm import SAMPLE_RATE

VOICE_REPOSITORY = "rhasspy/piper-voices"
SYNTHESIS_VOLUME = 0.7


@cache
def _load_voice(name):
    # Imported lazily, so that unit tests can use the other functions without ONNX Runtime.
    from huggingface_hub import hf_hub_download
    from piper_tts import PiperVoice

    model_file_name = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    # Piper reads this configuration file from the model's directory.
    hf_hub_download(VOICE_REPOSITORY, f"{model_file_name}.json")
    return PiperVoice.load(hf_hub_download(VOICE_REPOSITORY, model_file_name))


@cache
def synthesize_speech(text, voice="ljspeech", language=None):
    """Return `text` as 16 kHz mono speech. Sampling noise is disabled, so it is deterministic.

    `language` selects another language's phonemes, which the English voice speaks with an accent.
    """
    from piper_tts import SynthesisConfig

    piper_voice = _load_voice(voice)
    if language:
        voice_config = replace(piper_voice.config, espeak_voice=language)
        piper_voice = replace(piper_voice, config=voice_config)
    synthesis_config = SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=SYNTHESIS_VOLUME)
    chunks = list(piper_voice.synthesize(text, synthesis_config))
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return resample_audio(audio, chunks[0].sample_rate, SAMPLE_RATE)


def make_silence(duration_s):
    return np.zeros(int(duration_s * SAMPLE_RATE), np.float32)


def resample_audio(audio, source_rate, target_rate):
    """Resample the mono float `audio`."""
    resampler = av.AudioResampler("flt", "mono", target_rate)
    frames = resampler.resample(_make_frame(audio, source_rate))
    # Passing None flushes the resampler.
    frames += resampler.resample(None)
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def write_audio(
    path, audio, codec="pcm_s16le", sample_rate=SAMPLE_RATE, format_name=None, bit_rate=32_000
):
    """Encode the 16 kHz mono `audio` at `sample_rate` into the file `path`, and return `path`."""
    with av.open(path, "w", format_name) as container:
        stream = container.add_stream(codec, sample_rate, layout="mono")
        stream.codec_context.bit_rate = bit_rate
        packets = stream.encode(_make_frame(audio, SAMPLE_RATE))
        # Passing None flushes the encoder.
        packets += stream.encode(None)
        container.mux(packets)
    return path


def _make_frame(audio, sample_rate):
    frame = av.AudioFrame.from_ndarray(audio[np.newaxis].astype(np.float32), "flt", "mono")
    frame.sample_rate = sample_rate
    return frame

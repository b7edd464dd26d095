"""The ASR stage gives the same transcript for any level, sample rate, codec and frame order."""

import av
import numpy as np
import pytest

from surtitle.audio.pcm import SAMPLE_RATE, SAMPLES_PER_MS
from surtitle.schemas.events import Audio
from tests.support.asr_stage import start_asr_stage, transcribe_tracks
from tests.support.events import EPOCH_MS, make_audio_frames
from tests.support.speech import make_silence, resample_audio, synthesize_speech
from tests.support.texts import BUDGET, assert_transcript_matches

LEADING_SILENCE_S = 1
OPUS_SAMPLE_RATE = 48_000
OPUS_PACKET_SAMPLES = 960
OPUS_PACKETS_PER_FRAME = 2
OPUS_LENGTH_PREFIX_BYTES = 2
NARROWBAND_SAMPLE_RATE = 8000
STEREO_SAMPLE_RATE = 44_100
QUIET_ATTENUATION = 100
CLIPPING_GAIN = 8
START_TOLERANCE_MS = 350
END_TOLERANCE_MS = 450

# The simulated network swaps two frames in every `SWAP_PERIOD`, except at both ends of the track.
SWAP_PERIOD = 7
UNSWAPPED_FRAME_COUNT = 3
# It duplicates the first frame and drops the last frame in every `LOSS_PERIOD`.
LOSS_PERIOD = 41


def make_opus_frames(audio):
    """Return `audio` as frames of length-prefixed Opus packets."""
    encoder = av.CodecContext.create("libopus", "w")
    encoder.sample_rate = OPUS_SAMPLE_RATE
    encoder.layout = "mono"
    encoder.format = "flt"
    samples = resample_audio(audio, SAMPLE_RATE, OPUS_SAMPLE_RATE)
    input_frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "flt", "mono")
    input_frame.sample_rate = OPUS_SAMPLE_RATE
    prefixed_packets = [
        packet.size.to_bytes(OPUS_LENGTH_PREFIX_BYTES) + bytes(packet)
        for packet in encoder.encode(input_frame)
    ]

    frames = []
    for packet_index in range(0, len(prefixed_packets), OPUS_PACKETS_PER_FRAME):
        frame = Audio(
            meeting="m",
            track="t",
            epoch_ms=EPOCH_MS,
            codec="opus",
            offset=packet_index * OPUS_PACKET_SAMPLES,
            data=b"".join(prefixed_packets[packet_index : packet_index + OPUS_PACKETS_PER_FRAME]),
        )
        frames.append(frame)
    return frames


def make_narrowband_frames(audio):
    samples = resample_audio(audio, SAMPLE_RATE, NARROWBAND_SAMPLE_RATE)
    return make_audio_frames(samples, rate=NARROWBAND_SAMPLE_RATE)


def make_right_channel_frames(audio):
    """Return 44.1 kHz stereo frames whose left channel is silent."""
    right_channel = resample_audio(audio, SAMPLE_RATE, STEREO_SAMPLE_RATE)
    stereo_audio = np.column_stack([np.zeros_like(right_channel), right_channel])
    return make_audio_frames(stereo_audio, rate=STEREO_SAMPLE_RATE)


def simulate_unreliable_network(frames):
    """Return `frames` with some of them swapped, duplicated and dropped."""
    reordered_frames = list(frames)
    for index in range(UNSWAPPED_FRAME_COUNT, len(frames) - UNSWAPPED_FRAME_COUNT, SWAP_PERIOD):
        reordered_frames[index] = frames[index + 1]
        reordered_frames[index + 1] = frames[index]

    delivered_frames = []
    for index, frame in enumerate(reordered_frames):
        phase = index % LOSS_PERIOD
        if phase == 0:
            delivered_frames += [frame, frame]
        elif phase < LOSS_PERIOD - 1:
            delivered_frames.append(frame)
    return delivered_frames


FRAME_BUILDERS = {
    "quiet": lambda audio: make_audio_frames(audio / QUIET_ATTENUATION),
    "clipped": lambda audio: make_audio_frames(audio * CLIPPING_GAIN),
    "narrowband": make_narrowband_frames,
    "right-channel-only": make_right_channel_frames,
    "opus": make_opus_frames,
    "unreliable-pcm": lambda audio: simulate_unreliable_network(make_audio_frames(audio)),
    "unreliable-opus": lambda audio: simulate_unreliable_network(make_opus_frames(audio)),
}


@pytest.fixture(scope="module")
def source_audio():
    return np.concatenate([make_silence(LEADING_SILENCE_S), synthesize_speech(BUDGET)])


@pytest.fixture(scope="module", params=FRAME_BUILDERS)
def input_format_driver(request, model_provider, source_audio):
    """A stage that has transcribed `source_audio` in one of the input formats."""
    build_frames = FRAME_BUILDERS[request.param]
    driver = start_asr_stage(model_provider, load_level=2)
    transcribe_tracks(driver, build_frames(source_audio))
    return driver


def test_input_format_does_not_change_words(input_format_driver):
    assert_transcript_matches(input_format_driver.get_text(), BUDGET)


def test_input_format_does_not_change_timestamps(input_format_driver, source_audio):
    words = input_format_driver.get_words()
    duration_ms = len(source_audio) / SAMPLES_PER_MS
    start_ms = words[0].start_ms - EPOCH_MS
    end_ms = words[-1].end_ms - EPOCH_MS
    assert start_ms == pytest.approx(LEADING_SILENCE_S * 1000, abs=START_TOLERANCE_MS)
    assert end_ms == pytest.approx(duration_ms, abs=END_TOLERANCE_MS)

"""Tests of how the track writer turns PCM into audio frames and clock marks."""

import asyncio

import numpy as np
import pytest

from surtitle.audio.pcm import SAMPLE_RATE, encode_s16le
from surtitle.schemas.events import Audio
from surtitle.streams.track_writer import TrackWriter

BYTES_PER_SAMPLE = 2
SILENCE_S = 60
SIGNAL_S = 3
SYLLABLES_PER_SECOND = 4
TONE_FREQUENCY_HZ = 500
TONE_AMPLITUDE = 0.3
NOISE_AMPLITUDE = 0.001
MIN_PRE_ROLL_S = 0.3
MAX_PRE_ROLL_S = 1
# The pre-roll and the noise gate's hangover.
MAX_PADDING_S = 3
AUDIO_FRAME_TEMPLATE = Audio(meeting="m", track="t", epoch_ms=0, offset=0)


class RecordingTransport:
    """Collects the frames that it is sent."""

    def __init__(self):
        self.frames = []

    def send(self, topic, event):
        self.frames.append(event)
        return asyncio.ensure_future(asyncio.sleep(0))


async def write_track(pcm):
    transport = RecordingTransport()
    writer = TrackWriter(transport, AUDIO_FRAME_TEMPLATE)
    await writer.write(pcm)
    await writer.flush("end")
    return transport.frames


@pytest.fixture(scope="module")
def pcm():
    """A tone with the envelope of speech, with `SILENCE_S` of low-level noise on each side."""
    times_s = np.arange(SIGNAL_S * SAMPLE_RATE) / SAMPLE_RATE
    envelope = np.abs(np.sin(np.pi * SYLLABLES_PER_SECOND * times_s))
    signal = TONE_AMPLITUDE * envelope * np.sin(2 * np.pi * TONE_FREQUENCY_HZ * times_s)
    audio = np.pad(signal, SILENCE_S * SAMPLE_RATE)
    noise = np.random.default_rng(0).normal(0, NOISE_AMPLITUDE, len(audio))
    return encode_s16le(audio + noise)


@pytest.fixture(scope="module")
def frames(pcm):
    return asyncio.run(write_track(pcm))


def test_each_frame_contains_samples_at_its_offset(pcm, frames):
    for frame in frames:
        byte_offset = frame.offset * BYTES_PER_SAMPLE
        assert frame.data == pcm[byte_offset : byte_offset + len(frame.data)]


def test_silence_is_omitted_except_for_padding(frames):
    sent_byte_count = sum(len(frame.data) for frame in frames)
    sent_duration_s = sent_byte_count / BYTES_PER_SAMPLE / SAMPLE_RATE
    assert SIGNAL_S < sent_duration_s < SIGNAL_S + MAX_PADDING_S


def test_first_audio_frame_starts_with_pre_roll(frames):
    first_offset = next(frame.offset for frame in frames if frame.data)
    pre_roll_s = SILENCE_S - first_offset / SAMPLE_RATE
    assert MIN_PRE_ROLL_S < pre_roll_s < MAX_PRE_ROLL_S


async def test_skip_advances_duration_beyond_written_silence():
    writer = TrackWriter(RecordingTransport(), AUDIO_FRAME_TEMPLATE)
    await writer.skip(30_000)
    assert writer.duration_ms == 30_000

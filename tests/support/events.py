"""Builds audio frames and merges caption updates for tests."""

import numpy as np
from msgspec.structs import replace

from surtitle.audio.pcm import SAMPLE_RATE, encode_s16le
from surtitle.schemas.events import Audio, Update
from surtitle.schemas.transcript import Transcript

EPOCH_MS = 1_790_000_000_000
DEFAULT_FRAME_FIELDS = {"meeting": "m", "track": "t", "epoch_ms": EPOCH_MS, "rate": SAMPLE_RATE}


def merge_transcript(events):
    """Return the transcript that the updates among `events` produce."""
    transcript = Transcript()
    for event in events:
        if isinstance(event, Update):
            transcript.merge(event)
    return transcript


def make_audio_frames(audio, frame_ms=40, *, ends_track=True, **fields):
    """Split `audio`, shaped `[samples]` or `[samples, channels]`, into `Audio` events."""
    fields = DEFAULT_FRAME_FIELDS | fields
    samples_per_frame = fields["rate"] * frame_ms // 1000
    channel_count = audio.shape[1] if audio.ndim > 1 else 1
    frames = []
    for offset in range(0, len(audio), samples_per_frame):
        pcm = encode_s16le(np.ravel(audio[offset : offset + samples_per_frame]))
        frames.append(Audio(**fields, channels=channel_count, offset=offset, data=pcm))
    frames[-1] = replace(frames[-1], then="end" if ends_track else None)
    return frames

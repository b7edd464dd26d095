"""Streams test audio in real time, and inspects the subtitle events that result."""

import numpy as np

from surtitle.audio.pcm import encode_s16le
from surtitle.client import in_real_time
from surtitle.schemas.events import Flushed
from surtitle.schemas.transcript import is_in_language, text_of
from tests.support.events import merge_transcript


def stream_in_real_time(*audio_parts):
    """Return an async stream of the concatenated float `audio_parts` as paced s16le blocks."""
    return in_real_time([encode_s16le(np.concatenate(audio_parts))])


def has_track_ended(events):
    """Return whether the last of `events` marks the end of a track."""
    last_event = events[-1]
    return isinstance(last_event, Flushed) and last_event.ended


def get_final_text(events, language=None, speaker=None):
    """Join the final lines in `language` (None for the originals), optionally of one `speaker`."""
    texts = []
    for line in merge_transcript(events).get_lines():
        if not line.final or not is_in_language(line.latest, language):
            continue
        if speaker is None or line.latest.speaker == speaker:
            texts.append(text_of(line.committed))
    return " ".join(texts)

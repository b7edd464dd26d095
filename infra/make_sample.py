"""Synthesizes the sample meeting of `surtitle demo`: `python -m infra.make_sample`.

The voices are Piper's `ljspeech` and `john`, both trained on public-domain recordings.
"""

from pathlib import Path

import click
import numpy as np

from surtitle.cli.demo import SAMPLE_DIRECTORY
from surtitle.models.recognition.reference_clip import REFERENCE_CLIP_PATH, REFERENCE_TEXT
from tests.support.speech import make_silence, synthesize_speech, write_audio

DIALOGUE = [
    ("host", "Good morning, and welcome to our weekly meeting."),
    ("guest", "Um, thank you. Um, we have good news about the new website."),
    ("host", "That is great to hear. When can our customers use it?"),
    ("guest", "We will finish the last test on Thursday. Um, then we can start on Monday."),
    ("guest", "Um, we can invite them this week. Um, thank you all for your help."),
    ("host", "Very good. Please send the plan to the whole team today."),
]
VOICES_BY_SPEAKER = {"host": "ljspeech", "guest": "john"}
PAUSE_DURATION_S = 0.6
OPUS_SAMPLE_RATE = 48_000


def synthesize_track(track_speaker):
    """Return the whole meeting with the turns of all speakers but `track_speaker` silenced."""
    audio_parts = []
    for speaker, text in DIALOGUE:
        speech = synthesize_speech(text, VOICES_BY_SPEAKER[speaker])
        audio_parts.append(make_silence(PAUSE_DURATION_S))
        audio_parts.append(speech if speaker == track_speaker else np.zeros_like(speech))
    return np.concatenate(audio_parts)


@click.command(help=__doc__)
@click.option(
    "--output",
    "output_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=SAMPLE_DIRECTORY,
    help="The directory for the tracks. By default, the bundled sample is replaced.",
)
def main(output_directory):
    for speaker in VOICES_BY_SPEAKER:
        track_path = output_directory / f"{speaker}.opus"
        audio = synthesize_track(speaker)
        write_audio(track_path, audio, codec="libopus", sample_rate=OPUS_SAMPLE_RATE)
    audio = synthesize_speech(REFERENCE_TEXT)
    write_audio(REFERENCE_CLIP_PATH, audio, codec="libopus", sample_rate=OPUS_SAMPLE_RATE)


if __name__ == "__main__":
    main()

"""Error rates of the default model lists, of a pinned model and of faster-whisper.

If SOURCE is a stream directory, the conditions are its English streams: clean, noisy, quiet,
"8 kHz" and Opus. If it is a manifest with `audio`, `set`, `language` and `text`, the clips of each
set are concatenated, and the conditions are SET:LANGUAGE, "all en", "all zh" and "all other
languages". For a set in the language zxx, the condition is SET, and the result counts the words.
"""

import math
import os
from pathlib import Path

import click

from benchmarks.common.accuracy import Recording, build_corpus_recordings, compare_transcribers
from benchmarks.common.arguments import detect_language_option, pinned_model_option
from benchmarks.common.clips import read_clips
from benchmarks.common.degradations import DEGRADATIONS_BY_NAME
from benchmarks.common.streams import concatenate_streams, read_streams
from benchmarks.common.transcribers import System, Transcriber, create_systems_option
from surtitle.audio.pcm import decode_s16le


def load_stream_recordings(stream_directory, max_duration_s):
    """Return each stream clean, and with each degradation."""
    recordings = []
    for whole_stream in read_streams(stream_directory):
        stream = concatenate_streams([whole_stream], max_duration_s=max_duration_s)
        audio = decode_s16le(stream.pcm)
        recordings.append(Recording(audio, stream.reference, ["clean"]))
        for condition, degrade_audio in DEGRADATIONS_BY_NAME.items():
            recordings.append(Recording(degrade_audio(audio), stream.reference, [condition]))
    return recordings


def select_recordings(recordings, selected_conditions):
    """Return the recordings that belong to any of `selected_conditions`, without partial totals."""
    conditions = {condition for recording in recordings for condition in recording.conditions}
    unknown_conditions = set(selected_conditions) - conditions
    if unknown_conditions:
        raise click.UsageError(
            f"unknown CONDITION {sorted(unknown_conditions)}: choose from {sorted(conditions)}"
        )
    selected_recordings = []
    incomplete_conditions = set()
    for recording in recordings:
        if set(recording.conditions).isdisjoint(selected_conditions):
            incomplete_conditions.update(recording.conditions)
        else:
            selected_recordings.append(recording)
    return [
        recording._replace(conditions=sorted(set(recording.conditions) - incomplete_conditions))
        for recording in selected_recordings
    ]


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("selected_conditions", nargs=-1, metavar="[CONDITION]...")
@create_systems_option([System.LIVE, System.LIVE_PINNED])
@pinned_model_option
@detect_language_option
@click.option(
    "--seconds",
    "max_duration_s",
    default=math.inf,
    help="Limit each stream to this duration, or each set to the first clips that reach it.",
)
@click.option(
    "--processes", "process_count", default=os.process_cpu_count(), type=click.IntRange(min=1)
)
def main(
    source,
    selected_conditions,
    systems,
    model_name,
    detects_language,
    max_duration_s,
    process_count,
):
    if source.is_dir():
        recordings = load_stream_recordings(source, max_duration_s)
    else:
        recordings = build_corpus_recordings(read_clips(source), max_duration_s)
    if selected_conditions:
        recordings = select_recordings(recordings, selected_conditions)
    compare_transcribers(
        "asr_accuracy:detect" if detects_language else "asr_accuracy",
        [Transcriber(system, model_name) for system in systems],
        recordings,
        detects_language=detects_language,
        process_count=process_count,
    )


if __name__ == "__main__":
    main()

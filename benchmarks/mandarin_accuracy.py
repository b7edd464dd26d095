"""The character error rate on Mandarin, of the default model list and of a pinned model.

\b
corpora         the Mandarin clips of each set as one recording, and the total of all sets
code-switching  a synthesized English term between two Mandarin clips, without a pause
long-form       all Mandarin clips as one recording

A number that is written in digits counts as an error if the reference spells it out.
"""

import click

from benchmarks.common.accuracy import Recording, build_corpus_recordings, compare_transcribers
from benchmarks.common.arguments import (
    create_parts_argument,
    manifest_argument,
    pinned_model_option,
)
from benchmarks.common.clips import concatenate_with_pauses, read_clips, trim_silence
from benchmarks.common.references import Reference, compute_error_rate_pct
from benchmarks.common.results import record_result
from benchmarks.common.transcribers import System, Transcriber, create_systems_option, join_words
from surtitle.text.words import normalize_word
from tests.support.speech import synthesize_speech

ENGLISH_TERMS = (
    "machine learning",
    "deadline",
    "project manager",
    "feedback",
    "database",
    "marketing",
    "pull request",
    "budget",
    "user interface",
    "performance",
    "open source",
    "schedule",
    "product design",
    "customer service",
    "presentation",
    "cloud computing",
    "review",
    "software",
)
# The index of the clip after a term, relative to the index of the clip before it.
SECOND_CLIP_OFFSET = 7
SPLICE_GAP_S = 0.03


def read_mandarin_clips(manifest_path):
    return [clip for clip in read_clips(manifest_path) if clip.language == "zh"]


def measure_corpora(manifest_path, transcribers):
    recordings = build_corpus_recordings(read_mandarin_clips(manifest_path))
    compare_transcribers("mandarin_accuracy", transcribers, recordings)


def build_code_switching_recording(clips, index, term):
    first_clip = clips[index % len(clips)]
    second_clip = clips[(index + SECOND_CLIP_OFFSET) % len(clips)]
    audio_parts = [first_clip.audio, synthesize_speech(term), second_clip.audio]
    audio = concatenate_with_pauses(map(trim_silence, audio_parts), SPLICE_GAP_S)
    reference = Reference("zh", f"{first_clip.text} {term} {second_clip.text}")
    return Recording(audio, reference, ["code-switching"])


def measure_code_switching(manifest_path, transcribers):
    clips = read_clips(manifest_path, "aishell3")
    recordings_by_term = {
        term: build_code_switching_recording(clips, index, term)
        for index, term in enumerate(ENGLISH_TERMS)
    }
    for transcriber in transcribers:
        recognized_term_count = 0
        transcripts = []
        for term, recording in recordings_by_term.items():
            hypothesis = join_words(transcriber.transcribe(recording.audio, ["zh"]))
            if normalize_word(term) in normalize_word(hypothesis):
                recognized_term_count += 1
            transcripts.append((hypothesis, recording.reference))
        metrics = {
            "term_count": len(ENGLISH_TERMS),
            "recognized_term_count": recognized_term_count,
            "error_pct": compute_error_rate_pct(transcripts),
        }
        record_result(f"mandarin_accuracy:code-switching:{transcriber.system}", metrics)


def measure_long_form(manifest_path, transcribers):
    clips = read_mandarin_clips(manifest_path)
    audio = concatenate_with_pauses(clip.audio for clip in clips)
    reference = Reference("zh", " ".join(clip.text for clip in clips))
    recording = Recording(audio, reference, ["long-form"])
    compare_transcribers("mandarin_accuracy", transcribers, [recording])


@click.command(help=__doc__)
@manifest_argument
@create_parts_argument(
    {
        "corpora": measure_corpora,
        "code-switching": measure_code_switching,
        "long-form": measure_long_form,
    }
)
@create_systems_option([System.CAPTION, System.CAPTION_PINNED])
@pinned_model_option
def main(manifest_path, parts, systems, model_name):
    transcribers = [Transcriber(system, model_name) for system in systems]
    for measure_part in parts:
        measure_part(manifest_path, transcribers)


if __name__ == "__main__":
    main()

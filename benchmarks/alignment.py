"""The accuracy of word timestamps.

\b
boundaries  the error of both boundaries of each recognized word, for each aligner
drift       the bias of one clip's timestamps at the start of a track and an hour into it
"""

import time
from typing import NamedTuple

import click
import numpy as np

from benchmarks.common.arguments import create_parts_argument, manifest_argument
from benchmarks.common.captioning import create_model_provider, recognize_words
from benchmarks.common.clips import read_low_overlap_clips
from benchmarks.common.references import match_words
from benchmarks.common.results import record_result
from surtitle.audio.pcm import SAMPLE_RATE
from surtitle.offline.caption import CaptionOptions
from tests.support.speech import make_silence

CORPORA = ("mfa", "ami")
TOLERANCE_MS = 80
# The reference times are floats in seconds, so an error of exactly the tolerance needs a margin.
ROUNDING_MARGIN_MS = 0.5
CORE_USAGE_DECIMALS = 3
DRIFT_OFFSETS_S = (0, 3600)
DRIFT_TRACK_DURATION_S = 3630
# The words that start within this interval after an offset belong to the clip at that offset.
DRIFT_WINDOW_S = 60


class TimingMethod(NamedTuple):
    """A source of word timestamps."""

    extra_stages: tuple[str, ...]
    aligner_name: str | None = None


TIMING_METHODS_BY_NAME = {
    "estimate": TimingMethod(extra_stages=()),
    "default": TimingMethod(extra_stages=("alignment",)),
    "ctc": TimingMethod(extra_stages=("alignment",), aligner_name="facebook/wav2vec2-base-960h"),
}


def compute_boundary_errors_ms(clip, words, offset_s=0):
    """Return the signed start and end errors of the correct `words` of `clip` at `offset_s`."""
    errors_ms = []
    for reference_word, word in match_words(clip.words, words):
        expected_start_ms = 1000 * (reference_word.start_s + offset_s)
        expected_end_ms = 1000 * (reference_word.end_s + offset_s)
        errors_ms.append(word.start_ms - expected_start_ms)
        errors_ms.append(word.end_ms - expected_end_ms)
    return errors_ms


def score_boundaries(model_provider, clips, options):
    """Return the boundary error metrics and the CPU core usage of captioning `clips`."""
    initial_cpu_time_s = time.process_time()
    words_by_clip = [recognize_words(model_provider, clip.audio, options) for clip in clips]
    cpu_time_s = time.process_time() - initial_cpu_time_s

    errors_ms = []
    for clip, words in zip(clips, words_by_clip, strict=True):
        errors_ms += compute_boundary_errors_ms(clip, words)
    absolute_errors_ms = np.abs(errors_ms)
    accurate_errors_ms = absolute_errors_ms[absolute_errors_ms <= TOLERANCE_MS + ROUNDING_MARGIN_MS]
    accurate_pct = 100 * len(accurate_errors_ms) / len(errors_ms)
    audio_duration_s = sum(clip.duration_s for clip in clips)
    return {
        "median_ms": round(np.median(absolute_errors_ms)),
        f"within_{TOLERANCE_MS}_ms_pct": round(accurate_pct),
        "cores_with_asr": round(cpu_time_s / audio_duration_s, CORE_USAGE_DECIMALS),
    }


def measure_boundaries(manifest_path):
    for method_name, method in TIMING_METHODS_BY_NAME.items():
        model_provider = create_model_provider(aligner=method.aligner_name)
        # Load the models before the CPU time is measured.
        model_provider.load_alignment_models()
        options = CaptionOptions(languages=["en"], extra_stages=method.extra_stages)
        for corpus in CORPORA:
            clips = read_low_overlap_clips(manifest_path, corpus)
            metrics = score_boundaries(model_provider, clips, options)
            record_result(f"alignment:{method_name}:{corpus}", metrics)


def measure_drift(manifest_path):
    clip = read_low_overlap_clips(manifest_path, "mfa")[0]
    audio = make_silence(DRIFT_TRACK_DURATION_S)
    for offset_s in DRIFT_OFFSETS_S:
        start_index = offset_s * SAMPLE_RATE
        audio[start_index : start_index + len(clip.audio)] = clip.audio
    words = recognize_words(create_model_provider(), audio, CaptionOptions(languages=["en"]))

    metrics = {}
    for offset_s in DRIFT_OFFSETS_S:
        clip_words = [
            word for word in words if 0 <= word.start_ms / 1000 - offset_s < DRIFT_WINDOW_S
        ]
        errors_ms = compute_boundary_errors_ms(clip, clip_words, offset_s)
        metrics[f"bias_ms_at_{offset_s}_s"] = round(np.median(errors_ms))
    record_result("alignment:drift", metrics)


@click.command(help=__doc__)
@manifest_argument
@create_parts_argument({"boundaries": measure_boundaries, "drift": measure_drift})
def main(manifest_path, parts):
    for measure_part in parts:
        measure_part(manifest_path)


if __name__ == "__main__":
    main()

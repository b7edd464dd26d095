"""The CPU cores that alignment and filler classification need for one continuous speaker."""

import time

import click

from benchmarks.common.arguments import manifest_argument
from benchmarks.common.captioning import create_model_provider
from benchmarks.common.clips import read_clips
from benchmarks.common.results import record_result
from surtitle.agents.alignment.inference import analyze_utterance
from surtitle.schemas.events import Utterance
from tests.support.asr_stage import start_asr_stage
from tests.support.events import make_audio_frames

# ASR only supplies the utterances, so it runs at a load level with fewer passes.
ASR_LOAD_LEVEL = 2
CORE_USAGE_DECIMALS = 4


def recognize_utterances(model_provider, audio):
    driver = start_asr_stage(model_provider, load_level=ASR_LOAD_LEVEL)
    driver.play(make_audio_frames(audio))
    return driver.get_events(Utterance)


def measure_core_usage(process_utterance, utterances, audio_duration_s):
    """Return the CPU time of processing all `utterances`, per second of audio."""
    initial_cpu_time_s = time.thread_time()
    for utterance in utterances:
        process_utterance(utterance)
    cpu_time_s = time.thread_time() - initial_cpu_time_s
    return round(cpu_time_s / audio_duration_s, CORE_USAGE_DECIMALS)


@click.command(help=__doc__)
@manifest_argument
def main(manifest_path):
    model_provider = create_model_provider()
    [clip] = read_clips(manifest_path, "earnings22")
    utterances = recognize_utterances(model_provider, clip.audio)
    alignment_models = model_provider.load_alignment_models()
    classifier = model_provider.load_filler_classifier()

    def align_words(utterance):
        analyze_utterance(alignment_models, utterance, align_words=True, embed_speaker=False)

    def classify_words(utterance):
        classifier.classify(utterance.words)

    metrics = {
        "alignment_cores": measure_core_usage(align_words, utterances, clip.duration_s),
        "filler_cores": measure_core_usage(classify_words, utterances, clip.duration_s),
    }
    record_result("coach_cost", metrics)


if __name__ == "__main__":
    main()

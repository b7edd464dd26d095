"""The duration of one ASR pass on this device by batch size, with and without a draft."""

import time
from statistics import median

import click

from benchmarks.common.arguments import stream_directory_argument
from benchmarks.common.captioning import create_model_provider
from benchmarks.common.results import record_result
from benchmarks.common.streams import concatenate_streams, read_streams
from surtitle.audio.pcm import SAMPLE_RATE, decode_s16le
from surtitle.models.recognition.requests import TranscriptionRequest

WINDOW_DURATION_S = 8
WINDOW_STRIDE_S = 10
BATCH_SIZES = (1, 2, 4, 8, 32)
REPETITION_COUNT = 5
# In a typical live pass, speculative decoding has a draft for all words but the last few.
UNDRAFTED_WORD_COUNT = 2


def extract_windows(audio, window_count):
    windows = []
    for index in range(window_count):
        start_index = index * WINDOW_STRIDE_S * SAMPLE_RATE
        end_index = start_index + WINDOW_DURATION_S * SAMPLE_RATE
        windows.append(audio[start_index:end_index])
    return windows


def build_requests(windows, drafts):
    return [
        TranscriptionRequest(audio=window, language="en", draft_words=draft_words)
        for window, draft_words in zip(windows, drafts, strict=True)
    ]


def measure_median_pass_ms(model, requests):
    durations_s = []
    for _ in range(REPETITION_COUNT):
        for request in requests:
            # Invalidate the cached frames, so that every repetition encodes the whole window.
            request.cache.clear()
        started_at_s = time.perf_counter()
        model.transcribe(requests)
        durations_s.append(time.perf_counter() - started_at_s)
    return round(median(durations_s) * 1000)


@click.command(help=__doc__)
@stream_directory_argument
def main(stream_directory):
    model_provider = create_model_provider()
    model = model_provider.recognizers.load_best_model("en")
    audio = decode_s16le(concatenate_streams(read_streams(stream_directory)).pcm)
    windows = extract_windows(audio, model.capabilities.max_batch_size)

    empty_drafts = [[] for _ in windows]
    partial_drafts = []
    for hypothesis in model.transcribe(build_requests(windows, empty_drafts)):
        partial_drafts.append([word.text for word in hypothesis.words[:-UNDRAFTED_WORD_COUNT]])
    drafts_by_metric = {"without_draft_ms": empty_drafts, "with_draft_ms": partial_drafts}

    for batch_size in BATCH_SIZES:
        if batch_size > model.capabilities.max_batch_size:
            break
        metrics = {}
        for metric_name, drafts in drafts_by_metric.items():
            requests = build_requests(windows[:batch_size], drafts[:batch_size])
            metrics[metric_name] = measure_median_pass_ms(model, requests)
        record_result(f"inference_latency:{model_provider.loader.device}:{batch_size}", metrics)


if __name__ == "__main__":
    main()

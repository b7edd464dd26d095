"""Checks and times Parakeet on CUDA, with random weights.

A timed pass is a whole `Parakeet.transcribe` call on one thread: features, encoder, decoder and
words. Random weights change only the number of decoder steps and words, which are reported.
"""

from functools import partial
from itertools import chain
from statistics import fmean, median
from unittest import mock

import numpy as np
import torch

from benchmarks.cuda.timing import REPETITION_COUNT, measure_duration_ms, measure_median_ms
from surtitle.audio.pcm import SAMPLES_PER_MS
from surtitle.models.errors import ModelError
from surtitle.models.loader import ModelLoader
from surtitle.models.parakeet.cuda_runtime import CudaParakeetRuntime, CudaTransducer
from surtitle.models.parakeet.features import FRAME_MS, MEL_FRAMES_PER_FRAME
from surtitle.models.parakeet.layout import CACHE_FRAMES, EncoderChunk
from surtitle.models.recognition.requests import StreamCache, TranscriptionRequest
from tests.support.random_parakeet import save_random_parakeet

MEL_BIN_COUNT = 128
# Where `nvidia/parakeet-tdt-0.6b-v3` differs from the defaults of transformers.
ENCODER_CONFIG = {
    "num_mel_bins": MEL_BIN_COUNT,
    "attention_bias": False,
    "convolution_bias": False,
    "scale_input": False,
}
# The chunk lengths of each checked pass. Graphs are replayed after other passes and after the pool
# has grown, a long chunk is encoded apart from short ones, and the ring buffers wrap around.
CHECKED_FRAME_COUNTS = (
    (25, 9, 31),
    (20, 30, 14),
    (CACHE_FRAMES + 4, 25, 1, 60),
    (25, 12, 30, 7, 18, 25, 3, 22, 16, 28),
    (25, 25, 25),
)
# The frames of each checked pass that the next pass encodes again.
CHECKED_OVERLAP_FRAMES = 5
CHECKED_PROBE_COUNT = 3
# The random model's logits have a wide spread, which also amplifies the rounding errors of bf16.
LOGPROB_TOLERANCE = 1.0

TIMED_STREAM_COUNTS = (1, 16, 64, 256, 1024)
PASS_INTERVAL_MS = 800
# A pass encodes the uncommitted audio again, so it has about 25 frames.
COMMIT_DELAY_MS = 1040
WINDOW_MS = 4000
WARM_UP_PASS_COUNT = CACHE_FRAMES * FRAME_MS // PASS_INTERVAL_MS
NOISE_AMPLITUDE = 0.1

random_generator = np.random.default_rng(0)


def measure_max_errors(model):
    """Return the largest differences from the fp32 forward pass on the CPU."""
    config = model.config
    runtimes = (model.runtime, CudaParakeetRuntime(config, device="cpu"))
    caches_by_stream = {}
    start_frames = {}
    frame_errors = []
    logprob_errors = []
    for frame_counts in CHECKED_FRAME_COUNTS:
        chunk_pairs = []
        for stream, frame_count in enumerate(frame_counts):
            if stream not in caches_by_stream:
                caches_by_stream[stream] = [runtime.create_cache() for runtime in runtimes]
            start_frame = start_frames.get(stream, 0)
            start_frames[stream] = start_frame + max(0, frame_count - CHECKED_OVERLAP_FRAMES)
            mel_frame_count = (frame_count + min(start_frame, 1)) * MEL_FRAMES_PER_FRAME
            features = make_normal_array(mel_frame_count, MEL_BIN_COUNT)
            caches = caches_by_stream[stream]
            chunk_pairs.append(
                [EncoderChunk(features, start_frame, frame_count, cache) for cache in caches]
            )
        actual_chunks, expected_chunks = zip(*chunk_pairs, strict=True)
        actual = runtimes[0].run_encoder(actual_chunks)
        expected = runtimes[1].run_encoder(expected_chunks)
        frame_error = (actual.frames.cpu() - expected.frames).norm(dim=1)
        frame_errors += (frame_error / expected.frames.norm(dim=1)).tolist()
        logprob_errors += compute_step_errors(config, actual, expected)
    return {
        "max_relative_frame_error": float(np.max(frame_errors)),
        "max_logprob_error": float(np.max(logprob_errors)),
        "tolerance": LOGPROB_TOLERANCE,
    }


def make_normal_array(*shape):
    return random_generator.standard_normal(shape, np.float32)


def compute_step_errors(config, actual, expected):
    """Return the largest difference in each kind of log probability, after a step on all rows."""
    row_count = len(expected.frames)
    token_count = len(config.token_texts)
    inputs = (
        random_generator.permutation(row_count),
        random_generator.integers(token_count, size=row_count),
        np.tanh(make_normal_array(row_count, config.predictor_state_width)),
        random_generator.integers(token_count, size=(row_count, CHECKED_PROBE_COUNT)),
    )
    actual_output = actual.run_step(*inputs)
    expected_output = expected.run_step(*inputs)
    return [
        np.abs(getattr(actual_output, name) - getattr(expected_output, name)).max()
        for name in ("top_logprobs", "probe_logprobs", "duration_logprobs")
    ]


def generate_requests(stream_count):
    """Yield the requests of each successive pass over `stream_count` live streams of noise."""
    caches = [StreamCache() for _ in range(stream_count)]
    windows = np.zeros((stream_count, 0), np.float32)
    end_ms = 0
    while True:
        new_audio = make_normal_array(stream_count, PASS_INTERVAL_MS * SAMPLES_PER_MS)
        windows = np.hstack([windows, new_audio * NOISE_AMPLITUDE])
        windows = windows[:, -WINDOW_MS * SAMPLES_PER_MS :]
        committed_ms = max(0, end_ms - COMMIT_DELAY_MS)
        end_ms += PASS_INTERVAL_MS
        window_start_ms = max(0, end_ms - WINDOW_MS)
        yield [
            TranscriptionRequest(
                audio=window,
                language="en",
                window_start_ms=window_start_ms,
                new_words_from_ms=committed_ms - window_start_ms,
                voiced_until_ms=end_ms - window_start_ms,
                is_complete=False,
                cache=cache,
            )
            for window, cache in zip(windows, caches, strict=True)
        ]


def measure_passes(model, stream_count):
    """Time the passes over `stream_count` streams, and describe one more pass."""
    request_lists = generate_requests(stream_count)
    durations_ms = []
    for _ in range(WARM_UP_PASS_COUNT + REPETITION_COUNT):
        requests = next(request_lists)
        durations_ms.append(measure_duration_ms(partial(model.transcribe, requests)))
    timed_durations_ms = durations_ms[WARM_UP_PASS_COUNT:]

    runtime = model.runtime
    with (
        mock.patch.object(runtime, "run_encoder", wraps=runtime.run_encoder) as run_encoder,
        mock.patch.object(
            CudaTransducer, "run_step", autospec=True, side_effect=CudaTransducer.run_step
        ) as run_step,
    ):
        hypotheses = model.transcribe(next(request_lists))
    batches = [call.args[0] for call in run_encoder.call_args_list]
    step_row_count = sum(len(call.args[-1]) for call in run_step.call_args_list)
    return {
        "pass_ms": round(median(timed_durations_ms), 1),
        "max_pass_ms": round(max(timed_durations_ms), 1),
        "encoder_ms": measure_median_ms(lambda: list(map(runtime.run_encoder, batches))),
        "frames_per_stream": round(fmean(chunk.frame_count for chunk in chain(*batches)), 1),
        "words_per_stream": round(fmean(len(hypothesis.words) for hypothesis in hypotheses), 1),
        "decoder_steps_per_stream": round(step_row_count / stream_count, 1),
        "decoder_steps_per_batch": round(run_step.call_count / len(batches), 1),
        "live_streams": int(stream_count * PASS_INTERVAL_MS / fmean(timed_durations_ms)),
    }


def measure_parakeet(directory):
    """Return the results for a full-size model, which is saved in `directory`."""
    checkpoint_directory = directory / "checkpoint"
    save_random_parakeet(checkpoint_directory, ENCODER_CONFIG)
    loader = ModelLoader(directory / "cache", "cuda", max_models=1)
    model = loader.create_recognizer(str(checkpoint_directory), loader.device)
    results = measure_max_errors(model)
    for stream_count in TIMED_STREAM_COUNTS:
        try:
            results[f"streams={stream_count}"] = measure_passes(model, stream_count)
        except ModelError as error:
            results[f"streams={stream_count}"] = str(error)
    results["max_memory_gb"] = round(torch.cuda.max_memory_reserved() / 1e9, 1)
    return results

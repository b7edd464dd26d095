"""The cache pool and the batching of Parakeet's CUDA runtime, in fp32 on the CPU."""

from itertools import chain
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from surtitle.models.errors import ModelError
from surtitle.models.parakeet import cuda_runtime
from surtitle.models.parakeet.cuda_runtime import (
    MAX_BATCH_SIZE,
    MAX_PADDED_ROW_COUNT,
    MAX_SHORT_CHUNK_FRAMES,
    CudaParakeetRuntime,
    group_by_length,
)
from surtitle.models.parakeet.layout import CACHE_FRAMES, MAX_CHUNK_FRAMES
from surtitle.models.parakeet.model import load_parakeet
from surtitle.models.recognition.requests import TranscriptionRequest
from tests.support.random_parakeet import make_random_chunk


class SimulatedGraphCache:
    """Like `CudaGraphCache`, it runs a warm-up, keeps the first function, and reuses its output."""

    def __init__(self):
        self._graphs_by_shape = {}

    def get_or_capture(self, shape, function, example_inputs):
        if shape not in self._graphs_by_shape:
            static_inputs = example_inputs.clone()
            self._graphs_by_shape[shape] = (function, static_inputs, *function(static_inputs))
        captured_function, static_inputs, static_output = self._graphs_by_shape[shape]

        def replay_graph(inputs):
            return [static_output.copy_(*captured_function(static_inputs.copy_(inputs)))]

        return replay_graph


@pytest.fixture
def config(unbiased_parakeet):
    return unbiased_parakeet.config


@pytest.fixture
def runtime(config):
    return CudaParakeetRuntime(config, device="cpu")


def replace_caches(chunks, caches):
    return [chunk._replace(cache=cache) for chunk, cache in zip(chunks, caches, strict=False)]


def fill_cache_pool(runtime):
    caches = []
    while not runtime.cache_pool.is_full:
        caches.append(runtime.create_cache())
    return caches


def test_model_loaded_for_cuda_transcribes_batch_as_each_request_alone(unbiased_parakeet, runtime):
    class_path = "surtitle.models.parakeet.cuda_runtime.CudaParakeetRuntime"
    with mock.patch(class_path, return_value=runtime):
        model = load_parakeet("tiny", unbiased_parakeet.model_directory, "cuda")
    noise = np.random.default_rng(0).standard_normal(100_000, np.float32)
    clips = [noise[:30_000], noise, noise[50_000:]]

    def transcribe_clips(clips):
        requests = [TranscriptionRequest(audio=clip, language="en") for clip in clips]
        return [
            [(word.text, word.start_ms, word.end_ms) for word in hypothesis.words]
            for hypothesis in model.transcribe(requests)
        ]

    word_lists = transcribe_clips(clips)

    assert model.capabilities.max_batch_size == MAX_BATCH_SIZE
    assert all(word_lists)
    assert word_lists == [transcribe_clips([clip])[0] for clip in clips]


def test_replayed_graphs_give_same_results_as_direct_calls(config, runtime, monkeypatch):
    caches = [runtime.create_cache() for _ in range(3)]
    monkeypatch.setattr(cuda_runtime, "_create_graph_cache", lambda _: SimulatedGraphCache())
    graph_runtime = CudaParakeetRuntime(config, device="cpu")
    graph_caches = [graph_runtime.create_cache() for _ in caches]
    encoded_pairs = []
    for frame_ranges in (
        [(0, 20), (0, 31)],
        [(18, 9), (30, 25)],
        [(25, CACHE_FRAMES - 1), (50, 3), (0, 70)],
    ):
        chunks = [make_random_chunk(config, *frame_range, None) for frame_range in frame_ranges]
        actual = graph_runtime.run_encoder(replace_caches(chunks, graph_caches))
        encoded_pairs.append((actual, runtime.run_encoder(replace_caches(chunks, caches))))

    for index, (actual, expected) in enumerate(encoded_pairs):
        rows = np.arange(5 + index)
        states = np.ones((len(rows), config.predictor_state_width), np.float32)
        step_inputs = (rows, rows, states, rows[:, None] + np.arange(2 + index))
        assert torch.equal(actual.frames, expected.frames)
        np.testing.assert_equal(actual.run_step(*step_inputs), expected.run_step(*step_inputs))


def test_collected_cache_frees_its_slot(runtime):
    caches = [runtime.create_cache(), *fill_cache_pool(runtime)]
    slot_count = runtime.cache_pool.slot_count

    del caches[0]
    caches.append(runtime.create_cache())

    assert runtime.cache_pool.slot_count == slot_count
    assert len({cache.storage.first_row for cache in caches}) == len(caches)


def test_pool_growth_keeps_cached_frames(config, runtime):
    caches = [runtime.create_cache(), runtime.create_cache()]
    runtime.run_encoder([make_random_chunk(config, 0, 20, cache) for cache in caches])
    expected = runtime.run_encoder([make_random_chunk(config, 20, 5, caches[0])])
    slot_count = runtime.cache_pool.slot_count

    caches += [*fill_cache_pool(runtime), runtime.create_cache()]
    actual = runtime.run_encoder([make_random_chunk(config, 20, 5, caches[1])])

    assert runtime.cache_pool.slot_count > slot_count
    assert torch.equal(actual.frames, expected.frames)


def test_failed_growth_raises_model_error_and_keeps_pool_usable(config, runtime):
    caches = [runtime.create_cache(), *fill_cache_pool(runtime)]
    chunk = make_random_chunk(config, 0, 5, caches[0])
    expected = runtime.run_encoder([chunk])

    with (
        mock.patch.object(torch.Tensor, "new_empty", side_effect=torch.OutOfMemoryError),
        pytest.raises(ModelError, match=f"no memory for more than {len(caches)} Parakeet streams"),
    ):
        runtime.create_cache()
    actual = runtime.run_encoder([chunk._replace(cache=runtime.create_cache())])

    assert torch.equal(actual.frames, expected.frames)


def test_nan_stream_affects_neither_its_batch_nor_next_owner_of_its_slot(config, runtime):
    nan_chunk = make_random_chunk(config, 0, CACHE_FRAMES, runtime.create_cache())
    nan_chunk.features.fill(np.nan)
    first_row = nan_chunk.cache.storage.first_row
    chunk = make_random_chunk(config, 0, CACHE_FRAMES - 1, runtime.create_cache())

    batch_frames = runtime.run_encoder([nan_chunk, chunk]).frames
    del nan_chunk
    next_cache = runtime.create_cache()
    next_frames = runtime.run_encoder([chunk._replace(cache=next_cache)]).frames

    assert next_cache.storage.first_row == first_row
    assert batch_frames[CACHE_FRAMES:].isfinite().all()
    assert next_frames.isfinite().all()


def test_long_chunk_is_encoded_apart_from_short_ones():
    frame_counts = [25, MAX_CHUNK_FRAMES, *[25] * (MAX_BATCH_SIZE - 2)]

    assert sorted(map(len, group_by_length(frame_counts))) == [1, MAX_BATCH_SIZE - 1]


@given(st.lists(st.integers(1, MAX_CHUNK_FRAMES), min_size=1, max_size=4), st.integers(1, 64))
def test_groups_partition_batch_with_bounded_padding(distinct_counts, repetition_count):
    frame_counts = distinct_counts * repetition_count

    groups = group_by_length(frame_counts)

    assert sorted(chain(*groups)) == list(range(len(frame_counts)))
    for indices in groups:
        lengths = [frame_counts[index] for index in indices]
        assert len(lengths) * max(lengths) <= MAX_PADDED_ROW_COUNT
        assert max(lengths) <= max(MAX_SHORT_CHUNK_FRAMES, 2 * min(lengths))

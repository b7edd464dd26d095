"""Parakeet's forward pass on both runtimes, compared with transformers."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
import torch

from surtitle.models.parakeet.cuda_runtime import CudaParakeetRuntime
from surtitle.models.parakeet.decoding import DecodingInput, create_initial_state, decode_greedy
from surtitle.models.parakeet.layout import CACHE_FRAMES, LEFT_CONTEXT_FRAMES, MAX_CHUNK_FRAMES
from surtitle.models.parakeet.onnx_runtime import OnnxParakeetRuntime
from surtitle.models.runtime.base import TOP_K
from tests.support.random_parakeet import make_random_chunk

# The largest error of an encoder output, whose standard deviation is about 1, or of a logprob.
TOLERANCES = {"fp32": 1e-3, "int8": 0.4}
FRAME_COUNT = 40
# The start frame and the length of each pass over one stream.
PASS_SEQUENCES = {
    "overlapping": [(0, 3), (2, 20), (2, 30), (25, 10), (35, 1)],
    "wrap_around": [(start_frame, 45) for start_frame in range(0, 2 * CACHE_FRAMES + 40, 40)],
    "longer_than_cache": [(0, 20), (15, CACHE_FRAMES + 9), (CACHE_FRAMES + 20, 10)],
    "overwritten_context": [(0, 60), (50, CACHE_FRAMES - 20), (55, CACHE_FRAMES), (56, 200)],
    "longest": [(0, LEFT_CONTEXT_FRAMES), (LEFT_CONTEXT_FRAMES, MAX_CHUNK_FRAMES)],
}


class ReferenceStream:
    """Streams the modules of transformers, by prepending their inputs from earlier passes."""

    def __init__(self, hf_encoder):
        self._encoder = hf_encoder
        self._inputs_by_module = defaultdict(dict)

    @torch.no_grad()
    def encode_chunk(self, chunk):
        encoder = self._encoder
        subsampled = encoder.subsampling(torch.from_numpy(chunk.features)[None])
        states = subsampled[:, -chunk.frame_count :] * encoder.input_scale
        for layer in encoder.layers:
            states = states + 0.5 * layer.feed_forward1(layer.norm_feed_forward1(states))
            inputs = self._prepend_context(layer.self_attn, layer.norm_self_att(states), chunk)
            output, _ = layer.self_attn(inputs, encoder.encode_positions(inputs))
            states = states + output[:, -chunk.frame_count :]
            inputs = self._prepend_context(layer.conv, layer.norm_conv(states), chunk)
            states = states + layer.conv(inputs)[:, -chunk.frame_count :]
            states = states + 0.5 * layer.feed_forward2(layer.norm_feed_forward2(states))
            states = layer.norm_out(states)
        return states[0].numpy()

    def _prepend_context(self, module, new_inputs, chunk):
        inputs_by_frame = self._inputs_by_module[module]
        past_frames = range(chunk.start_frame - LEFT_CONTEXT_FRAMES, chunk.start_frame)
        context = [inputs_by_frame[frame] for frame in past_frames if frame in inputs_by_frame]
        for frame, row in enumerate(new_inputs[0], chunk.start_frame):
            inputs_by_frame[frame] = row
            inputs_by_frame.pop(frame - CACHE_FRAMES, None)
        return torch.stack([*context, *new_inputs[0]])[None]


@pytest.fixture(scope="module", params=TOLERANCES)
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def runtime(parakeet, precision):
    if precision == "int8":
        return OnnxParakeetRuntime(parakeet.model_directory, parakeet.config)
    return CudaParakeetRuntime(parakeet.config, device="cpu")


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("fixture_name", ["parakeet", "unbiased_parakeet"])
def test_fp32_encoder_matches_transformers(fixture_name, request):
    hf_model, config, _ = request.getfixturevalue(fixture_name)
    runtime = CudaParakeetRuntime(config, device="cpu")
    chunk = make_random_chunk(config, 0, FRAME_COUNT, runtime.create_cache())

    encoded = runtime.run_encoder([chunk])

    with torch.no_grad():
        expected = hf_model.encoder(torch.from_numpy(chunk.features)[None]).last_hidden_state[0]
    assert_close(encoded.frames, expected, TOLERANCES["fp32"])


@pytest.mark.parametrize("frame_ranges", PASS_SEQUENCES.values(), ids=PASS_SEQUENCES)
def test_cached_passes_match_transformers(parakeet, runtime, precision, frame_ranges):
    reference = ReferenceStream(parakeet.hf_model.encoder)
    cache = runtime.create_cache()
    for start_frame, frame_count in frame_ranges:
        chunk = make_random_chunk(parakeet.config, start_frame, frame_count, cache)

        encoded = runtime.run_encoder([chunk])

        assert_close(encoded.frames, reference.encode_chunk(chunk), TOLERANCES[precision])


def test_ragged_batch_equals_each_stream_alone(parakeet, runtime, precision):
    # Streams start in each pass, after others in the batch.
    passes = [
        [(0, 7), (0, 30)],
        [(5, 12), (28, CACHE_FRAMES + 5), (0, 1)],
        [(17, 2), (CACHE_FRAMES + 30, 9), (1, 70), (0, 21)],
    ]
    batch_caches = [runtime.create_cache() for _ in passes[-1]]
    single_caches = [runtime.create_cache() for _ in passes[-1]]
    for frame_ranges in passes:
        chunks = [
            make_random_chunk(parakeet.config, *frame_range, cache)
            for frame_range, cache in zip(frame_ranges, batch_caches, strict=False)
        ]

        encoded = runtime.run_encoder(chunks)

        for stream, (start_row, end_row) in enumerate(pairwise(encoded.row_offsets)):
            expected = runtime.run_encoder([chunks[stream]._replace(cache=single_caches[stream])])
            assert_close(encoded.frames[start_row:end_row], expected.frames, TOLERANCES[precision])


def test_transducer_steps_match_transformers(parakeet, runtime, precision):
    hf_model, config, _ = parakeet
    encoded = runtime.run_encoder([make_random_chunk(config, 0, 5, runtime.create_cache())])
    rows = np.array([4, 0, 4])
    token_ids = np.array([[config.blank_token_id] * 3, [3, 9, 20], [7, 7, 1]]).T
    vocabulary_size = len(config.token_texts)
    probe_token_ids = np.tile(np.arange(vocabulary_size), (len(rows), 1))
    with torch.no_grad():
        frames = hf_model.encoder_projector(torch.tensor(np.asarray(encoded.frames)[rows]))
        predictions = hf_model.decoder(torch.from_numpy(token_ids))
        logits = hf_model.joint.head((frames[:, None] + predictions).relu())

    states = np.zeros((len(rows), config.predictor_state_width), np.float32)
    for step in range(token_ids.shape[1]):
        output = encoded.run_step(rows, token_ids[:, step], states, probe_token_ids)
        states = output.next_states

        logprobs = logits[:, step, :vocabulary_size].log_softmax(-1)
        duration_logprobs = logits[:, step, vocabulary_size:].log_softmax(-1)
        assert_close(output.probe_logprobs, logprobs, TOLERANCES[precision])
        assert_close(output.duration_logprobs, duration_logprobs, TOLERANCES[precision])
        assert_close(output.top_logprobs, logprobs.topk(TOP_K).values, TOLERANCES[precision])
        top_logprobs = np.take_along_axis(output.probe_logprobs, output.top_token_ids, axis=1)
        assert np.array_equal(top_logprobs, output.top_logprobs)


def test_batched_greedy_decoding_matches_transformers(parakeet):
    hf_model, config, _ = parakeet
    runtime = CudaParakeetRuntime(config, device="cpu")
    chunks = [make_random_chunk(config, 0, count, runtime.create_cache()) for count in (60, 9, 150)]
    encoded = runtime.run_encoder(chunks)
    is_allowed_token = np.ones(len(config.token_texts), bool)
    inputs = [
        DecodingInput(create_initial_state(config), chunk.frame_count, row, is_allowed_token)
        for chunk, row in zip(chunks, encoded.row_offsets[:-1], strict=True)
    ]

    token_lists = decode_greedy(config, encoded, inputs)

    blank_count = 0
    for chunk, tokens in zip(chunks, token_lists, strict=True):
        features = torch.from_numpy(chunk.features)[None]
        output = hf_model.generate(features, max_new_tokens=chunk.frame_count)
        token_ids = output.sequences[0, 1:].tolist()
        frames = output.durations[0].cumsum(0).tolist()
        expected_tokens = [
            (token_id, frame, next_frame)
            for token_id, (frame, next_frame) in zip(token_ids, pairwise(frames), strict=True)
            if token_id != config.blank_token_id
        ]
        actual_tokens = [(token.token_id, token.frame, token.next_state.frame) for token in tokens]
        assert actual_tokens == expected_tokens
        blank_count += token_ids.count(config.blank_token_id)
    assert blank_count > 0
    assert any(token_lists)


def test_two_threads_give_same_frames_as_one(parakeet):
    chunk = make_random_chunk(parakeet.config, 0, FRAME_COUNT, cache=None)
    frames_by_thread_count = {}
    for thread_count in (1, 2):
        runtime = OnnxParakeetRuntime(parakeet.model_directory, parakeet.config, thread_count)
        encoded = runtime.run_encoder([chunk._replace(cache=runtime.create_cache())])
        frames_by_thread_count[thread_count] = encoded.frames
    assert_close(frames_by_thread_count[2], frames_by_thread_count[1], TOLERANCES["fp32"])

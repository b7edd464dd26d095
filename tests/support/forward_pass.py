"""Compares the output of a `Runtime` with the logits of the transformers implementation."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from surtitle.models.runtime.base import DecoderRequest, KVCacheState
from surtitle.models.runtime.cuda import CudaRuntime

# The tolerance of a log probability with int8 weights.
INT8_TOLERANCE = 0.6
# The tolerance of a probability or an attention weight with int8 weights.
INT8_PROBABILITY_TOLERANCE = 0.15
FIRST_REQUEST_LENGTH = 3
# The length of each row's request in successive decoder steps. Rows pause, finish and backtrack.
REQUEST_LENGTHS_BY_STEP = [
    {0: 2, 1: 5, 2: 1, 3: 3},
    {0: 3, 2: 4, 3: 7},
    {1: 8, 3: 5},
    {2: 6},
]
MAX_SCORED_COUNT = 2


def copy_with_cuda_runtime(model, probe_token_ids):
    """Return a copy of `model` that uses the batched CUDA runtime, in fp32 on the CPU."""
    model_copy = copy.copy(model)
    model_copy.runtime = CudaRuntime(model.config, probe_token_ids, device="cpu")
    return model_copy


def assert_matches_logits(runtime, encoder_input, token_ids, expected_logits, tolerance):
    """Check the top token and its log probability at each position of `token_ids`.

    The tokens are decoded in two requests, so that the second one uses the KV cache.
    `expected_logits` has the shape `[len(token_ids), vocabulary_size]`.
    """
    batch = runtime.run_encoder([replace(encoder_input, cache_state=KVCacheState())])
    first_request = DecoderRequest(token_ids[:FIRST_REQUEST_LENGTH], FIRST_REQUEST_LENGTH)
    second_request = DecoderRequest(token_ids, len(token_ids) - FIRST_REQUEST_LENGTH)
    outputs = batch.run_decoder({0: first_request})[0]
    outputs += batch.run_decoder({0: second_request})[0]

    masked_logits = expected_logits.clone()
    masked_logits[:, runtime.config.suppressed_token_ids] = -torch.inf
    for output, expected_logprobs in zip(outputs, masked_logits.log_softmax(-1), strict=True):
        max_logprob = float(expected_logprobs.max())
        assert output.top_logprobs[0] == pytest.approx(max_logprob, abs=tolerance)
        assert float(expected_logprobs[output.top_token_ids[0]]) >= max_logprob - tolerance


def assert_batch_matches_individual_rows(runtime, reference_runtime, encoder_inputs, token_ids):
    """Check a batch of four rows on `runtime` against each row alone on `reference_runtime`."""
    steps = []
    for lengths_by_row in REQUEST_LENGTHS_BY_STEP:
        requests = {
            row: DecoderRequest(token_ids[:length], min(length, MAX_SCORED_COUNT))
            for row, length in lengths_by_row.items()
        }
        steps.append(requests)
    batch = runtime.run_encoder(encoder_inputs)
    outputs_by_step = [batch.run_decoder(requests) for requests in steps]

    for row, encoder_input in enumerate(encoder_inputs):
        uncached_input = replace(encoder_input, cache_state=KVCacheState())
        reference_batch = reference_runtime.run_encoder([uncached_input])
        for requests, outputs_by_row in zip(steps, outputs_by_step, strict=True):
            if row in requests:
                expected_outputs = reference_batch.run_decoder({0: requests[row]})[0]
                _assert_outputs_match(outputs_by_row[row], expected_outputs)


def _assert_outputs_match(outputs, expected_outputs):
    for output, expected in zip(outputs, expected_outputs, strict=True):
        assert output.top_logprobs[0] == pytest.approx(expected.top_logprobs[0], abs=INT8_TOLERANCE)
        np.testing.assert_allclose(
            output.cross_attention, expected.cross_attention, atol=INT8_PROBABILITY_TOLERANCE
        )
    # The last position has no next token.
    for output, expected in zip(outputs[:-1], expected_outputs[:-1], strict=True):
        expected_probability = np.exp(expected.next_token_logprob)
        assert np.exp(output.next_token_logprob) == pytest.approx(
            expected_probability, abs=INT8_PROBABILITY_TOLERANCE
        )

"""Speculative decoding with a deterministic fake decoder."""

from hypothesis import given
from hypothesis import strategies as st

from surtitle.models.runtime.base import DecoderOutput
from surtitle.models.speculative_decoding import generate_tokens

END_TOKEN_ID = 0
START_TOKEN_ID = 7
# The fake decoder's prediction after a prefix that deviates from the expected output.
INVALID_TOKEN_ID = 9
TOKEN_SEQUENCES = st.lists(st.integers(1, 4), max_size=20)


def predict_next_token(token_ids, expected_token_ids):
    """Return the output, after `token_ids`, of a decoder that generates `expected_token_ids`."""
    generated_token_ids = token_ids[1:]
    position = len(generated_token_ids)
    if generated_token_ids != expected_token_ids[:position]:
        next_token_id = INVALID_TOKEN_ID
    elif position == len(expected_token_ids):
        next_token_id = END_TOKEN_ID
    else:
        next_token_id = expected_token_ids[position]
    return DecoderOutput([next_token_id], [0.0], probe_logprobs=None, cross_attention=None)


def select_top_token(_steps, output):
    token_id = output.top_token_ids[0]
    return None if token_id == END_TOKEN_ID else token_id


def run_generator(generator, expected_token_ids):
    """Answer the requests of `generator` with the fake decoder, and return its result."""
    request = next(generator)
    while True:
        token_count = len(request.token_ids)
        first_scored_length = token_count - request.scored_count + 1
        outputs = [
            predict_next_token(request.token_ids[:length], expected_token_ids)
            for length in range(first_scored_length, token_count + 1)
        ]
        try:
            request = generator.send(outputs)
        except StopIteration as stop:
            return stop.value


@given(expected_token_ids=TOKEN_SEQUENCES, draft=TOKEN_SEQUENCES)
def test_generate_tokens_result_is_independent_of_draft(expected_token_ids, draft):
    generator = generate_tokens([START_TOKEN_ID], draft, select_top_token, max_positions=100)

    result = run_generator(generator, expected_token_ids)

    assert [step.token_id for step in result.steps] == expected_token_ids

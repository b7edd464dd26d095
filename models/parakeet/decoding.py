"""Greedy decoding of a token-and-duration transducer (TDT), for a batch of streams in lockstep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surtitle.models.arrays import FloatArray, IntArray
from surtitle.models.parakeet.config import ParakeetConfig
from surtitle.models.parakeet.runtime import EncodedFrames

# After this many tokens at one frame, the decoder advances whatever duration it predicts.
MAX_TOKENS_PER_FRAME = 10


class DecoderState(NamedTuple):
    """A point from which decoding can resume."""

    frame: int
    last_token_id: int
    predictor_state: FloatArray
    """The predictor's state before `last_token_id`."""


class DecodedToken(NamedTuple):
    """A token other than the blank."""

    token_id: int
    frame: int
    logprob: float
    next_state: DecoderState


class DecodingInput(NamedTuple):
    """A range of one stream's frames to decode, from `state.frame` to `end_frame`."""

    state: DecoderState
    end_frame: int
    row_offset: int
    """Added to a frame to get its packed row in `EncodedFrames`."""
    is_allowed_token: NDArray[np.bool]


class _EmittedTokens(NamedTuple):
    """The tokens of one step, with one row for each stream that emitted one."""

    streams: IntArray
    token_ids: IntArray
    frames: IntArray
    next_frames: IntArray
    logprobs: FloatArray
    next_states: FloatArray


def create_initial_state(config: ParakeetConfig) -> DecoderState:
    """Return the state before any token."""
    predictor_state = np.zeros(config.predictor_state_width, np.float32)
    return DecoderState(0, config.blank_token_id, predictor_state)


def decode_greedy(
    config: ParakeetConfig, encoded: EncodedFrames, inputs: Sequence[DecodingInput]
) -> list[list[DecodedToken]]:
    """Return the tokens of each input. Several inputs may be of the same stream."""
    if not inputs:
        return []
    durations = np.array(config.durations)
    row_offsets = np.array([decoding_input.row_offset for decoding_input in inputs])
    end_frames = np.array([decoding_input.end_frame for decoding_input in inputs])
    frames = np.array([decoding_input.state.frame for decoding_input in inputs])
    token_ids = np.array([decoding_input.state.last_token_id for decoding_input in inputs])
    states = np.stack([decoding_input.state.predictor_state for decoding_input in inputs])
    is_allowed_token = np.stack([decoding_input.is_allowed_token for decoding_input in inputs])
    frame_token_counts = np.zeros(len(inputs), np.int64)
    steps = []

    while len(streams := np.flatnonzero(frames < end_frames)) > 0:
        rows = row_offsets[streams] + frames[streams]
        output = encoded.run_step(
            rows, token_ids[streams], states[streams], token_ids[streams, None]
        )
        is_candidate = is_allowed_token[streams[:, None], output.top_token_ids]
        best_candidates = (np.arange(len(streams)), is_candidate.argmax(axis=1))
        best_ids = output.top_token_ids[best_candidates]
        is_token = is_candidate[best_candidates] & (best_ids != config.blank_token_id)

        advances = durations[output.duration_logprobs.argmax(axis=1)]
        frame_token_counts[streams] += 1
        must_advance = ~is_token | (frame_token_counts[streams] >= MAX_TOKENS_PER_FRAME)
        advances[must_advance & (advances == 0)] = 1
        frame_token_counts[streams[advances > 0]] = 0

        emitting_streams = streams[is_token]
        step = _EmittedTokens(
            streams=emitting_streams,
            token_ids=best_ids[is_token],
            frames=frames[emitting_streams],
            next_frames=frames[emitting_streams] + advances[is_token],
            logprobs=output.top_logprobs[best_candidates][is_token],
            next_states=output.next_states[is_token],
        )
        steps.append(step)
        frames[streams] += advances
        token_ids[emitting_streams] = step.token_ids
        states[emitting_streams] = step.next_states
    return _group_by_stream(steps, len(inputs))


def _group_by_stream(
    steps: Sequence[_EmittedTokens], stream_count: int
) -> list[list[DecodedToken]]:
    tokens: list[list[DecodedToken]] = [[] for _ in range(stream_count)]
    for step in steps:
        for stream, token_id, frame, next_frame, logprob, next_state in zip(
            step.streams.tolist(),
            step.token_ids.tolist(),
            step.frames.tolist(),
            step.next_frames.tolist(),
            step.logprobs.tolist(),
            step.next_states,
            strict=True,
        ):
            state = DecoderState(next_frame, token_id, next_state)
            tokens[stream].append(DecodedToken(token_id, frame, logprob, state))
    return tokens

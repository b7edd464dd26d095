"""Splitting a recording into chunks for parallel transcription."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from surtitle.audio.chunking import split_at_pauses
from surtitle.audio.pcm import BYTES_PER_MS, SAMPLES_PER_MS, encode_s16le

EXPECTED_MAX_CHUNK_MS = 24_000


@settings(max_examples=15)
@given(duration_ms=st.integers(0, 90_000), block_size=st.integers(1000, 2_000_000))
def test_split_at_pauses_partitions_audio_into_bounded_chunks(duration_ms, block_size):
    noise = np.random.default_rng(0).normal(0, 0.1, duration_ms * SAMPLES_PER_MS)
    pcm = encode_s16le(noise)
    blocks = (pcm[offset : offset + block_size] for offset in range(0, len(pcm), block_size))

    chunks = list(split_at_pauses(blocks))

    assert b"".join(chunks) == pcm
    assert max(map(len, chunks)) <= EXPECTED_MAX_CHUNK_MS * BYTES_PER_MS

"""Splits a recording at pauses into chunks that can be transcribed in parallel."""

from collections.abc import Iterable, Iterator

import numpy as np

from surtitle.audio.pcm import BYTES_PER_MS, SAMPLES_PER_MS, decode_s16le

MIN_CHUNK_MS = 12_000
# A chunk must fit in one Whisper window.
MAX_CHUNK_MS = 24_000
# No split leaves less audio than this for the last chunk.
MIN_REMAINDER_MS = 5000

_FRAME_MS = 20
_SAMPLES_PER_FRAME = _FRAME_MS * SAMPLES_PER_MS
# The length of the Hann window that smooths the frame energies: a typical pause.
_SMOOTHING_FRAME_COUNT = 20
_ENERGY_EPSILON = 1e-9


def split_at_pauses(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup 16 kHz mono s16le `blocks` into chunks of at most `MAX_CHUNK_MS`.

    Each chunk but the last ends at the quietest point after `MIN_CHUNK_MS`.
    """
    buffer = bytearray()
    for block in blocks:
        buffer += block
        while len(buffer) > (MAX_CHUNK_MS + MIN_REMAINDER_MS) * BYTES_PER_MS:
            yield _pop_chunk(buffer, MAX_CHUNK_MS)
    if len(buffer) > MAX_CHUNK_MS * BYTES_PER_MS:
        buffered_ms = len(buffer) // BYTES_PER_MS
        yield _pop_chunk(buffer, buffered_ms - MIN_REMAINDER_MS)
    yield bytes(buffer)


def _pop_chunk(buffer: bytearray, max_duration_ms: int) -> bytes:
    """Remove and return the audio before the quietest point that gives a valid chunk length."""
    min_byte_count = MIN_CHUNK_MS * BYTES_PER_MS
    max_byte_count = max_duration_ms * BYTES_PER_MS
    search_pcm = bytes(buffer[min_byte_count:max_byte_count])
    duration_ms = MIN_CHUNK_MS + _find_quietest_offset_ms(search_pcm)
    chunk = bytes(buffer[: duration_ms * BYTES_PER_MS])
    del buffer[: len(chunk)]
    return chunk


def _find_quietest_offset_ms(pcm: bytes) -> int:
    """Return the offset in `pcm` at which the smoothed log energy is lowest."""
    samples = decode_s16le(pcm)
    frame_count = len(samples) // _SAMPLES_PER_FRAME
    frames = samples[: frame_count * _SAMPLES_PER_FRAME].reshape(-1, _SAMPLES_PER_FRAME)
    log_energies = np.log(frames.var(axis=1) + _ENERGY_EPSILON)
    smoothed_energies = np.convolve(log_energies, np.hanning(_SMOOTHING_FRAME_COUNT), "valid")
    center_frame_index = int(smoothed_energies.argmin()) + _SMOOTHING_FRAME_COUNT // 2
    return center_frame_index * _FRAME_MS

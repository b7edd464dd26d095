"""Decodes audio files and streamed containers to 16 kHz mono s16le, using FFmpeg."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av

from surtitle.audio.pcm import BYTES_PER_MS, SAMPLE_RATE
from surtitle.errors import MediaError, SurtitleError

# Without this, a playlist makes FFmpeg open the files and URLs that it references.
_NO_EXTERNAL_SOURCE_OPTIONS = {"protocol_whitelist": "none"}
# Minimal format probing, so that decoding starts with the first bytes of a stream.
_LOW_LATENCY_OPTIONS = {"probesize": "32", "analyzeduration": "1"}
_STREAMING_FORMATS = "matroska,webm,ogg,wav,flac,mp3,aac,mp4"


class _FrameFormat(NamedTuple):
    """The input properties that an `av.AudioResampler` is bound to."""

    sample_format: str
    channel_layout: str
    sample_rate: int


class MonoResampler:
    """Converts audio frames to 16 kHz mono s16le. The input format may change between frames."""

    def __init__(self) -> None:
        self._input_format: _FrameFormat | None = None
        self._resampler = av.AudioResampler()

    def resample(self, frame: av.AudioFrame) -> bytes:
        """Return the PCM for `frame`. The last few samples stay buffered until the next call."""
        frame_format = _FrameFormat(frame.format.name, frame.layout.name, frame.rate)
        if frame_format != self._input_format:
            self._input_format = frame_format
            self._resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        return _concatenate_frames(self._resampler.resample(frame))

    def flush(self) -> bytes:
        """Return the samples that are still buffered."""
        return _concatenate_frames(self._resampler.resample(None))


def _concatenate_frames(frames: list[av.AudioFrame]) -> bytes:
    return b"".join(frame.to_ndarray().tobytes() for frame in frames)


class MediaDecoder:
    """Iterates over the first audio track of a container as blocks of 16 kHz mono s16le.

    `format_name` selects a headerless format such as `mulaw`. `options` are passed to FFmpeg.
    """

    def __init__(self, file: BinaryIO, format_name: str | None = None, **options: str) -> None:
        try:
            self._container = av.open(file, "r", format_name, _NO_EXTERNAL_SOURCE_OPTIONS | options)
        except av.FFmpegError, OSError:
            raise MediaError("the input is not audio or video in a known format") from None
        if not self._container.streams.audio:
            raise MediaError("the input has no audio track")
        self.duration_ms: int | None = None
        """The duration that the container declares, if any."""
        if self._container.duration is not None:
            self.duration_ms = self._container.duration * 1000 // av.time_base

    def __iter__(self) -> Iterator[bytes]:
        resampler = MonoResampler()
        byte_count = 0
        with self._container as container:
            try:
                for frame in container.decode(audio=0):
                    pcm = resampler.resample(frame)
                    byte_count += len(pcm)
                    yield pcm
            except av.FFmpegError as error:
                position_s = byte_count / BYTES_PER_MS / 1000
                message = f"the input is damaged after {position_s:.1f} s: {error.strerror}"
                raise MediaError(message) from None
        buffered_pcm = resampler.flush()
        if not buffered_pcm and byte_count == 0:
            raise MediaError("the input contains no audio")
        yield buffered_pcm


class StreamingMediaDecoder:
    """Decodes a container while it is being received.

    FFmpeg reads the container from a pipe. Both ends of the pipe block, so each has its own thread.
    """

    def __init__(self, format_name: str | None = None, **options: str) -> None:
        read_descriptor, write_descriptor = os.pipe()
        self._pipe_reader = os.fdopen(read_descriptor, "rb", buffering=0)
        self._pipe_writer = os.fdopen(write_descriptor, "wb")
        self._format_name = format_name
        self._options = _LOW_LATENCY_OPTIONS | options
        self._options["format_whitelist"] = format_name or _STREAMING_FORMATS
        self._write_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="container")

    async def write(self, data: bytes) -> None:
        """Append `data` to the container. Waits while the pipe is full."""
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._write_executor, self._write_to_pipe, data)

    def close(self) -> None:
        """Signal the end of the container after all pending writes. Idempotent."""
        # After the first call, the executor is shut down and `submit` raises RuntimeError.
        with suppress(RuntimeError):
            self._write_executor.submit(self._close_pipe_writer)
        self._write_executor.shutdown(wait=False)

    async def read(self) -> AsyncGenerator[bytes]:
        """Yield blocks of 16 kHz mono s16le until the container ends."""
        loop = asyncio.get_running_loop()
        read_executor = ThreadPoolExecutor(max_workers=1)
        blocks = self._decode_pipe()
        try:
            while True:
                pcm = await loop.run_in_executor(read_executor, next, blocks, None)
                if pcm is None:
                    return
                yield pcm
        finally:
            self.close()
            read_executor.submit(self._pipe_reader.close)
            read_executor.shutdown(wait=False)

    def _decode_pipe(self) -> Iterator[bytes]:
        # A generator, so that the blocking `MediaDecoder.__init__` also runs on the read thread.
        yield from MediaDecoder(self._pipe_reader, self._format_name, **self._options)

    def _write_to_pipe(self, data: bytes) -> None:
        # A broken pipe means that decoding failed, and `read` raises that error.
        with suppress(BrokenPipeError):
            self._pipe_writer.write(data)
            self._pipe_writer.flush()

    def _close_pipe_writer(self) -> None:
        with suppress(BrokenPipeError):
            self._pipe_writer.close()


@contextmanager
def open_recording(path: Path) -> Iterator[MediaDecoder]:
    """Open an audio or video file. Decoding errors within the context are reported with `path`."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise SurtitleError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            if not file.peek(1):
                raise MediaError("it is empty")
            yield MediaDecoder(file)
    except MediaError as error:
        raise SurtitleError(f"cannot read {path}: {error}") from None

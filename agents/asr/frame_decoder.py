"""Validates `Audio` frames, and decodes their PCM or Opus payloads to mono samples."""

from functools import cached_property

import av
import numpy as np

from surtitle.audio.pcm import FloatArray, decode_to_mono, get_bytes_per_sample
from surtitle.errors import InvalidEventError
from surtitle.schemas.events import Audio
from surtitle.schemas.topics import DAY_MS

OPUS_SAMPLE_RATE = 48_000
OPUS_LENGTH_PREFIX_BYTES = 2
MAX_FRAME_DURATION_S = 30
# The track's clock is monotonic, so one frame far in the future would mute the track permanently.
MAX_CLOCK_SKEW_MS = DAY_MS

EMPTY_AUDIO: FloatArray = np.zeros(0, np.float32)


def get_sample_rate(frame: Audio) -> int:
    """Return the rate of the decoded samples, which is also the unit of `frame.offset`."""
    return OPUS_SAMPLE_RATE if frame.codec == "opus" else frame.rate


def validate_frame(frame: Audio, now_ms: int) -> None:
    """Raise `InvalidEventError` for every defect that can be detected without decoding."""
    offset_ms = frame.offset * 1000 // get_sample_rate(frame)
    start_ms = frame.epoch_ms + offset_ms
    if start_ms > now_ms + MAX_CLOCK_SKEW_MS:
        raise InvalidEventError(
            f"epoch_ms={frame.epoch_ms} (milliseconds) and offset={frame.offset} (samples) "
            "put the frame over a day ahead of the current time"
        )
    if frame.codec == "opus":
        _split_opus_packets(frame.data)
        return
    bytes_per_sample = get_bytes_per_sample(frame.codec, frame.channels)
    if len(frame.data) % bytes_per_sample != 0:
        raise InvalidEventError(
            f"data has {len(frame.data)} bytes, which are not whole samples of "
            f"{bytes_per_sample} bytes (codec={frame.codec}, channels={frame.channels})"
        )
    _validate_duration(len(frame.data) // bytes_per_sample, frame.rate)


class FrameDecoder:
    """Decodes the frames of one epoch. Opus decoding is stateful, so their order matters."""

    @cached_property
    def _opus_context(self) -> av.AudioCodecContext:
        context = av.CodecContext.create("opus", "r")
        context.sample_rate = OPUS_SAMPLE_RATE
        context.layout = "mono"
        return context

    def decode_frame(self, frame: Audio, *, is_duplicate: bool) -> FloatArray:
        """Return the samples of `frame`, at its own sample rate.

        `is_duplicate` means that the frame starts within audio that is already decoded. Such an
        Opus frame is skipped, since it would corrupt the decoder's state.
        """
        if frame.codec != "opus":
            return decode_to_mono(frame.data, frame.codec, frame.channels)
        if is_duplicate:
            return EMPTY_AUDIO
        return self._decode_opus(frame.data)

    def _decode_opus(self, data: bytes) -> FloatArray:
        blocks = [EMPTY_AUDIO]
        sample_count = 0
        for packet_index, packet in enumerate(_split_opus_packets(data)):
            try:
                decoded_frames = self._opus_context.decode(av.Packet(packet))
            except av.FFmpegError:
                raise InvalidEventError(
                    f"packet {packet_index} of data is not valid Opus"
                ) from None
            for decoded_frame in decoded_frames:
                blocks.append(decoded_frame.to_ndarray()[0])
                sample_count += decoded_frame.samples
            _validate_duration(sample_count, OPUS_SAMPLE_RATE)
        return np.concatenate(blocks)


def _validate_duration(sample_count: int, sample_rate: int) -> None:
    if sample_count > MAX_FRAME_DURATION_S * sample_rate:
        raise InvalidEventError(
            f"a frame may hold at most {MAX_FRAME_DURATION_S} s, "
            f"but data has {sample_count} samples at {sample_rate} Hz"
        )


def _split_opus_packets(data: bytes) -> list[bytes]:
    """Split `data` into its length-prefixed packets."""
    packets: list[bytes] = []
    prefix_start = 0
    while prefix_start < len(data):
        packet_start = prefix_start + OPUS_LENGTH_PREFIX_BYTES
        packet_length = int.from_bytes(data[prefix_start:packet_start])
        packet_end = packet_start + packet_length
        if packet_length == 0 or packet_end > len(data):
            raise InvalidEventError(
                f"data has {len(data)} bytes and the invalid packet length {packet_length} at "
                f"byte {prefix_start}; each Opus packet must follow its length, "
                "as two big-endian bytes"
            )
        packets.append(data[packet_start:packet_end])
        prefix_start = packet_end
    return packets

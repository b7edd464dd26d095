"""Decodes Opus and G.711 RTP payloads, with packet loss concealment."""

from typing import NamedTuple, cast

import av

from surtitle.audio.decoding import MonoResampler
from surtitle.audio.pcm import decode_s16le, encode_s16le


class _CodecSpec(NamedTuple):
    """FFmpeg's name for a codec's decoder, and the codec's RTP clock rate in Hz."""

    decoder_name: str
    clock_rate: int


CODEC_SPECS = {
    "opus": _CodecSpec("libopus", 48_000),
    "pcmu": _CodecSpec("pcm_mulaw", 8000),
    "pcma": _CodecSpec("pcm_alaw", 8000),
}
# Clears the frame count code of an Opus TOC byte, which leaves a packet of one frame.
OPUS_SINGLE_FRAME_MASK = 0xFC
# G.711 has no concealment of its own: the last packet is repeated with this gain.
CONCEALMENT_GAIN = 0.7


class PayloadDecoder:
    """Decodes the payloads of one stream, in order, to 16 kHz mono s16le.

    Attributes:
        clock_rate: The number of RTP timestamp units per second.
        last_sample_count: The duration of the last decoded payload, in RTP timestamp units.
    """

    def __init__(self, codec: str) -> None:
        codec_spec = CODEC_SPECS[codec]
        self.clock_rate = codec_spec.clock_rate
        self.last_sample_count = 0
        codec_context = av.CodecContext.create(codec_spec.decoder_name, "r")
        self._codec_context = cast(av.AudioCodecContext, codec_context)
        self._codec_context.sample_rate = codec_spec.clock_rate
        self._codec_context.layout = "mono"
        self._is_opus = codec == "opus"
        self._resampler = MonoResampler()
        self._last_payload = b""
        self._last_pcm = b""

    def decode(self, payload: bytes) -> bytes | None:
        """Return the audio of `payload`, or None if the payload is empty or corrupt."""
        if not payload:
            return None
        try:
            frames = self._codec_context.decode(av.Packet(payload))
        except av.FFmpegError:
            return None
        if not frames:
            return None
        self.last_sample_count = sum(frame.samples for frame in frames)
        self._last_payload = payload
        self._last_pcm = b"".join(self._resampler.resample(frame) for frame in frames)
        return self._last_pcm

    def conceal_lost_packet(self) -> bytes:
        """Synthesize the audio of one packet after the last. Call it only after a `decode`."""
        if self._is_opus:
            # libopus treats a frame of zero bytes as lost (RFC 6716, section 3.2.1).
            toc_byte = self._last_payload[0] & OPUS_SINGLE_FRAME_MASK
            return self.decode(bytes([toc_byte])) or b""
        self._last_pcm = encode_s16le(decode_s16le(self._last_pcm) * CONCEALMENT_GAIN)
        return self._last_pcm

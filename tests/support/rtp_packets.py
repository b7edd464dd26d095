"""Encodes speech as RTP packets, simulates a lossy network, and sends packets in real time."""

import asyncio
import base64
import random
import socket
from typing import Any, NamedTuple

import av
import numpy as np
from aiortc.rtp import RtpPacket

from tests.support.speech import SAMPLE_RATE


class CodecSpec(NamedTuple):
    """FFmpeg's encoder for a codec, and the codec's RTP parameters."""

    encoder_name: str
    clock_rate: int
    payload_type: int


class ScheduledPacket(NamedTuple):
    """A packet of any type, with its send time relative to the start of the stream."""

    send_time_s: float
    packet: Any


CODEC_SPECS = {
    "opus": CodecSpec("libopus", 48_000, 111),
    "pcmu": CodecSpec("pcm_mulaw", 8000, 0),
    "pcma": CodecSpec("pcm_alaw", 8000, 8),
}
BIT_RATE = 32_000
PACKET_DURATION_S = 0.02
SEQUENCE_NUMBER_MODULUS = 2**16
TIMESTAMP_MODULUS = 2**32
# Close to the maximum, so that the sequence number wraps around within the first second.
FIRST_SEQUENCE_NUMBER = 65_500
# DTX omits a packet only if these neighbouring packets are silent too.
DTX_HANGOVER_PACKETS = 10
DTX_LOOKAHEAD_PACKETS = 1


def encode_payloads(audio, codec="opus"):
    """Encode 16 kHz float samples as one payload for each `PACKET_DURATION_S`."""
    codec_spec = CODEC_SPECS[codec]
    encoder = av.CodecContext.create(codec_spec.encoder_name, "w")
    encoder.sample_rate = codec_spec.clock_rate
    encoder.bit_rate = BIT_RATE
    encoder.layout = "mono"
    encoder.format = "s16"
    source_frame = av.AudioFrame.from_ndarray(audio[np.newaxis].astype(np.float32), "flt", "mono")
    source_frame.sample_rate = SAMPLE_RATE
    frame_size = int(codec_spec.clock_rate * PACKET_DURATION_S)
    resampler = av.AudioResampler("s16", "mono", codec_spec.clock_rate, frame_size=frame_size)
    payloads = []
    for frame in resampler.resample(source_frame):
        payloads.extend(bytes(packet) for packet in encoder.encode(frame))
    return payloads


def build_packets(audio, ssrc, codec="opus"):
    """Return `audio` as scheduled RTP packets.

    Digital silence is omitted, as with DTX. The sequence number and the timestamp wrap around.
    """
    codec_spec = CODEC_SPECS[codec]
    timestamp_step = int(codec_spec.clock_rate * PACKET_DURATION_S)
    # The timestamp wraps around after one second.
    first_timestamp = -codec_spec.clock_rate
    scheduled_packets = []
    for index, payload in enumerate(encode_payloads(audio, codec)):
        if _is_omitted_by_dtx(audio, index):
            continue
        sequence_number = FIRST_SEQUENCE_NUMBER + len(scheduled_packets)
        timestamp = first_timestamp + index * timestamp_step
        packet = RtpPacket(
            payload_type=codec_spec.payload_type,
            sequence_number=sequence_number % SEQUENCE_NUMBER_MODULUS,
            timestamp=timestamp % TIMESTAMP_MODULUS,
            ssrc=ssrc,
            payload=payload,
        )
        send_time_s = (index + 1) * PACKET_DURATION_S
        scheduled_packets.append(ScheduledPacket(send_time_s, packet))
    return scheduled_packets


def build_jitsi_media_message(packet, tag):
    """Wrap an RTP packet in the Videobridge's `media` message for the source `tag`."""
    media = {
        "tag": tag,
        "chunk": str(packet.sequence_number),
        "timestamp": packet.timestamp,
        "payload": base64.b64encode(packet.payload).decode(),
    }
    return {"event": "media", "sequenceNumber": "1", "media": media}


def simulate_network(scheduled_packets, loss_rate, max_jitter_s, seed=0):
    """Drop and delay packets at random, and return the rest in their order of arrival."""
    rng = random.Random(seed)
    delayed_packets = []
    for send_time_s, packet in scheduled_packets:
        if rng.random() >= loss_rate:
            delay_s = rng.uniform(0, max_jitter_s)
            delayed_packets.append(ScheduledPacket(send_time_s + delay_s, packet))
    return sorted(delayed_packets, key=lambda scheduled: scheduled.send_time_s)


async def replay_in_real_time(scheduled_packets):
    """Yield each packet at its send time."""
    loop = asyncio.get_running_loop()
    start_s = loop.time()
    for send_time_s, packet in scheduled_packets:
        await asyncio.sleep(start_s + send_time_s - loop.time())
        yield packet


async def send_packets(scheduled_packets, port, source_port=0):
    """Send RTP packets in real time to a UDP port on loopback."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.bind(("127.0.0.1", source_port))
        async for packet in replay_in_real_time(scheduled_packets):
            udp_socket.sendto(packet.serialize(), ("127.0.0.1", port))


async def register_rtp_track(api_client, track="t", codec="opus"):
    """Register an English RTP track with a random SSRC, and return that SSRC."""
    ssrc = random.getrandbits(31)
    settings = {"languages": ["en"], "rtp": {"ssrc": ssrc, "codec": codec}}
    await api_client.request("PUT", f"tracks/{track}", settings)
    return ssrc


def _is_omitted_by_dtx(audio, packet_index):
    """Return whether the packet, its hangover and its lookahead are all digital silence."""
    samples_per_packet = int(SAMPLE_RATE * PACKET_DURATION_S)
    start_index = max(0, packet_index - DTX_HANGOVER_PACKETS) * samples_per_packet
    end_index = (packet_index + 1 + DTX_LOOKAHEAD_PACKETS) * samples_per_packet
    return not audio[start_index:end_index].any()

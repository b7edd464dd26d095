"""The latency of each ingest protocol, from a tone's first sample until it is on the audio topic.

The gateway runs in this process, so that the benchmark can read its embedded topics.
"""

import asyncio
import base64
import math
import time
from fractions import Fraction
from functools import partial

import av
import click
import numpy as np
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from benchmarks.common.percentiles import summarize_latencies
from benchmarks.common.results import record_result
from benchmarks.common.rtp import stream_rtp_track
from benchmarks.common.servers import MEETING, create_scratch_directory, open_http_session
from infra.kafka import find_free_port
from surtitle.app.server import run_server
from surtitle.audio.pcm import SAMPLE_RATE, decode_s16le, encode_s16le
from surtitle.gateway.ingest.whip import MEDIA_ADDRESS
from surtitle.schemas.events import Audio
from surtitle.schemas.topics import AUDIO
from surtitle.settings import load_settings
from surtitle.streams.concurrency import run_in_background
from tests.support.api_client import ApiClient
from tests.support.rtp_packets import (
    PACKET_DURATION_S,
    ScheduledPacket,
    build_packets,
    encode_payloads,
    replay_in_real_time,
)
from tests.support.speech import resample_audio

TONE_COUNT = 10
# Not a multiple of the packet duration, so that the onsets vary within a packet.
TONE_PERIOD_S = 0.91
TONE_DURATION_S = 0.2
TONE_AMPLITUDE = 0.5
TONE_ANGULAR_FREQUENCY = 3000
# A constant offset, because `build_packets` omits digital silence.
DC_OFFSET = 1e-4
ONSET_AMPLITUDE_THRESHOLD = 0.1
MIN_ONSET_INTERVAL_S = 0.5

WEBRTC_SAMPLE_RATE = 48_000
SAMPLES_PER_PACKET = round(SAMPLE_RATE * PACKET_DURATION_S)
WEBRTC_SAMPLES_PER_PACKET = round(WEBRTC_SAMPLE_RATE * PACKET_DURATION_S)
LIVEKIT_CHANNEL_COUNT = 2
RTP_SSRC = 1


class PacedAudioTrack(MediaStreamTrack):
    """A WebRTC track that plays 48 kHz `audio` in real time, and then silence."""

    kind = "audio"

    def __init__(self, audio):
        super().__init__()
        self.started_at_s = None
        self._audio = audio
        self._sent_sample_count = 0

    async def recv(self):
        if self.started_at_s is None:
            self.started_at_s = time.monotonic()
        start_index = self._sent_sample_count
        self._sent_sample_count += WEBRTC_SAMPLES_PER_PACKET
        due_at_s = self.started_at_s + self._sent_sample_count / WEBRTC_SAMPLE_RATE
        await asyncio.sleep(due_at_s - time.monotonic())

        block = self._audio[start_index : self._sent_sample_count]
        pcm = encode_s16le(np.resize(block, WEBRTC_SAMPLES_PER_PACKET))
        samples = np.frombuffer(pcm, "<i2")
        frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format="s16", layout="mono")
        frame.sample_rate = WEBRTC_SAMPLE_RATE
        frame.pts = self._sent_sample_count
        frame.time_base = Fraction(1, WEBRTC_SAMPLE_RATE)
        return frame


def generate_tones():
    """Return one period of silence, and then a tone at the start of each further period."""
    duration_s = (TONE_COUNT + 1) * TONE_PERIOD_S
    sample_count = int(duration_s * SAMPLE_RATE)
    times_s = np.arange(sample_count) / SAMPLE_RATE
    period_indices, times_in_period_s = np.divmod(times_s, TONE_PERIOD_S)
    is_tone = (period_indices > 0) & (times_in_period_s < TONE_DURATION_S)
    sine = TONE_AMPLITUDE * np.sin(TONE_ANGULAR_FREQUENCY * times_s)
    audio = np.where(is_tone, sine, 0) + DC_OFFSET
    return audio.astype(np.float32)


def encode_blocks(samples, block_size):
    return [
        encode_s16le(samples[start_index : start_index + block_size])
        for start_index in range(0, len(samples), block_size)
    ]


async def send_websocket_messages(api_client, path, messages, **query):
    """Send binary or JSON `messages`, one per packet duration, and return the start time."""
    scheduled_messages = (
        ScheduledPacket((index + 1) * PACKET_DURATION_S, message)
        for index, message in enumerate(messages)
    )
    async with api_client.connect_websocket(path, **query) as websocket:
        started_at_s = time.monotonic()
        async for message in replay_in_real_time(scheduled_messages):
            if isinstance(message, bytes):
                await websocket.send_bytes(message)
            else:
                await websocket.send_json(message)
    return started_at_s


async def send_over_listen(api_client, audio):
    blocks = encode_blocks(audio, SAMPLES_PER_PACKET)
    return await send_websocket_messages(
        api_client, "/v1/listen", blocks, encoding="linear16", sample_rate=SAMPLE_RATE
    )


async def send_over_livekit(api_client, audio):
    mono_samples = resample_audio(audio, SAMPLE_RATE, WEBRTC_SAMPLE_RATE)
    interleaved_samples = mono_samples.repeat(LIVEKIT_CHANNEL_COUNT)
    blocks = encode_blocks(interleaved_samples, LIVEKIT_CHANNEL_COUNT * WEBRTC_SAMPLES_PER_PACKET)
    return await send_websocket_messages(api_client, "livekit", blocks)


async def send_over_jitsi(api_client, audio):
    messages = []
    for index, payload in enumerate(encode_payloads(audio)):
        media = {
            "tag": "a",
            "chunk": index,
            "timestamp": index * WEBRTC_SAMPLES_PER_PACKET,
            "payload": base64.b64encode(payload).decode(),
        }
        messages.append({"event": "media", "media": media})
    return await send_websocket_messages(api_client, "/v1/jitsi", messages, sessionId=MEETING)


async def send_over_rtp(api_client, audio, rtp_port):
    return await stream_rtp_track(api_client, build_packets(audio, RTP_SSRC), rtp_port)


async def send_over_whip(api_client, audio):
    track = PacedAudioTrack(resample_audio(audio, SAMPLE_RATE, WEBRTC_SAMPLE_RATE))
    MEDIA_ADDRESS.set("127.0.0.1")
    connection = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    connection.addTransceiver(track, "sendonly")
    await connection.setLocalDescription(await connection.createOffer())
    response = await api_client.send_whip_offer(connection.localDescription.sdp)
    await connection.setRemoteDescription(RTCSessionDescription(response.body, "answer"))
    await asyncio.sleep(len(audio) / SAMPLE_RATE)
    await connection.close()
    return track.started_at_s


async def record_onsets(transport, onset_times_s):
    """Append the time at which each tone reaches the audio topic, until cancelled."""
    last_onset_s = -math.inf
    async for event in transport.follow([AUDIO], since_ms=None):
        if not isinstance(event, Audio):
            continue
        samples = decode_s16le(event.data)
        peak_amplitude = abs(samples).max(initial=0)
        now_s = time.monotonic()
        is_above_threshold = peak_amplitude > ONSET_AMPLITUDE_THRESHOLD
        if is_above_threshold and now_s - last_onset_s > MIN_ONSET_INTERVAL_S:
            last_onset_s = now_s
            onset_times_s.append(now_s)


async def measure_protocols(data_directory):
    audio = generate_tones()
    rtp_port = find_free_port()
    # Each sender returns the monotonic time of the audio's first sample.
    senders_by_protocol = {
        "listen": send_over_listen,
        "livekit": send_over_livekit,
        "jitsi": send_over_jitsi,
        "rtp": partial(send_over_rtp, rtp_port=rtp_port),
        "whip": send_over_whip,
    }
    settings = load_settings(port=0, rtp_port=rtp_port, data_dir=data_directory)
    async with run_server(settings, ["gateway"]) as server, open_http_session() as session:
        api_client = ApiClient(session, server.url, MEETING)
        for protocol, send_audio in senders_by_protocol.items():
            onset_times_s = []
            async with run_in_background(record_onsets(server.pipeline.transport, onset_times_s)):
                started_at_s = await send_audio(api_client, audio)
            latencies_s = [
                onset_s - started_at_s - period_index * TONE_PERIOD_S
                for period_index, onset_s in enumerate(onset_times_s, start=1)
            ]
            record_result(f"ingest_latency:{protocol}", summarize_latencies(latencies_s))


@click.command(help=__doc__)
def main():
    with create_scratch_directory() as data_directory:
        asyncio.run(measure_protocols(data_directory))


if __name__ == "__main__":
    main()

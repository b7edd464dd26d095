"""Plain RTP from a simulated network, from FFmpeg and from Janus."""

import asyncio
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from infra.kafka import find_free_port
from tests.support.api_client import join_committed_text, open_api_client
from tests.support.identifiers import make_meeting_name
from tests.support.processes import ServerProcess, fetch_text
from tests.support.requirements import require_program
from tests.support.rtp_packets import (
    CODEC_SPECS,
    build_packets,
    register_rtp_track,
    send_packets,
    simulate_network,
)
from tests.support.speech import SAMPLE_RATE, make_silence, synthesize_speech, write_audio
from tests.support.texts import BUDGET, GREETING, PLAN, assert_transcript_matches
from tests.support.waiting import wait_until

TURN_TEXTS = (GREETING, BUDGET, PLAN)
FIRST_SPEAKER_PAUSE_S = 2.5
SECOND_SPEAKER_DELAY_S = 3
JANUS_ROOM = 1
JANUS_PARTICIPANT_SSRC = 7
TIMESTAMP_TOLERANCE_S = 0.35
PADDING_SAMPLE_COUNT = SAMPLE_RATE // 2
# Not digital silence, for which DTX would send no packets.
PADDING_AMPLITUDE = 1e-4


async def send_conversation(client, rtp_port):
    """Send two registered tracks with loss, jitter, DTX and wraparound, and an unknown SSRC."""
    first_audio = np.concatenate(
        [synthesize_speech(GREETING), make_silence(FIRST_SPEAKER_PAUSE_S), synthesize_speech(PLAN)]
    )
    second_audio = np.concatenate([make_silence(SECOND_SPEAKER_DELAY_S), synthesize_speech(BUDGET)])
    opus_ssrc = await register_rtp_track(client, "a", "opus")
    pcmu_ssrc = await register_rtp_track(client, "b", "pcmu")
    unregistered_ssrc = opus_ssrc + 1
    opus_packets = build_packets(first_audio, opus_ssrc, "opus")
    pcmu_packets = build_packets(second_audio, pcmu_ssrc, "pcmu")
    streams = [
        simulate_network(opus_packets, loss_rate=0.05, max_jitter_s=0.1),
        simulate_network(pcmu_packets, loss_rate=0.03, max_jitter_s=0.05),
        build_packets(synthesize_speech(PLAN), unregistered_ssrc),
    ]
    await asyncio.gather(*(send_packets(stream, rtp_port) for stream in streams))


async def wait_for_turns(client, turn_count):
    """Return the lines grouped by speaker turn. On a busy machine a turn may have two lines."""

    async def fetch_turns():
        lines = await client.wait_for_lines(turn_count)
        turns = [list(turn) for _, turn in groupby(lines, key=lambda line: line["track"])]
        return turns if len(turns) >= turn_count else None

    return await wait_until(fetch_turns)


@pytest.fixture(scope="module")
def conversation_turns(module_server):
    """The speaker turns that the server recognizes in `send_conversation`."""

    async def run_conversation():
        async with open_api_client(module_server.url, make_meeting_name()) as client:
            await send_conversation(client, module_server.rtp_port)
            return await wait_for_turns(client, len(TURN_TEXTS))

    return asyncio.run(run_conversation())


@pytest.fixture
def janus_url(tmp_path):
    """The API URL of a Janus server on loopback that has only the AudioBridge plugin."""
    require_program("janus")
    port = find_free_port()
    for directory_name, module_name in (("plugins", "audiobridge"), ("transports", "http")):
        pattern = f"*/janus/{directory_name}/libjanus_{module_name}.so"
        (library_path,) = Path("/usr/lib").glob(pattern)
        (tmp_path / directory_name).mkdir()
        (tmp_path / directory_name / library_path.name).symlink_to(library_path)
    general_settings_by_filename = {
        "janus.jcfg": (
            'interface = "127.0.0.1"; '
            f'plugins_folder = "{tmp_path / "plugins"}"; '
            f'transports_folder = "{tmp_path / "transports"}"'
        ),
        "janus.transport.http.jcfg": f'http = true; ip = "127.0.0.1"; port = {port}',
        "janus.plugin.audiobridge.jcfg": 'local_ip = "127.0.0.1"',
    }
    for filename, settings in general_settings_by_filename.items():
        (tmp_path / filename).write_text(f"general: {{ {settings} }}")
    command = ["janus", "-F", tmp_path, "-C", tmp_path / "janus.jcfg"]
    with ServerProcess(command, port, tmp_path / "log", ready_path="/janus/info") as server:
        server.wait_until_ready(timeout_s=20)
        yield f"{server.url}/janus"


async def join_forwarded_janus_room(http_session, janus_url, forward_target, participant_port):
    """Create a room whose mix is forwarded, and join it by RTP. Return the port to send to."""

    async def send_janus_request(url, request_type, **fields):
        request_body = {"janus": request_type, "transaction": "t", **fields}
        async with http_session.post(url, json=request_body) as response:
            return await response.json()

    create_response = await send_janus_request(janus_url, "create")
    session_url = f"{janus_url}/{create_response['data']['id']}"
    attach_response = await send_janus_request(
        session_url, "attach", plugin="janus.plugin.audiobridge"
    )
    handle_url = f"{session_url}/{attach_response['data']['id']}"
    participant = {
        "ip": "127.0.0.1",
        "port": participant_port,
        "payload_type": CODEC_SPECS["opus"].payload_type,
    }
    plugin_messages = [
        {"request": "create", "room": JANUS_ROOM, "allow_rtp_participants": True},
        {"request": "rtp_forward", "room": JANUS_ROOM, **forward_target},
        {"request": "join", "room": JANUS_ROOM, "rtp": participant},
    ]
    for plugin_message in plugin_messages:
        await send_janus_request(handle_url, "message", body=plugin_message)
    async with http_session.get(session_url) as response:
        joined_event = await response.json()
    return joined_event["plugindata"]["data"]["rtp"]["port"]


def test_lossy_streams_are_attributed_to_their_tracks(conversation_turns):
    assert [turn[0]["track"] for turn in conversation_turns] == ["a", "b", "a"]


def test_lossy_streams_are_transcribed(conversation_turns):
    for turn, expected_text in zip(conversation_turns, TURN_TEXTS, strict=True):
        assert_transcript_matches(join_committed_text(*turn), expected_text, max_errors=2)


def test_lossy_streams_share_one_clock(conversation_turns):
    first_words = [turn[0]["committed"][0] for turn in conversation_turns]
    start_times_s = [word["start_ms"] / 1000 for word in first_words]
    offsets_s = [start_s - start_times_s[0] for start_s in start_times_s[1:]]
    greeting_duration_s = len(synthesize_speech(GREETING)) / SAMPLE_RATE
    expected_offsets_s = [SECOND_SPEAKER_DELAY_S, greeting_duration_s + FIRST_SPEAKER_PAUSE_S]
    assert offsets_s == pytest.approx(expected_offsets_s, abs=TIMESTAMP_TOLERANCE_S)


@pytest.mark.usefixtures("conversation_turns")
def test_packets_of_unregistered_ssrc_are_counted(module_server):
    assert "surtitle_unknown_packets_total 0.0" not in fetch_text(f"{module_server.url}/metrics")


async def test_opus_and_pcma_from_ffmpeg_are_transcribed(embedded_server, api_client, tmp_path):
    require_program("ffmpeg")
    audio_path = write_audio(tmp_path / "speech.wav", synthesize_speech(PLAN))
    port = embedded_server.rtp_port

    async def send_with_ffmpeg(track, codec):
        ssrc = await register_rtp_track(api_client, track, codec)
        codec_spec = CODEC_SPECS[codec]
        command = ["ffmpeg", "-v", "error", "-re", "-i", audio_path]
        command += ["-c:a", codec_spec.encoder_name, "-ar", str(codec_spec.clock_rate)]
        command += ["-ssrc", str(ssrc), "-f", "rtp"]
        command.append(f"rtp://127.0.0.1:{port}?rtcpport={port}&localaddr=127.0.0.1")
        process = await asyncio.create_subprocess_exec(*command)
        await process.wait()

    await asyncio.gather(send_with_ffmpeg("a", "opus"), send_with_ffmpeg("b", "pcma"))
    for line in await api_client.wait_for_lines(2):
        assert_transcript_matches(join_committed_text(line), PLAN)


async def test_stream_forwarded_by_janus_is_transcribed(embedded_server, api_client, janus_url):
    ssrc = await register_rtp_track(api_client)
    forward_target = {"host": "127.0.0.1", "port": embedded_server.rtp_port, "ssrc": ssrc}
    participant_port = find_free_port()
    janus_rtp_port = await join_forwarded_janus_room(
        api_client.session, janus_url, forward_target, participant_port
    )
    audio = np.pad(
        synthesize_speech(BUDGET), PADDING_SAMPLE_COUNT, constant_values=PADDING_AMPLITUDE
    )
    packets = build_packets(audio, ssrc=JANUS_PARTICIPANT_SSRC)
    await send_packets(packets, janus_rtp_port, participant_port)
    lines = await api_client.wait_for_lines()
    assert_transcript_matches(join_committed_text(*lines), BUDGET)

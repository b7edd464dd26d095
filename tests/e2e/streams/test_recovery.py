"""Recovery of real processes from faults. The tests check results, never timings."""

import asyncio
import signal
from contextlib import ExitStack

import aiohttp
import numpy as np
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from infra.kafka import KafkaBroker
from surtitle.audio.pcm import SAMPLE_RATE, encode_s16le
from surtitle.client import connect
from surtitle.errors import SurtitleError
from surtitle.schemas.events import Flushed, Meeting, Status
from surtitle.schemas.topics import AUDIO, GLOSSARIES, SETTINGS, TOKENS, TRANSLATIONS
from surtitle.streams.replay import read_table
from tests.support.api_client import ApiClient, join_committed_text
from tests.support.deepgram import CLOSE_STREAM, PCM_QUERY, join_final_transcripts
from tests.support.events import EPOCH_MS, make_audio_frames
from tests.support.fault_injection import (
    Fault,
    WorkerCluster,
    count_violations,
    get_track_texts,
    run_meeting_with_faults,
)
from tests.support.kafka_topics import connect_kafka_transport, make_isolated_topic_settings
from tests.support.live_captions import get_final_text, has_track_ended, stream_in_real_time
from tests.support.processes import start_server
from tests.support.speech import make_silence, synthesize_speech
from tests.support.texts import BUDGET, STORY, WEATHER, assert_transcript_matches
from tests.support.updates import get_final_texts, make_updates
from tests.support.waiting import collect_until, receive_until, wait_until

BYTES_PER_SAMPLE = 2
FRAME_MS = 40
FAULTS = (Fault.KILL, Fault.BROKER_HANG, Fault.REBALANCE, Fault.WORKER_HANG, Fault.BROKER_RESTART)
SPEAKER_START_INTERVAL_S = 0.3
MAX_SPEAKERS = 2
OFFERED_TRACK_COUNT = 6


def synthesize_script(script, voice):
    parts = [synthesize_speech(text, voice) for text in script]
    return encode_s16le(np.concatenate([*parts, make_silence(0.5)]))


@pytest.mark.usefixtures("kafka_broker")
async def test_faults_preserve_every_word_exactly_once(tmp_path):
    script = [STORY, BUDGET, WEATHER] * 2
    track_pcms = [synthesize_script(script, voice) for voice in ("ljspeech", "john")]
    # The shared broker must not be restarted. Its fixture only checks that Kafka is available.
    private_broker = KafkaBroker(tmp_path / "kafka")
    with ExitStack() as exit_stack:
        exit_stack.callback(private_broker.stop, signal.SIGKILL)
        private_broker.start()
        cluster = WorkerCluster(exit_stack, tmp_path, private_broker)
        recording = await run_meeting_with_faults(cluster, track_pcms, FAULTS)
    assert recording.events
    violations = count_violations(recording.events)
    assert violations == dict.fromkeys(violations, 0)
    for text in get_track_texts(recording.events, len(track_pcms)):
        assert_transcript_matches(text, " ".join(script), max_errors=12)


async def test_rebalance_before_first_commit_loses_no_input(kafka_broker, tmp_path):
    topic_settings = make_isolated_topic_settings(kafka_broker)
    tracks = list("abcdef")
    *partial_updates, final_update = make_updates(BUDGET)
    transport = await connect_kafka_transport(topic_settings, create_topics=True)
    with start_server(tmp_path, "translation", **topic_settings) as first_worker:
        await transport.send(SETTINGS, Meeting(meeting="m", translate_to=["de"]))
        for track in tracks:
            for update in partial_updates:
                await transport.send(TOKENS, replace(update, track=track))
        first_worker.wait_until_ready()
        for _ in range(2):
            with start_server(tmp_path, "translation", **topic_settings) as second_worker:
                second_worker.wait_until_ready()
                second_worker.stop()
        for track in tracks:
            await transport.send(TOKENS, replace(final_update, track=track))
        events = await collect_until(
            transport.follow([TRANSLATIONS]),
            lambda items: len(get_final_texts(items)) == len(tracks),
        )
    await transport.close()
    assert all("heute" in text for text in get_final_texts(events))


async def test_sigterm_persists_open_utterance_as_final(tmp_path):
    with start_server(tmp_path) as server:
        server.wait_until_ready()
        query = PCM_QUERY | {"meeting": "m"}
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{server.url}/v1/listen", params=query) as websocket,
        ):
            await websocket.send_bytes(encode_s16le(synthesize_speech(BUDGET)))
            responses = [await websocket.receive_json()]
            server.process.terminate()
            responses += [message.json() async for message in websocket]
        assert server.process.wait() == 0
        assert_transcript_matches(join_final_transcripts(responses), BUDGET)

        server.start()
        server.wait_until_ready()
        async with connect(url=server.url) as client:
            events = await collect_until(client.follow("m"), has_track_ended)
        assert_transcript_matches(get_final_text(events), BUDGET)


async def test_track_resumes_at_another_gateway_after_its_gateway_is_killed(kafka_server, tmp_path):
    first_sentence = synthesize_speech(WEATHER)
    pause = make_silence(1)
    pcm = encode_s16le(np.concatenate([first_sentence, pause, synthesize_speech(BUDGET)]))
    # The connection breaks one second into the second sentence.
    sent_sample_count = len(first_sentence) + len(pause) + SAMPLE_RATE
    sent_byte_count = sent_sample_count * BYTES_PER_SAMPLE
    meeting = "killed"
    query = PCM_QUERY | {"meeting": meeting}
    async with aiohttp.ClientSession() as session:
        with start_server(tmp_path, "gateway", **kafka_server.client_settings) as first_gateway:
            first_gateway.wait_until_ready()
            first_client = ApiClient(session, first_gateway.url, meeting)
            connection = first_client.connect_websocket("/v1/listen", **query, resumable="true")
            async with connection as websocket:
                resume_message = await websocket.receive_json()
                await websocket.send_bytes(pcm[:sent_byte_count])
                first_final = await receive_until(
                    websocket, lambda response: response.get("is_final")
                )
                first_gateway.stop(signal.SIGKILL)

        second_client = ApiClient(session, kafka_server.url, meeting)
        query |= {
            "track": resume_message["track"],
            "resume": resume_message["resume"],
            "offset": 0,
            "final_until": first_final["start"] + first_final["duration"],
        }
        async with second_client.connect_websocket("/v1/listen", **query) as websocket:
            await websocket.send_bytes(pcm)
            await websocket.send_str(CLOSE_STREAM)
            responses = [message.json() async for message in websocket]
        stored_lines = await second_client.wait_for_lines(2)
    transcript = join_final_transcripts([first_final, *responses])
    assert_transcript_matches(transcript, f"{WEATHER} {BUDGET}")
    assert transcript.split() == join_committed_text(*stored_lines).split()


async def test_stopping_gateway_keeps_settings_of_track_that_moved(kafka_server, tmp_path):
    transport = await connect_kafka_transport(kafka_server.client_settings)
    meeting = "moved"
    query = PCM_QUERY | {"speaker": "Host", "keyterm": "Etat"}
    async with aiohttp.ClientSession() as session:
        with start_server(tmp_path, "gateway", **kafka_server.client_settings) as old_gateway:
            old_gateway.wait_until_ready()
            new_client = ApiClient(session, kafka_server.url, meeting)
            old_admin_client = ApiClient(session, old_gateway.url, meeting)
            old_client = await old_admin_client.create_client_with_role("host")

            async def fetch_title_from_old_gateway():
                meeting_settings = await old_client.request("GET", "")
                return meeting_settings["title"]

            for track in ("closed", "moving"):
                async with old_client.connect_websocket("/v1/listen", **query, track=track):
                    pass
            moved_query = query | {"meeting": meeting, "track": "moving"}
            async with new_client.connect_websocket("/v1/listen", **moved_query):
                # Once the old gateway has read the title, it has also read the moved track.
                await new_client.request("PUT", "", {"title": "Moved"})
                await wait_until(fetch_title_from_old_gateway)
                assert await asyncio.to_thread(old_gateway.stop) == 0
    for topic in (SETTINGS, GLOSSARIES):
        table = await read_table(transport, topic)
        track_keys = [key for key in table if key.startswith("default/moved/")]
        assert track_keys == ["default/moved/moving"]
    await transport.close()


async def speak_after_delay(client, track, delay_s):
    await asyncio.sleep(delay_s)
    audio = stream_in_real_time(synthesize_speech(WEATHER), synthesize_speech(BUDGET))
    await client.speak(audio, meeting="m", track=track, speaker=track)


async def try_opening_track(client):
    """Return whether a new track was admitted."""
    audio = stream_in_real_time(synthesize_speech(WEATHER))
    try:
        await client.speak(audio, meeting="later", track="a")
    except SurtitleError:
        return False
    return True


@pytest.mark.parametrize("connection_type", ["gateway", "topics"])
async def test_server_at_capacity_refuses_new_tracks_until_admitted_ones_end(
    connection_type, kafka_broker, tmp_path
):
    topic_settings = make_isolated_topic_settings(kafka_broker)
    server_settings = {"max_speakers": MAX_SPEAKERS, "asr_model": "openai/whisper-base"}
    tracks = [str(index) for index in range(OFFERED_TRACK_COUNT)]
    with start_server(tmp_path, **server_settings, **topic_settings) as server:
        server.wait_until_ready()
        client_settings = topic_settings if connection_type == "topics" else {"url": server.url}
        async with connect(**client_settings) as client:
            speakers = [
                speak_after_delay(client, track, delay_s=SPEAKER_START_INTERVAL_S * index)
                for index, track in enumerate(tracks)
            ]
            results = await asyncio.gather(*speakers, return_exceptions=True)
            errors_by_track = dict(zip(tracks, results, strict=True))
            admitted_tracks = [track for track in tracks if errors_by_track[track] is None]
            assert len(admitted_tracks) == MAX_SPEAKERS
            error_messages = {str(error) for error in results if error is not None}
            assert error_messages <= {
                "the service is at capacity",
                f"{server.url} refused: the service is at capacity",
            }

            def has_last_word_of_each_track(events):
                texts = [get_final_text(events, speaker=track) for track in admitted_tracks]
                return all("today" in text for text in texts)

            events = await collect_until(client.follow("m"), has_last_word_of_each_track)
            for track in admitted_tracks:
                text = get_final_text(events, speaker=track)
                assert_transcript_matches(text, f"{WEATHER} {BUDGET}", max_errors=2)

            # Admission resumes once the load reports show that the speakers have left.
            assert await wait_until(lambda: try_opening_track(client), timeout_s=120)


async def test_audio_that_expired_unread_is_reported_as_gap(kafka_broker, tmp_path):
    topic_settings = make_isolated_topic_settings(kafka_broker) | {"partitions": 1}
    expired_frame_count = 90
    transport = await connect_kafka_transport(topic_settings, create_topics=True)
    audio = np.concatenate([make_silence(4), synthesize_speech(BUDGET)])
    for frame in make_audio_frames(audio, FRAME_MS):
        await transport.send(AUDIO, frame)
    await transport.close()
    admin_client = AdminClient({"bootstrap.servers": kafka_broker.address})
    new_log_start = TopicPartition(transport.config.get_topic_name(AUDIO), 0, expired_frame_count)
    admin_client.delete_records([new_log_start])[new_log_start].result()

    def has_flushed_and_status(events):
        event_types = {type(event) for event in events}
        return {Flushed, Status} <= event_types

    with start_server(tmp_path, "asr", "subtitles", **topic_settings):
        async with connect(**topic_settings) as client:
            events = await collect_until(client.follow("m"), has_flushed_and_status)
    (status,) = [event for event in events if isinstance(event, Status)]
    assert status.kind == "gap"
    assert status.start_ms == EPOCH_MS
    assert status.end_ms == EPOCH_MS + expired_frame_count * FRAME_MS
    assert_transcript_matches(get_final_text(events), BUDGET)

"""The results of `/v1/listen` for live speech, for each audio format and for Deepgram's SDK."""

import asyncio
import io
from itertools import pairwise

import numpy as np
import pytest
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment

from surtitle.audio.pcm import encode_s16le
from tests.support.deepgram import (
    CLOSE_STREAM,
    PCM_QUERY,
    exchange_messages,
    get_alternative,
    join_final_transcripts,
    split_chunks,
)
from tests.support.speech import (
    SAMPLE_RATE,
    make_silence,
    resample_audio,
    synthesize_speech,
    write_audio,
)
from tests.support.texts import BUDGET, GREETING, WEATHER, assert_transcript_matches

LEADING_SILENCE_S = 2
# 40 ms and one byte, so that chunk boundaries split samples.
LIVE_CHUNK_BYTES = 1281
LIVE_CHUNK_INTERVAL_S = 0.035
FILE_CHUNK_BYTES = 3000
WORD_TIME_TOLERANCE_S = 0.2


async def assert_stream_is_transcribed(server, encoded_audio, query):
    """Send `WEATHER` as `encoded_audio`, and check its results, all of which must be final."""
    messages = [*split_chunks(encoded_audio, FILE_CHUNK_BYTES), CLOSE_STREAM]
    responses = await exchange_messages(server, messages, **query)
    assert_transcript_matches(join_final_transcripts(responses), WEATHER)
    assert all(response.get("is_final", True) for response in responses)


@pytest.fixture(scope="module")
def live_audio():
    return np.concatenate([make_silence(LEADING_SILENCE_S), synthesize_speech(BUDGET)])


@pytest.fixture(scope="module")
def live_responses(module_server, live_audio):
    """The responses to `live_audio` in real time: the results, and then the metadata."""
    messages = [*split_chunks(encode_s16le(live_audio), LIVE_CHUNK_BYTES), CLOSE_STREAM]
    exchange = exchange_messages(
        module_server, messages, LIVE_CHUNK_INTERVAL_S, **PCM_QUERY, interim_results="true"
    )
    return asyncio.run(exchange)


@pytest.fixture
def final_results(live_responses):
    return [response for response in live_responses if response.get("is_final")]


def test_live_speech_is_transcribed(live_responses):
    assert_transcript_matches(join_final_transcripts(live_responses), BUDGET)


def test_first_live_result_is_interim(live_responses):
    *results, _metadata = live_responses
    assert not results[0]["is_final"]


def test_last_live_result_is_speech_final(live_responses):
    *results, _metadata = live_responses
    assert results[-1]["speech_final"]


def test_final_results_are_contiguous(final_results):
    for result, next_result in pairwise(final_results):
        assert next_result["start"] == pytest.approx(result["start"] + result["duration"])


def test_word_times_are_offsets_in_audio(final_results):
    first_word = get_alternative(final_results[0])["words"][0]
    assert first_word["word"] == "the"
    assert first_word["start"] == pytest.approx(LEADING_SILENCE_S, abs=WORD_TIME_TOLERANCE_S)


def test_metadata_reports_audio_duration(live_responses, live_audio):
    metadata = live_responses[-1]
    assert metadata["duration"] == pytest.approx(len(live_audio) / SAMPLE_RATE, abs=0.01)


@pytest.mark.parametrize(
    ("format_name", "codec", "sample_rate", "query"),
    [
        ("webm", "libopus", 48_000, {}),
        ("ogg", "libopus", 48_000, {"encoding": "ogg-opus"}),
        ("wav", "pcm_s16le", 44_100, {}),
        ("mulaw", "pcm_mulaw", 8000, {"encoding": "mulaw", "sample_rate": 8000}),
    ],
)
async def test_encoded_audio_is_transcribed(
    embedded_server, format_name, codec, sample_rate, query
):
    audio_file = io.BytesIO()
    write_audio(audio_file, synthesize_speech(WEATHER), codec, sample_rate, format_name)
    await assert_stream_is_transcribed(embedded_server, audio_file.getvalue(), query)


async def test_float_stereo_pcm_is_transcribed(embedded_server):
    query = {"encoding": "linear32", "sample_rate": 48_000, "channels": 2}
    mono_audio = resample_audio(synthesize_speech(WEATHER), SAMPLE_RATE, query["sample_rate"])
    stereo_pcm = mono_audio.repeat(query["channels"]).tobytes()
    await assert_stream_is_transcribed(embedded_server, stereo_pcm, query)


@pytest.mark.parametrize("query", [PCM_QUERY, {}], ids=["pcm", "container"])
async def test_stream_without_audio_returns_only_metadata(server, query):
    responses = await exchange_messages(server, [CLOSE_STREAM], **query)
    assert [response["type"] for response in responses] == ["Metadata"]


async def test_deepgram_sdk_receives_transcript_before_finalize_response(embedded_server):
    websocket_url = embedded_server.url.replace("http", "ws")
    environment = DeepgramClientEnvironment(
        base=embedded_server.url,
        production=websocket_url,
        agent=websocket_url,
        agent_rest=websocket_url,
    )
    client = AsyncDeepgramClient(api_key="unused", environment=environment)
    transcripts = []
    async with client.listen.v1.connect(model="nova-3", **PCM_QUERY) as connection:
        await connection.send_media(encode_s16le(synthesize_speech(GREETING)))
        await connection.send_keep_alive()
        await connection.send_finalize()
        while True:
            result = await connection.recv()
            if result.from_finalize:
                break
            transcripts.append(result.channel.alternatives[0].transcript)
        await connection.send_close_stream()
        last_response = await connection.recv()
    assert_transcript_matches(" ".join(transcripts), GREETING)
    assert last_response.type == "Metadata"

"""The Kafka topics as external producers and consumers use them."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jsonschema
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource

from infra.export_schemas import SCHEMA_DIRECTORY
from infra.kafka import JAVA_COMMAND
from surtitle.client import connect
from surtitle.schemas.events import DeadLetter
from surtitle.schemas.topics import DEAD_LETTERS, SUBTITLES
from tests.support.events import EPOCH_MS
from tests.support.identifiers import make_meeting_name
from tests.support.kafka_topics import connect_kafka_transport
from tests.support.live_captions import get_final_text, stream_in_real_time
from tests.support.speech import synthesize_speech, write_audio
from tests.support.texts import GREETING, assert_transcript_matches
from tests.support.waiting import collect_until

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"
EXAMPLE_TIMEOUT_S = 120
MEETING = make_meeting_name()
PRIVATE_PAYLOAD = b"private sound!"
VALID_HEADERS = {"meeting": MEETING, "track": "t", "epoch_ms": str(EPOCH_MS), "offset": "0"}
UNKNOWN_LANGUAGE_SETTINGS = b'{"type": "meeting", "meeting": "x", "languages": ["elvish"]}'
DEEPLY_NESTED_JSON = b"[" * 100_000
EPOCH_US = EPOCH_MS * 1000
AUDIO_RETENTION_MS = 300_000
AUDIO_SEGMENT_MS = 60_000


class InvalidRecord(NamedTuple):
    """A record to produce, and a substring of its dead letter's reason."""

    topic: str
    value: bytes | None
    headers: dict[str, str | bytes]
    expected_reason: str

    @property
    def key(self):
        return f"{MEETING}-{self.expected_reason}"


def make_invalid_frame(expected_reason, **header_overrides):
    headers = VALID_HEADERS | header_overrides
    return InvalidRecord("audio", PRIVATE_PAYLOAD, headers, expected_reason)


INVALID_RECORDS = [
    InvalidRecord("audio", PRIVATE_PAYLOAD, {}, "meeting"),
    make_invalid_frame("rate", rate="5"),
    make_invalid_frame("$.v", v="2"),
    make_invalid_frame("utf-8", track=b"\xff"),
    make_invalid_frame("epoch_ms", epoch_ms=str(EPOCH_US)),
    InvalidRecord("audio", PRIVATE_PAYLOAD + b"x", VALID_HEADERS, "not whole samples"),
    make_invalid_frame("Opus", codec="opus"),
    InvalidRecord("translations", DEEPLY_NESTED_JSON, {}, "object"),
    InvalidRecord("translations", None, {}, "truncated"),
    InvalidRecord("settings", UNKNOWN_LANGUAGE_SETTINGS, {}, "elvish"),
]


def run_example(command, kafka_server, directory):
    """Run an example client on a recording of `GREETING`, and return its output by language."""
    settings = kafka_server.client_settings
    audio_path = directory / "speech.wav"
    write_audio(audio_path, synthesize_speech(GREETING), sample_rate=48_000)
    arguments = [settings["broker"], audio_path, settings["topic_prefix"]]
    output = subprocess.check_output([*command, *arguments], text=True, timeout=EXAMPLE_TIMEOUT_S)
    return dict(line.split(":") for line in output.splitlines())


def fetch_topic_config(kafka_server, topic_name):
    settings = kafka_server.client_settings
    admin_client = AdminClient({"bootstrap.servers": settings["broker"]})
    resource = ConfigResource("topic", settings["topic_prefix"] + topic_name)
    entries = admin_client.describe_configs([resource])[resource].result()
    return {name: entry.value for name, entry in entries.items()}


def index_dead_letters(stream_items):
    return {item.record_key: item for item in stream_items if isinstance(item, DeadLetter)}


async def collect_dead_letters(settings):
    """Return the dead letters by key, once there is one for each of `INVALID_RECORDS`."""
    expected_keys = {record.key for record in INVALID_RECORDS}

    def is_complete(stream_items):
        return expected_keys <= index_dead_letters(stream_items).keys()

    transport = await connect_kafka_transport(settings)
    try:
        stream_items = await collect_until(transport.follow([DEAD_LETTERS]), is_complete)
    finally:
        await transport.close()
    return index_dead_letters(stream_items)


async def caption_greeting(settings):
    """Stream `GREETING` to `MEETING`, and return the events up to its final translation."""

    def has_translation(events):
        return bool(get_final_text(events, "de"))

    audio = stream_in_real_time(synthesize_speech(GREETING))
    async with connect(**settings) as client:
        await client.speak(audio, meeting=MEETING, track="t", translate_to=["de"])
        return await collect_until(client.follow(MEETING), has_translation)


@pytest.fixture(scope="module")
def dead_letters(kafka_server):
    """Produce `INVALID_RECORDS`, and return the resulting dead letters by record key."""
    settings = kafka_server.client_settings
    producer = Producer({"bootstrap.servers": settings["broker"]})
    for record in INVALID_RECORDS:
        topic_name = settings["topic_prefix"] + record.topic
        producer.produce(topic_name, record.value, record.key, headers=record.headers)
    producer.flush()
    return asyncio.run(collect_dead_letters(settings))


@pytest.fixture(scope="module")
def subtitle_events(kafka_server, dead_letters):
    """The events for valid audio that follows the invalid records on the same track."""
    return asyncio.run(caption_greeting(kafka_server.client_settings))


def test_python_example_prints_transcript_and_translation(kafka_server, tmp_path):
    command = [sys.executable, EXAMPLES_DIRECTORY / "produce_and_read.py"]

    texts_by_language = run_example(command, kafka_server, tmp_path)

    assert_transcript_matches(texts_by_language["en"], GREETING)
    assert "Morgen" in texts_by_language["de"]


def test_java_example_prints_transcript(kafka_server, tmp_path):
    command = [*JAVA_COMMAND, EXAMPLES_DIRECTORY / "ProduceAndRead.java"]

    texts_by_language = run_example(command, kafka_server, tmp_path)

    assert_transcript_matches(texts_by_language["en"], GREETING)


@pytest.mark.parametrize("record", INVALID_RECORDS, ids=lambda record: record.expected_reason)
def test_invalid_record_becomes_dead_letter_with_reason(dead_letters, record):
    assert record.expected_reason in dead_letters[record.key].reason


def test_dead_letters_omit_record_values(dead_letters):
    assert "private" not in repr(dead_letters)


def test_track_is_transcribed_after_invalid_records(subtitle_events):
    assert_transcript_matches(get_final_text(subtitle_events), GREETING)


def test_subtitle_events_match_exported_schema(subtitle_events):
    schema = json.loads((SCHEMA_DIRECTORY / "subtitles.json").read_text())

    for event in subtitle_events:
        record = SUBTITLES.encode(event)
        jsonschema.validate(json.loads(record.value), schema)


@pytest.mark.parametrize("topic_name", ["audio", "utterances"])
def test_audio_topic_has_short_retention(kafka_server, topic_name):
    config = fetch_topic_config(kafka_server, topic_name)

    assert config["retention.ms"] == str(AUDIO_RETENTION_MS)
    assert config["segment.ms"] == str(AUDIO_SEGMENT_MS)


def test_settings_topic_is_compacted(kafka_server):
    assert fetch_topic_config(kafka_server, "settings")["cleanup.policy"] == "compact"

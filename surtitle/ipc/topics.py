"""Synchronous access to the compacted topics from a command."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from surtitle.flywheel.topic_client import RecordWrite, TombstoneWrite
from surtitle.ipc.rpc import RpcHandler, RpcUnavailableError, call_method, serve_methods
from surtitle.schemas.events import Event
from surtitle.schemas.topics import CATALOGUE, Record, Topic
from surtitle.settings import Settings
from surtitle.streams.embedded.event_log import DATABASE_FILENAME
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.replay import read_table
from surtitle.streams.transport import Transport

SOCKET_FILENAME = "topics.sock"
TOPICS_BY_NAME = {topic.name: topic for topic in CATALOGUE}


class TopicMethod(StrEnum):
    """The topics' RPC method names."""

    READ_LATEST = "read_latest"
    WRITE_RECORDS = "write_records"


class _EncodedRecord(TypedDict):
    """A record in an RPC request. A tombstone has no `event_json`."""

    topic_name: str
    key: str
    event_json: str | None


async def _read_latest_events(transport: Transport, topic_name: str) -> list[str]:
    events_by_key = await read_table(transport, TOPICS_BY_NAME[topic_name])
    return [_encode_event(event) for event in events_by_key.values()]


async def _write_records(transport: Transport, records: Sequence[_EncodedRecord]) -> None:
    for record in records:
        topic = TOPICS_BY_NAME[record["topic_name"]]
        event_json = record["event_json"]
        if event_json is None:
            await transport.delete(topic, record["key"])
        else:
            await transport.send(topic, _decode_event(topic, event_json))


def _create_handlers(transport: Transport) -> dict[str, RpcHandler]:
    return {
        TopicMethod.READ_LATEST: partial(_read_latest_events, transport),
        TopicMethod.WRITE_RECORDS: partial(_write_records, transport),
    }


def _encode_event(event: Event) -> str:
    return msgspec.json.encode(event).decode()


def _decode_event(topic: Topic, event_json: str) -> Event:
    return topic.decode(Record(key=None, value=event_json.encode(), headers=[]))


def _encode_record(record: RecordWrite) -> _EncodedRecord:
    topic_name = record.topic.name
    if isinstance(record, TombstoneWrite):
        return _EncodedRecord(topic_name=topic_name, key=record.key, event_json=None)
    event_json = _encode_event(record.event)
    return _EncodedRecord(topic_name=topic_name, key=record.event.key, event_json=event_json)


def serve_topics(transport: Transport, data_directory: Path) -> AbstractAsyncContextManager[None]:
    """Serve the embedded `transport`, which has locked `data_directory`, to other processes."""
    return serve_methods(data_directory / SOCKET_FILENAME, _create_handlers(transport))


class SharedTopics:
    """The topics on the broker, or else in the running embedded server, or else in `data_dir`."""

    def __init__(self, settings: Settings) -> None:
        self._kafka_config = settings.get_kafka_config()
        self._data_directory = settings.data_dir

    def read_latest(self, topic: Topic) -> dict[str, Any]:
        """Return the latest event for each key of the compacted `topic`."""
        if not self._kafka_config and not (self._data_directory / DATABASE_FILENAME).exists():
            return {}
        encoded_events = self._call_method(TopicMethod.READ_LATEST, topic.name)
        events = [_decode_event(topic, event_json) for event_json in encoded_events]
        return {event.key: event for event in events}

    def write_records(self, records: Sequence[RecordWrite]) -> None:
        """Write each event or tombstone to its topic, in order."""
        encoded_records = [_encode_record(record) for record in records]
        self._call_method(TopicMethod.WRITE_RECORDS, encoded_records)

    def _call_method(self, method: TopicMethod, argument: object) -> Any:
        """Run `method` in the embedded server if one is running, or else in this process."""
        if not self._kafka_config:
            with suppress(RpcUnavailableError):
                return call_method(self._data_directory / SOCKET_FILENAME, method, argument)
        return asyncio.run(self._run_locally(method, argument))

    async def _run_locally(self, method: TopicMethod, argument: object) -> object:
        transport = await self._open_transport()
        try:
            handler = _create_handlers(transport)[method]
            return await handler(argument)
        finally:
            await transport.close()

    async def _open_transport(self) -> Transport:
        if not self._kafka_config:
            return EmbeddedTransport(self._data_directory)
        from surtitle.streams.kafka.transport import KafkaTransport

        return await KafkaTransport.connect(self._kafka_config)

"""Tests of what the embedded transport keeps on disk."""

import pytest

from surtitle.schemas.events import Audio, Status
from surtitle.schemas.topics import AUDIO, STATUS
from surtitle.streams.embedded import event_log
from surtitle.streams.embedded.transport import EmbeddedTransport
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import TransportError

AUDIO_FRAME = Audio(meeting="m", track="t", epoch_ms=0, offset=0, data=b"private sound!")
GAP_STATUS = Status(meeting="m", kind="gap", message="stored")


@pytest.fixture
async def data_directory(tmp_path):
    """The directory of a closed transport that was sent `AUDIO_FRAME` and `GAP_STATUS`."""
    transport = EmbeddedTransport(tmp_path)
    await transport.send(AUDIO, AUDIO_FRAME)
    await transport.send(STATUS, GAP_STATUS)
    await transport.close()
    return tmp_path


async def test_reopened_log_replays_stored_events_without_audio(data_directory):
    transport = EmbeddedTransport(data_directory)
    events = [event async for event in replay_events(transport, [AUDIO, STATUS])]
    await transport.close()
    assert events == [GAP_STATUS]


async def test_audio_is_never_written_to_disk(data_directory):
    assert not any(AUDIO_FRAME.data in path.read_bytes() for path in data_directory.iterdir())


async def test_second_transport_on_same_directory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(event_log, "LOCK_TIMEOUT_S", 0)
    transport = EmbeddedTransport(tmp_path)
    with pytest.raises(TransportError, match="Each server needs its own"):
        EmbeddedTransport(tmp_path)
    await transport.close()

"""Tests of the inbox's ordering, backpressure and redelivery."""

import asyncio

from surtitle.schemas.topics import TOKENS, WORDS
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.embedded.stage_input import Inbox
from surtitle.streams.offsets import TopicPartition
from tests.support.faulty_stage import make_input_event

WORDS_PARTITION = TopicPartition(WORDS.name, 0)
TOKENS_PARTITION = TopicPartition(TOKENS.name, 0)


def connect_channel(inbox, capacity=0):
    """Attach a new queue to `inbox`, and return it. A `capacity` of 0 is unbounded."""
    channel = asyncio.Queue(capacity)
    inbox.rewind_to_committed(channel)
    return channel


async def read_event_numbers(inbox, channel, record_count):
    """Read `record_count` records from `channel`, and return their input event numbers."""
    async with run_in_background(inbox.feed_channel()):
        records = [await channel.get() for _ in range(record_count)]
    return [record.payload.utterance for record in records]


async def test_full_channel_blocks_sender_until_it_has_capacity():
    inbox = Inbox([WORDS])
    channel = connect_channel(inbox, capacity=1)
    assert inbox.put_event(WORDS, make_input_event(0)) is None
    acceptance_future = inbox.put_event(WORDS, make_input_event(1))
    assert not acceptance_future.done()
    await read_event_numbers(inbox, channel, record_count=2)
    assert acceptance_future.done()


async def test_new_event_does_not_overtake_blocked_events():
    inbox = Inbox([WORDS])
    channel = connect_channel(inbox, capacity=1)
    inbox.put_event(WORDS, make_input_event(0))
    inbox.put_event(WORDS, make_input_event(1))
    channel.get_nowait()
    inbox.put_event(WORDS, make_input_event(2))
    assert await read_event_numbers(inbox, channel, record_count=2) == [1, 2]


async def test_rewind_redelivers_uncommitted_events_in_arrival_order():
    inbox = Inbox([WORDS, TOKENS])
    connect_channel(inbox)
    for number, topic in enumerate([WORDS, TOKENS, WORDS, TOKENS]):
        inbox.put_event(topic, make_input_event(number))
    inbox.commit_offsets({WORDS_PARTITION: 1})
    channel = asyncio.Queue()
    position = inbox.rewind_to_committed(channel)
    assert position.start_offsets == {WORDS_PARTITION: 1, TOKENS_PARTITION: 0}
    assert await read_event_numbers(inbox, channel, record_count=3) == [1, 2, 3]


async def test_close_unblocks_senders():
    inbox = Inbox([WORDS])
    acceptance_future = inbox.put_event(WORDS, make_input_event(0))
    inbox.close()
    assert acceptance_future.done()

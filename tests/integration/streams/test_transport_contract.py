"""The behaviour that the embedded and the Kafka transport share."""

import asyncio

from surtitle.schemas.events import Meeting, Refinement, Status, Track
from surtitle.schemas.topics import SETTINGS, STATUS
from surtitle.streams.clock import get_time_ms
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.replay import replay_events
from surtitle.streams.transport import EndOfBacklog
from surtitle.streams.views.registry import Views
from tests.support.waiting import collect_until

# More than one page of the embedded log and one batch of the Kafka reader.
EVENTS_PER_MEETING = 600


def make_status(meeting, message):
    return Status(meeting=meeting, kind="gap", message=message)


async def test_follow_with_key_yields_backlog_in_order_then_live_events(transport):
    backlog = [make_status("b", str(index)) for index in range(EVENTS_PER_MEETING)]
    live_status = make_status("b", "live")
    deliveries = []
    for status in backlog:
        deliveries.append(transport.send(STATUS, make_status("a", status.message)))
        deliveries.append(transport.send(STATUS, status))
    await asyncio.gather(*deliveries)

    def send_live_events_after_backlog(items):
        if isinstance(items[-1], EndOfBacklog):
            transport.send(STATUS, make_status("a", "other"))
            transport.send(STATUS, live_status)
        # The backlog, its end marker and one live event.
        return len(items) == EVENTS_PER_MEETING + 2

    stream = transport.follow([STATUS], key="default/b")
    *stored_items, _end_of_backlog, live_item = await collect_until(
        stream, send_live_events_after_backlog
    )
    assert stored_items == backlog
    assert live_item == live_status


async def test_replay_ends_while_topic_stays_busy(transport):
    async def send_continuously():
        while True:
            await transport.send(STATUS, make_status("a", "more"))
            await asyncio.sleep(0.01)

    await transport.send(STATUS, make_status("a", "first"))
    async with run_in_background(send_continuously()):
        events = [event async for event in replay_events(transport, [STATUS], key="default/a")]
    assert events[0] == make_status("a", "first")


async def test_replay_with_since_ms_omits_older_events(transport):
    await transport.send(STATUS, make_status("a", "old"))
    await asyncio.sleep(0.02)
    since_ms = get_time_ms()
    await transport.send(STATUS, make_status("a", "new"))
    events = [event async for event in replay_events(transport, [STATUS], since_ms=since_ms)]
    assert events == [make_status("a", "new")]


async def test_compacted_topic_yields_latest_settings_even_when_followed_from_now(transport):
    await transport.send(SETTINGS, Meeting(meeting="a", translate_to=["de"]))
    await transport.send(SETTINGS, Meeting(meeting="b", translate_to=["de"]))
    await transport.send(SETTINGS, Meeting(meeting="a", translate_to=["fr"]))
    await transport.delete(SETTINGS, "default/b")
    views = Views()
    stream = transport.follow([SETTINGS], since_ms=None)
    for item in await collect_until(stream, lambda items: isinstance(items[-1], EndOfBacklog)):
        views.apply(item, now_ms=0)
    assert views.subscriptions.get_target_languages(Meeting(meeting="a")) == {"fr"}
    assert views.subscriptions.get_target_languages(Meeting(meeting="b")) == set()


async def test_deleted_track_settings_apply_only_to_earlier_utterances(transport):
    track = Track(meeting="m", track="t", person="p", translate_to=["de"])
    views = Views()
    async with run_in_background(views.follow(transport)):
        await views.ready.wait()
        earlier_event = Refinement(**track.track_ids, utterance=get_time_ms())
        await transport.send(SETTINGS, track)
        await views.wait_until(lambda: track.key in views.settings)
        await transport.delete(SETTINGS, track.key)
        await views.wait_until(lambda: track.key not in views.settings)
    later_event = Refinement(**track.track_ids, utterance=get_time_ms() + 1)
    assert views.settings.get_track(earlier_event).person == "p"
    assert views.subscriptions.get_target_languages(earlier_event) == {"de"}
    assert views.settings.get_track(later_event).person is None
    assert views.subscriptions.get_target_languages(later_event) == set()

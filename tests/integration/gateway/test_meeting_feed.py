"""What a viewer receives on reconnecting after an erasure or the end of the meeting."""

import msgspec

from surtitle.schemas.events import Erasure, Update
from surtitle.schemas.topics import SUBTITLES
from surtitle.schemas.transcript import Transcript, interpolate_word_times
from surtitle.streams.clock import get_time_ms
from tests.support.in_process_gateway import MEETING, PERSON, run_gateway
from tests.support.texts import BUDGET

RECEIVE_TIMEOUT_S = 20


def make_final_update(start_ms):
    return Update(
        meeting=MEETING,
        track=PERSON,
        person=PERSON,
        utterance=start_ms,
        end_ms=start_ms,
        language="en",
        index=0,
        committed=interpolate_word_times(BUDGET, start_ms, start_ms),
        final=True,
        model="asr",
    )


async def receive_snapshot_of_ended_meeting(transport):
    """End the meeting, connect a viewer, and return its events up to the first status."""
    async with run_gateway(transport) as gateway:
        await gateway.client.request("PUT", "", {"ended": True})
        async with gateway.client.connect_websocket("subtitles") as websocket:
            events = []
            while True:
                event = await websocket.receive_json(timeout=RECEIVE_TIMEOUT_S)
                events.append(event)
                if event["type"] == "status":
                    return events


async def test_viewer_of_ended_meeting_receives_ended_status(shared_transport):
    events = await receive_snapshot_of_ended_meeting(shared_transport)
    assert events[-1]["kind"] == "ended"


async def test_reconnecting_viewer_receives_missed_erasure(shared_transport):
    now_ms = get_time_ms()
    erased_update = make_final_update(now_ms - 1000)
    erasure = Erasure(meeting=MEETING, at_ms=now_ms, person=PERSON)
    later_update = make_final_update(now_ms + 1)
    for event in (erased_update, erasure, later_update):
        await shared_transport.send(SUBTITLES, event)
    viewer_transcript = Transcript()
    viewer_transcript.apply(erased_update)

    *subtitle_events, _ended_status = await receive_snapshot_of_ended_meeting(shared_transport)
    for event in subtitle_events:
        viewer_transcript.apply(msgspec.convert(event, SUBTITLES.event_union))

    utterance_ids = [line.latest.utterance for line in viewer_transcript.get_lines()]
    assert utterance_ids == [later_update.utterance]

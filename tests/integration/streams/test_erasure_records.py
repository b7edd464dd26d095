"""Tests of how both transports store erasures and erased profiles."""

from surtitle.schemas.coaching import MeetingSpeechStats, Profile
from surtitle.schemas.events import Erasure
from surtitle.schemas.topics import ERASURES, PROFILES
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.replay import read_table
from surtitle.streams.views.registry import Views
from tests.support.sink_events import NOW_MS, build_final_update
from tests.support.texts import GREETING


async def test_views_started_after_erasure_contain_it(transport):
    await transport.send(ERASURES, Erasure(tenant="t", meeting="m", at_ms=NOW_MS))
    views = Views()

    async with run_in_background(views.follow(transport)):
        await views.ready.wait()

    assert views.erasures.is_event_erased(build_final_update("t", GREETING))


async def test_profile_without_statistics_is_tombstone(transport):
    stats = MeetingSpeechStats("m", "en", NOW_MS)
    await transport.send(PROFILES, Profile(person="a", tallies=[stats]))
    assert await read_table(transport, PROFILES)

    await transport.send(PROFILES, Profile(person="a"))

    assert await read_table(transport, PROFILES) == {}

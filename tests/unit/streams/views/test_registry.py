"""Tests of how the views reflect the items applied to them."""

import asyncio

import pytest

from surtitle.schemas.events import (
    LanguageSubscription,
    LoadLevelPin,
    LoadReport,
    Meeting,
    RtpConfig,
    Track,
)
from surtitle.schemas.topics import PINS, SETTINGS
from surtitle.streams.transport import Tombstone
from surtitle.streams.views.cluster_load import REPORT_TTL_MS
from surtitle.streams.views.registry import Views
from surtitle.streams.views.subscriptions import MAX_LANGUAGES_PER_MEETING, SUBSCRIPTION_TTL_MS

MEETING = Meeting(meeting="m")
LOAD_LEVEL_PIN = LoadLevelPin(stage="asr", level=2)
LOAD_REPORT = LoadReport(stage="asr", worker="w", at_ms=0, level=0, lag_messages=0, lag_ms=0)
SSRC = 7


@pytest.fixture
def views():
    return Views()


def test_tombstone_removes_key_from_table(views):
    views.apply(LOAD_LEVEL_PIN, now_ms=0)
    assert dict(views.pins) == {"asr": LOAD_LEVEL_PIN}
    views.apply(Tombstone(PINS, LOAD_LEVEL_PIN.key, at_ms=0), now_ms=0)
    assert dict(views.pins) == {}


def test_ssrc_stays_with_first_track_that_registered_it(views):
    first_track = Track(meeting="m", track="first", rtp=RtpConfig(SSRC))
    second_track = Track(meeting="m", track="second", rtp=RtpConfig(SSRC))
    views.apply(first_track, now_ms=0)
    views.apply(second_track, now_ms=0)
    views.apply(Tombstone(SETTINGS, second_track.key, at_ms=0), now_ms=0)
    assert views.settings.get_track_by_ssrc(SSRC) is first_track


def test_deleted_track_is_removed_from_meeting_index(views):
    track = Track(meeting="m", track="t", rtp=RtpConfig(SSRC))
    views.apply(track, now_ms=0)
    views.apply(Tombstone(SETTINGS, track.key, at_ms=0), now_ms=0)
    assert views.settings.get_meeting_records(track) == {}


def test_deleted_track_is_removed_from_ssrc_index(views):
    track = Track(meeting="m", track="t", rtp=RtpConfig(SSRC))
    views.apply(track, now_ms=0)
    views.apply(Tombstone(SETTINGS, track.key, at_ms=0), now_ms=0)
    assert views.settings.get_track_by_ssrc(SSRC) is None


def test_subscription_expires_unless_renewed(views):
    views.apply(LanguageSubscription(meeting="m", language="de"), now_ms=0)
    views.apply(LanguageSubscription(meeting="m", language="fr"), now_ms=0)
    views.apply(LanguageSubscription(meeting="m", language="fr"), now_ms=1)
    views.apply(LOAD_REPORT, now_ms=SUBSCRIPTION_TTL_MS)
    assert views.subscriptions.get_subscribed_languages(MEETING) == {"fr"}


def test_subscriptions_beyond_meeting_limit_are_ignored(views):
    for index in range(MAX_LANGUAGES_PER_MEETING + 1):
        views.apply(LanguageSubscription(meeting="m", language=f"x{index}"), now_ms=0)
    assert len(views.subscriptions.get_subscribed_languages(MEETING)) == MAX_LANGUAGES_PER_MEETING


def test_load_report_expires_after_ttl(views):
    views.apply(LOAD_REPORT, now_ms=0)
    assert views.cluster_load.get_reports(REPORT_TTL_MS - 1) == [LOAD_REPORT]
    assert views.cluster_load.get_reports(REPORT_TTL_MS) == []


async def test_wait_until_returns_once_an_item_satisfies_predicate(views):
    asyncio.get_running_loop().call_soon(views.apply, LOAD_LEVEL_PIN, 0)
    await views.wait_until(lambda: views.get_record(PINS, LOAD_LEVEL_PIN.key) is not None)
    assert views.get_record(PINS, LOAD_LEVEL_PIN.key) == LOAD_LEVEL_PIN

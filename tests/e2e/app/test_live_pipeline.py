"""Audio in and subtitles out, through the client, on both transports."""

import asyncio
from typing import NamedTuple

import pytest

from surtitle.client import connect
from surtitle.schemas.events import Status, Update
from tests.support.events import merge_transcript
from tests.support.identifiers import make_meeting_name
from tests.support.live_captions import get_final_text, stream_in_real_time
from tests.support.processes import fetch_text
from tests.support.speech import make_silence, synthesize_speech
from tests.support.texts import BUDGET, GREETING, WEATHER, assert_transcript_matches
from tests.support.waiting import collect_until

UNSUPPORTED_LANGUAGE = "tlh"
# The guest starts after the host, while the host is still speaking.
GUEST_DELAY_S = 1


class RecordedMeeting(NamedTuple):
    """A meeting's name, and the events that a follower received."""

    name: str
    events: list


def has_both_translations(events):
    """Return whether both speakers' lines are final in German and in French."""
    german_text = get_final_text(events, "de")
    french_text = get_final_text(events, "fr")
    has_german = "heute" in german_text and "regnen" in german_text
    has_french = "hui" in french_text and "demain" in french_text
    return has_german and has_french


def get_statuses(events):
    return [event for event in events if isinstance(event, Status)]


async def record_two_speakers(server):
    meeting = make_meeting_name()
    host_pcm = stream_in_real_time(synthesize_speech(BUDGET))
    guest_pcm = stream_in_real_time(make_silence(GUEST_DELAY_S), synthesize_speech(WEATHER, "john"))
    track_options = {"meeting": meeting, "languages": ["EN-us"], "translate_to": ["de", "fr"]}
    async with connect(**server.client_settings) as client:
        await asyncio.gather(
            client.speak(host_pcm, track="a", speaker="Host", **track_options),
            client.speak(guest_pcm, track="b", speaker="Guest", **track_options),
        )
        events = await collect_until(client.follow(meeting), has_both_translations)
    return RecordedMeeting(meeting, events)


async def record_unsupported_translation(server):
    def has_caption_and_status(events):
        return bool(get_final_text(events)) and bool(get_statuses(events))

    meeting = make_meeting_name()
    pcm = stream_in_real_time(synthesize_speech(GREETING))
    async with connect(**server.client_settings) as client:
        await client.speak(pcm, meeting=meeting, track="a", translate_to=[UNSUPPORTED_LANGUAGE])
        events = await collect_until(client.follow(meeting), has_caption_and_status)
    return RecordedMeeting(meeting, events)


@pytest.fixture(scope="module")
def two_speaker_meeting(module_server):
    """Two overlapping speakers, translated into German and French."""
    return asyncio.run(record_two_speakers(module_server))


@pytest.fixture(scope="module")
def german_updates(two_speaker_meeting):
    updates = [event for event in two_speaker_meeting.events if isinstance(event, Update)]
    return [update for update in updates if update.language == "de"]


@pytest.fixture(scope="module")
def untranslatable_meeting(module_server):
    """One speaker, with a target language that no model supports."""
    return asyncio.run(record_unsupported_translation(module_server))


def test_overlapping_speakers_are_captioned_separately(two_speaker_meeting):
    events = two_speaker_meeting.events
    assert_transcript_matches(get_final_text(events, speaker="Host"), BUDGET)
    assert_transcript_matches(get_final_text(events, speaker="Guest"), WEATHER)


def test_lines_are_ordered_by_start_of_speech(two_speaker_meeting):
    first_line = merge_transcript(two_speaker_meeting.events).get_lines()[0]
    assert first_line.latest.speaker == "Host"


def test_translation_has_tentative_words_during_speech(german_updates):
    assert any(update.tentative for update in german_updates)


def test_translation_updates_include_model_name(german_updates):
    assert all(update.model for update in german_updates)


def test_translation_updates_include_source_language(german_updates):
    assert {update.source_language for update in german_updates} == {"en"}


@pytest.mark.usefixtures("two_speaker_meeting")
def test_metrics_report_translation_delay(module_server):
    metrics = fetch_text(f"{module_server.url}/metrics")
    assert 'surtitle_stage_delay_seconds_count{stage="translation"}' in metrics


def test_metrics_do_not_contain_meeting_name(module_server, two_speaker_meeting):
    assert two_speaker_meeting.name not in fetch_text(f"{module_server.url}/metrics")


@pytest.mark.usefixtures("two_speaker_meeting")
def test_log_does_not_contain_speech(module_server):
    assert "budget" not in module_server.read_log()


def test_unsupported_pair_reports_one_error_with_attempted_models(untranslatable_meeting):
    (status,) = get_statuses(untranslatable_meeting.events)
    assert status.kind == "error"
    assert status.language == UNSUPPORTED_LANGUAGE
    assert "opus-mt-en-tlh" in status.message
    assert "m2m100_418M" in status.message


def test_unsupported_pair_does_not_stop_captions(untranslatable_meeting):
    assert_transcript_matches(get_final_text(untranslatable_meeting.events), GREETING)


async def test_late_viewer_receives_each_earlier_line_once(server, server_api_client, meeting):
    earlier_pcm = stream_in_real_time(synthesize_speech(GREETING))
    later_pcm = stream_in_real_time(synthesize_speech(WEATHER))
    async with connect(url=server.url) as client:
        await client.speak(earlier_pcm, meeting=meeting, track="a")
        async with server_api_client.connect_websocket("subtitles") as websocket:
            await client.speak(later_pcm, meeting=meeting, track="a")
            events = [await websocket.receive_json()]
            while events[-1]["type"] != "flushed":
                events.append(await websocket.receive_json())

    first_event = events[0]
    assert first_event["final"]
    assert first_event["index"] == 0
    word_texts = []
    for event in events:
        word_texts.extend(word["text"] for word in event.get("committed", []))
    assert_transcript_matches("".join(word_texts), f"{GREETING} {WEATHER}")

"""Tests of `surtitle privacy` against a running server, on both transports."""

import asyncio
import json
from functools import partial
from typing import NamedTuple

import msgspec
import pytest

from surtitle.flywheel.topic_client import EventWrite
from surtitle.ipc.topics import SharedTopics
from surtitle.schemas.events import AlignedUtterance, Update
from surtitle.schemas.topics import TRANSLATIONS, WORDS
from surtitle.settings import Settings
from tests.support.api_client import open_api_client
from tests.support.identifiers import make_meeting_name
from tests.support.processes import run_command
from tests.support.sink_events import build_german_translation
from tests.support.texts import PLAN
from tests.support.waiting import wait_until

ERASED_WORD = "zebra"


class ErasureObservations(NamedTuple):
    """The outputs from before and after one of a meeting's two speakers is erased."""

    export_before: dict
    erase_report: dict
    export_after: dict
    api_responses_after: str
    embedded_topic_bytes_after: bytes


async def run_privacy_command(settings, action, person):
    """Return the command's JSON output without its empty values."""
    result = await asyncio.to_thread(run_command, "privacy", action, "--person", person, **settings)
    return {key: value for key, value in json.loads(result.stdout).items() if value}


async def export_if_stored(settings, person, row_count):
    """Return the person's export if it has `row_count` line rows and speech rows, or else None."""
    export = await run_privacy_command(settings, "export", person)
    for table in ("line_log", "speech_log"):
        if len(export.get(table, [])) != row_count:
            return None
    return export


def build_late_records(update, german_text):
    """Return the records that lagging translation and alignment stages would still write."""
    aligned_utterance = AlignedUtterance(
        **update.track_ids, utterance=update.utterance + 1, language="en", words=update.committed
    )
    return [
        EventWrite(TRANSLATIONS, build_german_translation(update, german_text)),
        EventWrite(WORDS, aligned_utterance),
    ]


async def run_erasure_scenario(server):
    """Store the lines of two speakers, erase one speaker, and write late records for both."""
    settings = {"data_dir": server.data_dir}
    if "broker" in server.client_settings:
        settings |= server.client_settings
    meeting = make_meeting_name()
    erased_person = f"{meeting}-a"
    kept_person = f"{meeting}-b"

    async with open_api_client(server.url, meeting) as client:
        speaker_client = await client.create_client_with_role("speaker", person=erased_person)
        await speaker_client.request("PUT", "me", {"consent": True})
        await client.send_text_lines(
            f"I will send the {ERASED_WORD} report.", person=erased_person, track=erased_person
        )
        await client.send_text_lines(PLAN, person=kept_person, track=kept_person)
        updates = msgspec.convert(await client.wait_for_lines(2), list[Update])
        updates_by_track = {update.track: update for update in updates}
        await client.request("POST", "minutes")

        export_before = await wait_until(
            partial(export_if_stored, settings, erased_person, row_count=1)
        )
        erase_report = await run_privacy_command(settings, "erase", erased_person)

        # The kept person's records come last. Once they are stored, all have been processed.
        late_records = [
            *build_late_records(updates_by_track[erased_person], f"Der {ERASED_WORD} Bericht"),
            *build_late_records(updates_by_track[kept_person], "Der Plan"),
        ]
        topics = SharedTopics(Settings(**settings))
        await asyncio.to_thread(topics.write_records, late_records)
        await wait_until(partial(export_if_stored, settings, kept_person, row_count=2))

        export_after = await run_privacy_command(settings, "export", erased_person)
        api_responses = [
            await client.request("GET", path) for path in ("transcript", "history", "minutes")
        ]
    topic_paths = server.data_dir.glob("topics.sqlite*")
    return ErasureObservations(
        export_before=export_before,
        erase_report=erase_report,
        export_after=export_after,
        api_responses_after=json.dumps(api_responses),
        embedded_topic_bytes_after=b"".join(path.read_bytes() for path in topic_paths),
    )


@pytest.fixture(scope="module")
def observations(module_server):
    return asyncio.run(run_erasure_scenario(module_server))


def test_export_includes_lines_of_person(observations):
    export = observations.export_before

    assert ERASED_WORD in export["line_log"][0]["text"]


def test_export_includes_consent_of_person(observations):
    export = observations.export_before

    assert export["people"][0]["consent"]


def test_export_includes_minutes_of_person(observations):
    export = observations.export_before

    assert ERASED_WORD in json.dumps(export["minutes"])


def test_export_excludes_speech_of_other_people(observations):
    assert PLAN not in json.dumps(observations.export_before)


def test_erase_reports_deleted_row_count(observations):
    assert observations.erase_report["rows"]["line_log"] == 1


def test_export_is_empty_after_erase_and_late_events(observations):
    assert observations.export_after == {}


def test_erase_removes_only_erased_speech_from_api_responses(observations):
    assert ERASED_WORD not in observations.api_responses_after
    assert PLAN in observations.api_responses_after


def test_erase_removes_speech_from_embedded_topic_files(observations):
    assert ERASED_WORD.encode() not in observations.embedded_topic_bytes_after

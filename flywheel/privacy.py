"""Exports or erases all data of a person or a meeting, in the store and in the topics."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from surtitle.flywheel.clickhouse import Row, Store
from surtitle.flywheel.data_subject import (
    EVENT_TABLES,
    PERSONAL_DATA_TABLES,
    DataSubject,
    build_row_filter,
    count_rows,
    create_id_hasher,
    delete_subject_rows,
    pseudonymize_subject,
)
from surtitle.flywheel.registry import get_registered_model_name
from surtitle.flywheel.tables import DATASET_TABLE, ERASURE_TABLE, EXAMPLE_TABLE
from surtitle.flywheel.topic_client import EventWrite, RecordWrite, TombstoneWrite, TopicClient
from surtitle.schemas.coaching import Minutes, Profile
from surtitle.schemas.events import Erasure, Event, Track
from surtitle.schemas.topics import (
    CATALOGUE,
    ERASURES,
    GLOSSARIES,
    MINUTES,
    PEOPLE,
    PROFILES,
    SETTINGS,
    Topic,
)
from surtitle.streams.clock import get_time_ms

PERSONAL_DATA_TOPICS = (SETTINGS, GLOSSARIES, PEOPLE, PROFILES, MINUTES)
PERSON_TRACKS_QUERY = """SELECT DISTINCT meeting, track FROM line_log
    WHERE tenant = {tenant:String} AND person = {person:String}"""

type _TracksByMeeting = Mapping[str, set[str]]


class _MatchedRecord(NamedTuple):
    """A record of a compacted topic that contains data of a subject."""

    topic: Topic
    key: str
    exported_event: Event | None
    """The part of the record that the subject's export includes."""
    remaining_event: Event | None
    """The record without the subject's data, or None if nothing remains."""


def export_subject_data(store: Store, topics: TopicClient, subject: DataSubject) -> Row:
    """Return the subject's rows by table, its records by topic, and the models trained on it."""
    exported_data: Row = {}
    for table in PERSONAL_DATA_TABLES:
        row_filter = build_row_filter(store, subject, table)
        sql = f"SELECT * FROM {table} FINAL WHERE {row_filter.condition}"
        exported_data[table] = store.run_query(sql, **row_filter.parameters)
    for record in _find_records(topics, subject, _find_person_tracks(store, subject)):
        exported_events = exported_data.setdefault(record.topic.name, [])
        if record.exported_event is not None:
            exported_events.append(record.exported_event)
    exported_data["models_trained_on_it"] = _find_trained_models(store, subject)
    return exported_data


def erase_subject_data(
    store: Store, topics: TopicClient, subject: DataSubject, training_directory: Path
) -> Row:
    """Erase the subject's data. Return the row and record counts, and the models trained on it.

    The store is erased last, because its rows locate the rest of the data. The call can therefore
    be repeated after a failure.
    """
    model_names = set(_find_trained_models(store, subject))
    person_tracks = _find_person_tracks(store, subject)
    records = _find_records(topics, subject, person_tracks)
    # Count before publishing, because the sink also deletes rows when it reads an erasure.
    row_counts = {
        table: count_rows(store, table, build_row_filter(store, subject, table))
        for table in PERSONAL_DATA_TABLES
    }
    _publish_erasures(topics, _build_erasures(subject, person_tracks, records), records)

    # A training run copies event rows to examples, and both to data sets. Each step below is
    # followed by a row in `erasure_log`. A copy that is written before that row is deleted by the
    # next step, and a copy that is written after it by the run's `ErasureMonitor`.
    hash_id = create_id_hasher(store, subject.tenant)
    erasure_row = pseudonymize_subject(subject, hash_id)._asdict()
    delete_subject_rows(store, subject, EVENT_TABLES)
    store.insert_rows(ERASURE_TABLE, [erasure_row])
    delete_subject_rows(store, subject, [EXAMPLE_TABLE])
    store.insert_rows(ERASURE_TABLE, [erasure_row])

    # A concurrent run may have registered a model since the first query.
    model_names.update(_find_trained_models(store, subject))
    _delete_checkpoints(store, subject, training_directory)
    delete_subject_rows(store, subject, [DATASET_TABLE])
    return {
        "rows": row_counts,
        "records": len(records),
        "models_trained_on_it": sorted(model_names),
    }


def _find_trained_models(store: Store, subject: DataSubject) -> list[str]:
    """Return the registered models whose training set has an example of `subject`."""
    row_filter = build_row_filter(store, subject, DATASET_TABLE)
    datasets_query = f"""SELECT task, version FROM dataset_log
        WHERE split = 'train' AND {row_filter.condition}"""
    sql = f"""SELECT DISTINCT model FROM run_log WHERE tenant = {{tenant:String}} AND model != ''
        AND (task, dataset) IN ({datasets_query}) ORDER BY model"""
    return [row["model"] for row in store.run_query(sql, **row_filter.parameters)]


def _delete_checkpoints(store: Store, subject: DataSubject, training_directory: Path) -> None:
    """Delete the unregistered weights that interrupted runs trained on the subject's data."""
    row_filter = build_row_filter(store, subject, DATASET_TABLE)
    sql = f"SELECT DISTINCT task, version FROM dataset_log WHERE {row_filter.condition}"
    for row in store.run_query(sql, **row_filter.parameters):
        task_directory = training_directory / get_registered_model_name(subject.tenant, row["task"])
        for checkpoint_directory in task_directory.glob(f"{row['version']}-*"):
            shutil.rmtree(checkpoint_directory, ignore_errors=True)


def _find_person_tracks(store: Store, subject: DataSubject) -> _TracksByMeeting:
    """Return the tracks that have stored lines of `subject.person`, if it names a person."""
    tracks_by_meeting: dict[str, set[str]] = {}
    if subject.person:
        rows = store.run_query(PERSON_TRACKS_QUERY, tenant=subject.tenant, person=subject.person)
        for row in rows:
            tracks_by_meeting.setdefault(row["meeting"], set()).add(row["track"])
    return tracks_by_meeting


def _find_records(
    topics: TopicClient, subject: DataSubject, person_tracks: _TracksByMeeting
) -> list[_MatchedRecord]:
    records = []
    for topic in PERSONAL_DATA_TOPICS:
        for event in topics.read_latest(topic).values():
            record = _match_record(topic, event, subject, person_tracks)
            if record is not None:
                records.append(record)
    return records


def _match_record(
    topic: Topic, event: Any, subject: DataSubject, person_tracks: _TracksByMeeting
) -> _MatchedRecord | None:
    """Return the subject's part of `event`, or None if `event` has no data of `subject`."""
    if event.tenant != subject.tenant:
        return None
    if _is_owned_by_subject(event, subject):
        return _MatchedRecord(topic, event.key, exported_event=event, remaining_event=None)
    if isinstance(event, Profile):
        return _match_profile(event, subject.meeting)
    if isinstance(event, Minutes):
        return _match_minutes(event, person_tracks.get(event.meeting, set()))
    return None


def _is_owned_by_subject(event: Event, subject: DataSubject) -> bool:
    if subject.person:
        return getattr(event, "person", None) == subject.person
    return getattr(event, "meeting", None) == subject.meeting


def _match_profile(profile: Profile, meeting: str | None) -> _MatchedRecord | None:
    """Match the statistics of `meeting` in a profile. A meeting's export does not include them."""
    remaining_stats = [stats for stats in profile.tallies if stats.meeting != meeting]
    if len(remaining_stats) == len(profile.tallies):
        return None
    remaining_profile = replace(profile, tallies=remaining_stats)
    return _MatchedRecord(
        PROFILES, profile.key, exported_event=None, remaining_event=remaining_profile
    )


def _match_minutes(minutes: Minutes, tracks: set[str]) -> _MatchedRecord | None:
    """Match the items of `minutes` that cite a line of one of `tracks`."""
    matched_items = []
    remaining_items = []
    for item in minutes.items:
        if any(citation.track in tracks for citation in item.lines):
            matched_items.append(item)
        else:
            remaining_items.append(item)
    if not matched_items:
        return None
    return _MatchedRecord(
        MINUTES,
        minutes.key,
        exported_event=replace(minutes, items=matched_items),
        remaining_event=replace(minutes, items=remaining_items),
    )


def _build_erasures(
    subject: DataSubject, person_tracks: _TracksByMeeting, records: Sequence[_MatchedRecord]
) -> list[Erasure]:
    """Return one erasure for each meeting that has data of `subject`.

    A person's meetings are those of their stored lines, their track settings and their profile.
    """
    tracks_by_meeting = defaultdict[str, set[str]](set)
    if subject.meeting:
        tracks_by_meeting[subject.meeting] = set()
    if subject.person:
        for meeting, tracks in person_tracks.items():
            tracks_by_meeting[meeting].update(tracks)
        for record in records:
            match record.exported_event:
                case Track() as track:
                    tracks_by_meeting[track.meeting].add(track.track)
                case Profile() as profile:
                    for stats in profile.tallies:
                        tracks_by_meeting.setdefault(stats.meeting, set())
    return [
        Erasure(
            tenant=subject.tenant,
            meeting=meeting,
            at_ms=get_time_ms(),
            person=subject.person,
            tracks=sorted(tracks),
        )
        for meeting, tracks in sorted(tracks_by_meeting.items())
    ]


def _publish_erasures(
    topics: TopicClient, erasures: Sequence[Erasure], records: Sequence[_MatchedRecord]
) -> None:
    # 1. Write the `erasures` topic first, so that no stage writes the data again.
    writes: list[RecordWrite] = [EventWrite(ERASURES, erasure) for erasure in erasures]
    # 2. Delete or rewrite the compacted records.
    for record in records:
        if record.remaining_event is None:
            writes.append(TombstoneWrite(record.topic, record.key))
        else:
            writes.append(EventWrite(record.topic, record.remaining_event))
    # 3. Append the erasures to the data topics, so that consumers drop the preceding events.
    data_topics = [
        topic for topic in CATALOGUE if Erasure in topic.event_types and topic is not ERASURES
    ]
    for erasure in erasures:
        writes.extend(EventWrite(topic, erasure) for topic in data_topics)
    topics.write_records(writes)

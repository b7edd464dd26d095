"""The topic definitions, and the serialization of events as Kafka records."""

import operator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import msgspec

from surtitle.errors import InvalidEventError
from surtitle.schemas.coaching import (
    AnnotatedUtterance,
    Hint,
    Minutes,
    PersonSettings,
    Profile,
    Rating,
)
from surtitle.schemas.events import (
    AlignedUtterance,
    Audio,
    Correction,
    DeadLetter,
    Erasure,
    Event,
    Flushed,
    LanguageSubscription,
    LoadLevelPin,
    LoadReport,
    Meeting,
    MeetingEvent,
    Refinement,
    Status,
    Track,
    Update,
    Utterance,
)
from surtitle.schemas.glossary import Glossary
from surtitle.schemas.rollouts import Rollout, ShadowTrial
from surtitle.schemas.validation import DECODE_ERRORS

MINUTE_MS = 60_000
DAY_MS = 24 * 60 * MINUTE_MS
WEEK_MS = 7 * DAY_MS

_SHORT_RETENTION_MS = 5 * MINUTE_MS
_MAX_ERROR_LENGTH = 300
# The headers of a binary record whose values are JSON arrays.
_JSON_HEADER_NAMES = ("words", "filled_pauses")

type Headers = list[tuple[str, bytes]]


class Record(NamedTuple):
    """A serialized event."""

    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(frozen=True, eq=False)
class Topic:
    """A topic's configuration and codec. Topics are compared by identity."""

    name: str
    event_types: tuple[type[Event], ...]
    retention_ms: int | None
    """None for a compacted topic, which keeps the latest record of each key."""
    _: KW_ONLY
    is_keyed_by_meeting: bool = False
    """Whether track events use their meeting's key, so that a meeting is in one partition."""
    is_binary: bool = False
    """Whether the record value is the event's `data`, with the other fields in headers."""
    is_partitioned: bool = True
    is_stateful: bool = False
    """Whether every event stays in effect until it expires."""

    @property
    def is_compacted(self) -> bool:
        return self.retention_ms is None

    @property
    def is_read_from_beginning(self) -> bool:
        """Whether a consumer needs all retained records to reconstruct the current state."""
        return self.is_stateful or self.is_compacted

    @cached_property
    def event_union(self) -> Any:
        """The tagged union of `event_types`."""
        return reduce(operator.or_, self.event_types)

    @cached_property
    def _json_decoder(self) -> msgspec.json.Decoder[Event]:
        return msgspec.json.Decoder(self.event_union)

    def get_key(self, event: Event) -> str:
        """Return the record key of `event` on this topic."""
        if self.is_keyed_by_meeting and isinstance(event, MeetingEvent):
            return event.meeting_key
        return event.key

    def encode(self, event: Event) -> Record:
        """Serialize `event` as a record of this topic."""
        key = self.get_key(event).encode()
        if self.is_binary:
            return _encode_binary_record(key, event)
        return _encode_json_record(key, event)

    def decode(self, record: Record) -> Event:
        """Deserialize and validate `record`. Raises `InvalidEventError` if it is malformed."""
        value = record.value or b""
        try:
            if self.is_binary:
                return _decode_binary_record(self.event_types[0], value, record.headers)
            return self._json_decoder.decode(value)
        except DECODE_ERRORS as error:
            raise InvalidEventError(str(error)[:_MAX_ERROR_LENGTH]) from None

    def build_json_schema(self) -> dict[str, Any]:
        return msgspec.json.schema(self.event_union)


def _encode_json_record(key: bytes, event: Event) -> Record:
    headers: Headers = []
    if isinstance(event, Update):
        # Lets a consumer skip other languages without parsing the value.
        headers.append(("language", event.language.encode()))
    value = None if event.is_tombstone else msgspec.json.encode(event)
    return Record(key, value, headers)


def _encode_binary_record(key: bytes, event: Event) -> Record:
    """Serialize `event.data` as the value, and every other non-null field as a header."""
    fields = msgspec.structs.asdict(event)
    data = fields.pop("data")
    headers = [(name, _encode_header(value)) for name, value in fields.items() if value is not None]
    return Record(key, data, headers)


def _encode_header(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return msgspec.json.encode(value)


def _decode_binary_record(event_type: type[Event], data: bytes, headers: Headers) -> Event:
    """Build an `event_type` from a record that `_encode_binary_record` serialized."""
    field_names = event_type.__struct_fields__
    fields: dict[str, Any] = {}
    for name, value in headers:
        # Kafka allows null header values, and tracing adds headers that are not fields.
        if name in field_names and value is not None:
            fields[name] = value.decode()
    for name in _JSON_HEADER_NAMES:
        if name in fields:
            fields[name] = msgspec.json.decode(fields[name])
    fields["data"] = data
    return msgspec.convert(fields, event_type, strict=False)


# The captioning and coaching pipeline.
AUDIO = Topic("audio", (Audio,), _SHORT_RETENTION_MS, is_binary=True)
UTTERANCES = Topic("utterances", (Utterance,), _SHORT_RETENTION_MS, is_binary=True)
TOKENS = Topic("tokens", (Update, Flushed), DAY_MS)
TRANSLATIONS = Topic("translations", (Update, Correction), DAY_MS, is_keyed_by_meeting=True)
WORDS = Topic("words", (AlignedUtterance, Refinement), DAY_MS, is_keyed_by_meeting=True)
SUBTITLES = Topic(
    "subtitles",
    (Update, Flushed, Refinement, Correction, Erasure),
    WEEK_MS,
    is_keyed_by_meeting=True,
)
FILLERS = Topic("fillers", (AnnotatedUtterance, Erasure), WEEK_MS, is_keyed_by_meeting=True)
FEEDBACK = Topic("feedback", (Hint, Erasure), WEEK_MS, is_keyed_by_meeting=True)

# User feedback and model evaluation.
CORRECTIONS = Topic("corrections", (Correction,), WEEK_MS, is_keyed_by_meeting=True)
RATINGS = Topic("ratings", (Rating, Erasure), WEEK_MS, is_keyed_by_meeting=True)
TRIALS = Topic("trials", (ShadowTrial, Erasure), DAY_MS, is_keyed_by_meeting=True)

# Control events.
ERASURES = Topic("erasures", (Erasure,), WEEK_MS, is_partitioned=False, is_stateful=True)
STATUS = Topic("status", (Status,), WEEK_MS, is_keyed_by_meeting=True)
WISHES = Topic("wishes", (LanguageSubscription,), _SHORT_RETENTION_MS, is_partitioned=False)
LOAD = Topic("load", (LoadReport,), _SHORT_RETENTION_MS, is_partitioned=False)
DEAD_LETTERS = Topic("dead-letters", (DeadLetter,), WEEK_MS, is_partitioned=False)

# Compacted topics.
SETTINGS = Topic("settings", (Meeting, Track), retention_ms=None)
GLOSSARIES = Topic("glossaries", (Glossary,), retention_ms=None, is_partitioned=False)
PEOPLE = Topic("people", (PersonSettings,), retention_ms=None)
PROFILES = Topic("profiles", (Profile,), retention_ms=None)
MINUTES = Topic("minutes", (Minutes,), retention_ms=None)
ROLLOUTS = Topic("rollouts", (Rollout,), retention_ms=None, is_partitioned=False)
PINS = Topic("pins", (LoadLevelPin,), retention_ms=None, is_partitioned=False)

CATALOGUE = (
    AUDIO,
    UTTERANCES,
    TOKENS,
    TRANSLATIONS,
    WORDS,
    SUBTITLES,
    FILLERS,
    FEEDBACK,
    CORRECTIONS,
    RATINGS,
    TRIALS,
    ERASURES,
    STATUS,
    WISHES,
    LOAD,
    DEAD_LETTERS,
    SETTINGS,
    GLOSSARIES,
    PEOPLE,
    PROFILES,
    MINUTES,
    ROLLOUTS,
    PINS,
)

"""Events of the speaking coach and of meeting minutes."""

from typing import Annotated, Literal, get_args, override

from msgspec import Meta, Struct

from surtitle.schemas.events import (
    AlignedUtterance,
    Count,
    Event,
    Label,
    MeetingEvent,
    Millis,
    Name,
    Text,
    TrackEvent,
)
from surtitle.schemas.tenants import DEFAULT_TENANT

MAX_CUSTOM_FILLER_COUNT = 100
MAX_CITATION_COUNT = 20
MAX_MINUTES_ITEM_COUNT = 300

FillerKind = Literal["filler", "repeat", "repair"]
HintKind = Literal["pace", "filler", "structure", "engagement", "clarity"]
Severity = Literal["info", "warning", "critical"]
MinutesSection = Literal["topics", "decisions", "actions", "risks"]

MINUTES_SECTIONS: tuple[MinutesSection, ...] = get_args(MinutesSection)


class AnnotatedUtterance(AlignedUtterance, frozen=True, kw_only=True, tag="delivery"):
    """An aligned utterance with disfluency labels."""

    kinds: list[FillerKind | None]
    """The disfluency label of each word, or null for a fluent word."""
    model: str
    speaker: str | None = None
    person: str | None = None

    @property
    def owner(self) -> str:
        """The only identity that may read the coaching feedback on this utterance."""
        return self.person or self.track


class Advice(Struct, frozen=True):
    """The content of a coaching hint, with the measurements that triggered it."""

    type: HintKind
    severity: Severity
    message: str
    actionable_tip: str
    evidence: dict[str, float | str]


class Hint(TrackEvent, frozen=True, kw_only=True, tag="hint"):
    """A live coaching hint. Only `person` may read it."""

    person: Name
    at_ms: Millis
    """Identifies the hint, together with `track` and the type of `advice`."""
    language: str
    advice: Advice
    model: str
    """The source of the hint's text."""


class Rating(MeetingEvent, frozen=True, kw_only=True, tag="rating"):
    """A speaker's rating of a hint. The latest rating replaces earlier ones."""

    person: Name
    hint_at_ms: Millis
    hint_type: HintKind
    helpful: bool
    at_ms: Millis


class PersonEvent(Event, frozen=True, kw_only=True):
    """Base class of the events that belong to a person rather than to a meeting."""

    tenant: Name = DEFAULT_TENANT
    person: Name

    @property
    @override
    def key(self) -> str:
        return f"{self.tenant}/{self.person}"


class PersonSettings(PersonEvent, frozen=True, kw_only=True, tag="person"):
    """A person's settings. The latest record replaces earlier ones."""

    consent: bool = False
    """Whether the person's corrected lines may be used as training data."""
    coaching: bool = True
    fillers: Annotated[list[Label], Meta(max_length=MAX_CUSTOM_FILLER_COUNT)] = []
    """Additional words to count as fillers for this person."""


class MeetingSpeechStats(Struct, frozen=True):
    """One person's speech totals in one meeting."""

    meeting: str
    language: str
    start_ms: Millis
    until_ms: Millis = 0
    talk_ms: Count = 0
    n_words: float = 0
    """A Chinese character counts as 1/1.6 of a word."""
    n_fillers: Count = 0


class Profile(PersonEvent, frozen=True, kw_only=True, tag="profile"):
    """A person's speech statistics across meetings. An empty profile deletes the record."""

    tallies: list[MeetingSpeechStats] = []

    @property
    @override
    def is_tombstone(self) -> bool:
        return not self.tallies


class Citation(Struct, frozen=True):
    """A reference to a line of the meeting's transcript."""

    track: Name
    utterance: Millis


class MinutesItem(Struct, frozen=True):
    """One entry of the minutes, with the transcript lines that support it."""

    section: MinutesSection
    text: Text
    lines: Annotated[list[Citation], Meta(max_length=MAX_CITATION_COUNT)]
    owner: Label | None = None


class Minutes(MeetingEvent, frozen=True, kw_only=True, tag="minutes"):
    """A meeting's minutes. The latest record replaces earlier ones."""

    items: Annotated[list[MinutesItem], Meta(max_length=MAX_MINUTES_ITEM_COUNT)]
    language: str = "en"
    model: str = "edited"
    """`extracted`, the name of a language model, or `edited` after a host has changed them."""

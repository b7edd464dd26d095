"""Captioning and control events. Timestamps are Unix time in milliseconds.

Events are immutable, because the embedded transport passes the same instance to every consumer.
Derive a changed event with `msgspec.structs.replace`, and never mutate a list or dict in one.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, override

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from surtitle.schemas.tenants import DEFAULT_TENANT
from surtitle.text.languages import normalize_language_code

# The year 3084. Sums of timestamps stay exact in clients that parse numbers as doubles.
MAX_MS = 2**45
MAX_COUNT = 2**48
MAX_SSRC = 2**32 - 1
MAX_LEVEL = 4
MAX_NAME_LENGTH = 128
MAX_LABEL_LENGTH = 200
MAX_TEXT_LENGTH = 1000
MAX_CORRECTION_LENGTH = 4000
MAX_LANGUAGE_TAG_LENGTH = 35
MAX_LANGUAGE_COUNT = 32
MAX_WORD_COUNT = 1000
MAX_AGENDA_ITEM_COUNT = 50
MAX_DEAD_LETTER_KEY_BYTES = 400

# Names are joined with "/" in record keys, so they contain neither that nor control characters.
Name = Annotated[str, Meta(pattern=r"^[^/\x00-\x1f\x7f]+$(?!\n)", max_length=MAX_NAME_LENGTH)]
Language = Annotated[str, Meta(min_length=2, max_length=MAX_LANGUAGE_TAG_LENGTH)]
Languages = Annotated[list[Language], Meta(max_length=MAX_LANGUAGE_COUNT)]
Millis = Annotated[int, Meta(ge=0, le=MAX_MS)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Label = Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
Level = Annotated[int, Meta(ge=0, le=MAX_LEVEL)]


class Event(Struct, frozen=True, kw_only=True, tag_field="type"):
    """Base class of all events."""

    v: Literal[1] = 1
    """The schema version."""

    @property
    def key(self) -> str:
        """The identifier of the entity that this event describes, and its default record key."""
        raise NotImplementedError

    @property
    def is_tombstone(self) -> bool:
        """Whether the event is encoded as a null value, which deletes its key on compaction."""
        return False


class MeetingEvent(Event, frozen=True, kw_only=True):
    """Base class of the events that belong to a meeting."""

    tenant: Name = DEFAULT_TENANT
    meeting: Name

    @property
    def meeting_key(self) -> str:
        return f"{self.tenant}/{self.meeting}"

    @property
    @override
    def key(self) -> str:
        return self.meeting_key

    @property
    def meeting_ids(self) -> dict[str, Any]:
        """Keyword arguments for constructing another event of the same meeting."""
        return {"tenant": self.tenant, "meeting": self.meeting}


class TrackEvent(MeetingEvent, frozen=True, kw_only=True):
    """Base class of the events that belong to one audio track of a meeting."""

    track: Name

    @property
    @override
    def key(self) -> str:
        return f"{self.tenant}/{self.meeting}/{self.track}"

    @property
    def track_ids(self) -> dict[str, Any]:
        """Keyword arguments for constructing another event of the same track."""
        return {"tenant": self.tenant, "meeting": self.meeting, "track": self.track}


class Meeting(MeetingEvent, frozen=True, kw_only=True, tag="meeting"):
    """A meeting's settings. The latest record replaces earlier ones."""

    languages: Languages = []
    """The spoken languages: one disables detection, several restrict it, none allows any."""
    translate_to: Languages = []
    ended: bool = False
    started_ms: Millis = 0
    """A lower bound on the meeting's record timestamps. Consumers can seek to it."""
    title: Label = ""
    kind: Label = ""
    """Context for the coach, such as `standup`, `presentation`, `sales` or `lecture`."""
    agenda: Annotated[list[Label], Meta(max_length=MAX_AGENDA_ITEM_COUNT)] = []

    def __post_init__(self) -> None:
        _normalize_language_settings(self)


class RtpConfig(Struct, frozen=True):
    """The RTP stream that a gateway accepts for a track."""

    ssrc: Annotated[int, Meta(ge=0, le=MAX_SSRC)]
    codec: Literal["opus", "pcmu", "pcma"] = "opus"


class Track(TrackEvent, frozen=True, kw_only=True, tag="track"):
    """A track's settings. The latest record replaces earlier ones."""

    speaker: Label | None = None
    """The display name on the track's subtitles."""
    person: Name | None = None
    """The speaker's identity across meetings. It determines whose hints and consent apply."""
    role: Label = ""
    """Context for the coach, such as `host`, `presenter` or `interviewer`."""
    shared: bool = False
    """Whether several people use this microphone, which enables speaker diarization."""
    rtp: RtpConfig | None = None
    languages: Languages = []
    """Overrides the meeting's `languages` for this track, unless empty."""
    translate_to: Languages = []
    """Extends the meeting's `translate_to`, for all of its tracks."""
    opened_ms: Millis = 0
    """When a gateway accepted the connection. The gateway identifies its own record by this."""

    def __post_init__(self) -> None:
        _normalize_language_settings(self)

    def get_speaker_name(self, voice: int | None) -> str | None:
        """Return the display name, followed by the speaker number `voice` on a shared track."""
        if not voice:
            return self.speaker
        return f"{self.speaker or 'Speaker'} {voice}"


def _normalize_language_settings(settings: Meeting | Track) -> None:
    force_setattr(settings, "languages", _normalize_unique_languages(settings.languages))
    force_setattr(settings, "translate_to", _normalize_unique_languages(settings.translate_to))


def _normalize_unique_languages(tags: Iterable[str]) -> list[str]:
    """Normalize `tags` and remove duplicates, preserving their order."""
    normalized_tags = map(normalize_language_code, tags)
    return list(dict.fromkeys(normalized_tags))


class LanguageSubscription(MeetingEvent, frozen=True, kw_only=True, tag="wish"):
    """A viewer's request for a translation language. It expires unless it is renewed."""

    language: Language


class Audio(TrackEvent, frozen=True, kw_only=True, tag="audio"):
    """An audio frame of a track. A frame without data is a clock mark: silence up to `offset`."""

    epoch_ms: Millis
    """The wall-clock time of the track's first sample. A producer restart begins a new epoch."""
    offset: Count
    """Samples per channel, at `rate`, from the epoch to this frame. Opus always uses 48 kHz."""
    codec: Literal["s16le", "f32le", "opus"] = "s16le"
    rate: Annotated[int, Meta(ge=8000, le=192_000)] = 16_000
    channels: Annotated[int, Meta(ge=1, le=8)] = 1
    then: Literal["flush", "end"] | None = None
    """`flush` finalizes the utterance after this frame. `end` also closes the track."""
    data: bytes = b""


class Word(Struct, frozen=True, omit_defaults=True):
    """A word with its timestamps."""

    text: Text
    """Includes the leading space, if the script uses one, so words can be concatenated."""
    start_ms: Millis
    end_ms: Millis
    confidence: float
    link: Count | None = None
    """In a translation: the index of the aligned source word, whose timestamps this word has."""


Words = Annotated[list[Word], Meta(max_length=MAX_WORD_COUNT)]


class Update(TrackEvent, frozen=True, kw_only=True, tag="update"):
    """A change to one utterance in one language: words to commit and a new tentative suffix."""

    utterance: Millis
    """The utterance's start time, which is also its ID within the track."""
    end_ms: Millis
    """The end of the audio processed so far. In a final update, the end of the utterance."""
    language: Language
    source_language: Language | None = None
    """The language that was spoken in a translation, and null in an original."""
    index: Count
    """The number of words committed before `committed`."""
    committed: Words = []
    tentative: Words = []
    final: bool = False
    model: str
    speaker: str | None = None
    person: str | None = None
    ambiguous: bool = False
    """In an original: whether language detection found another language about as probable."""
    belated: bool = False
    """In a translation: whether its language was requested only after the line had ended."""
    cost_ms: Count = 0
    """The inference time spent on the line so far."""
    sent_ms: Millis | None = None
    """When the update was produced to the `subtitles` topic."""
    n_source_words: Count | None = None
    """In a translation: the number of source words that it covers, including tentative ones."""
    epoch_ms: Millis | None = None
    """In an original: the epoch of its audio."""
    shift_ms: Millis = 0
    """The offset added to that epoch to keep the track's clock monotonic."""


class Refinement(TrackEvent, frozen=True, kw_only=True, tag="refinement"):
    """Aligned word timestamps or a diarized speaker for a final original line."""

    utterance: Millis
    times: list[tuple[Millis, Millis]] = []
    """The start and end of each word. Empty if the timestamps are unchanged."""
    speaker: str | None = None


class Correction(TrackEvent, frozen=True, kw_only=True, tag="correction"):
    """Replacement text for a whole line. The latest correction replaces earlier ones."""

    utterance: Millis
    language: Language | None = None
    """The language of the corrected translation, or null for the original."""
    text: Annotated[str, Meta(max_length=MAX_CORRECTION_LENGTH)]
    at_ms: Millis
    source_language: Language | None = None
    translate_to: Languages = []
    """For an original in `source_language`: the languages to retranslate `text` into."""
    model: str | None = None
    """The model that produced such a retranslation, or null if a person wrote `text`."""

    def __post_init__(self) -> None:
        if self.language:
            force_setattr(self, "language", normalize_language_code(self.language))
        if self.source_language:
            force_setattr(self, "source_language", normalize_language_code(self.source_language))
        force_setattr(self, "translate_to", list(map(normalize_language_code, self.translate_to)))


class Erasure(MeetingEvent, frozen=True, kw_only=True, tag="erasure"):
    """A request to delete a meeting's earlier speech, of one person or of all participants."""

    at_ms: Millis
    person: Name | None = None
    """The person whose speech is deleted, or null for all participants."""
    tracks: list[Name] = []
    """The tracks of `person`. They identify in-flight events that have no person yet."""

    def matches(
        self,
        person: str | None,
        *,
        meeting_key: str | None = None,
        track: str | None = None,
        start_ms: int | None = None,
    ) -> bool:
        """Return whether this erasure applies to speech by `person`.

        If `meeting_key` is given, it must be this erasure's meeting. If `start_ms` is given, the
        speech must have started by `at_ms`. `track` identifies the speaker if `person` is unknown.
        """
        if meeting_key is not None and meeting_key != self.meeting_key:
            return False
        if start_ms is not None and start_ms > self.at_ms:
            return False
        if self.person is None or self.person == person:
            return True
        return not person and track in self.tracks


class Flushed(TrackEvent, frozen=True, kw_only=True, tag="flushed"):
    """Acknowledges a frame's `then`: all original words up to that frame have been produced."""

    epoch_ms: Millis
    end_ms: Millis
    ended: bool


class Utterance(TrackEvent, frozen=True, kw_only=True, tag="utterance"):
    """A final utterance with its audio, as 16 kHz mono s16le."""

    utterance: Millis
    end_ms: Millis
    language: Language
    words: Words
    data: bytes = b""
    """Empty if the client sent text instead of audio."""
    filled_pauses: Words = []
    """The filled pauses, such as "um", that were transcribed but are omitted from `words`."""


class Prosody(Struct, frozen=True):
    """Pitch and energy statistics of an utterance."""

    pitch_hz: float
    pitch_range: float
    """The interval from the 10th to the 90th percentile, in semitones."""
    energy_db: float


class AlignedUtterance(TrackEvent, frozen=True, kw_only=True, tag="aligned"):
    """A verbatim final utterance, including the filled pauses that subtitles omit."""

    utterance: Millis
    language: Language
    words: list[Word]
    prosody: Prosody | None = None
    voice: int | None = None
    """On a shared track: the speaker number that diarization assigned."""
    embedding: list[float] = []
    """On a shared track: the speaker embedding."""


class Status(MeetingEvent, frozen=True, kw_only=True, tag="status"):
    """A notification for a meeting's producers or viewers."""

    kind: Literal["refused", "gap", "degraded", "recovered", "error", "ended"]
    message: str
    track: Name | None = None
    language: Language | None = None
    """The target language of the affected translation."""
    start_ms: Millis | None = None
    end_ms: Millis | None = None
    retry_after_ms: Millis | None = None

    @property
    def is_fatal_for_track(self) -> bool:
        """Whether the producer of `track` must stop sending audio."""
        return self.track is not None and self.kind in ("refused", "error")


class LoadReport(Event, frozen=True, kw_only=True, tag="load"):
    """The load of one stage on one worker, reported twice per second."""

    stage: Name
    worker: Name
    at_ms: Millis
    level: Level
    lag_messages: Count
    lag_ms: Millis
    capacity: int | None = None
    """ASR only: the number of concurrent speakers that the worker can serve in real time."""
    speakers: dict[str, int] = {}
    """ASR only: the number of active speakers of each tenant."""

    @property
    @override
    def key(self) -> str:
        return f"{self.stage}/{self.worker}"


class LoadLevelPin(Event, frozen=True, kw_only=True, tag="pin"):
    """An operator's override of a stage's load level. A null `level` restores automatic control."""

    stage: Name
    level: Level | None

    @property
    @override
    def key(self) -> str:
        return self.stage


class DeadLetter(Event, frozen=True, kw_only=True, tag="dead_letter"):
    """A reference to a record that could not be processed. It never contains the record's value."""

    topic: str
    partition: int
    offset: int
    record_key: str
    reason: str

    @classmethod
    def from_record(
        cls, topic: str, partition: int, offset: int, key: bytes | None, reason: str
    ) -> Self:
        """Create a dead letter for a record whose `key` may be missing, oversized or not UTF-8."""
        record_key = ""
        if key is not None:
            record_key = key[:MAX_DEAD_LETTER_KEY_BYTES].decode(errors="replace")
        return cls(
            topic=topic, partition=partition, offset=offset, record_key=record_key, reason=reason
        )

    @property
    @override
    def key(self) -> str:
        return self.record_key

"""The query parameters of `/v1/listen`: Deepgram's, and the extensions for resuming a track."""

from typing import Literal

from multidict import MultiMapping

from surtitle.errors import InvalidEventError
from surtitle.gateway.ingest.admission import TrackOptions
from surtitle.schemas.events import Count, Millis

# The encodings that need no decoder, and their names in `Audio.codec`.
PCM_CODECS_BY_ENCODING = {"linear16": "s16le", "linear32": "f32le"}
G711_ENCODINGS = ("mulaw", "alaw")
# These are rejected unless they are `false`: a client that relies on one of them must not
# silently receive text without it.
UNSAFE_TO_IGNORE_OPTIONS = ("redact", "profanity_filter", "multichannel", "callback", "replace")
# `token` is the credential, and the captions always have punctuation.
IMPLICITLY_SUPPORTED_OPTIONS = ("token", "punctuate")


class ListenOptions(TrackOptions):
    """The options of a connection.

    To resume a track, a client sends its epoch as `resume`, the index of the next sample as
    `offset`, and the time in seconds up to which it has final results as `final_until`.
    """

    encoding: Literal["linear16", "linear32", "mulaw", "alaw", "ogg-opus", "flac"] | None = None
    sample_rate: int | None = None
    channels: int = 1
    interim_results: bool = False
    utterance_end_ms: int | None = None
    keyterm: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    meeting: str | None = None
    resumable: bool = False
    resume: Millis | None = None
    offset: Count = 0
    final_until: float = 0.0

    def __post_init__(self) -> None:
        is_headerless = self.is_pcm or self.encoding in G711_ENCODINGS
        if is_headerless and not self.sample_rate:
            raise ValueError(f"encoding={self.encoding} requires sample_rate")
        if self.resume and not self.track:
            raise ValueError(f"resume={self.resume} requires track")
        if self.is_resumable and not self.is_pcm:
            raise ValueError(
                f"only linear16 and linear32 can be resumed, not encoding={self.encoding}"
            )

    @property
    def is_pcm(self) -> bool:
        """Whether the audio goes to the topic as it is, without a decoder."""
        return self.encoding in PCM_CODECS_BY_ENCODING

    @property
    def is_resumable(self) -> bool:
        """Whether the track stays open if the connection drops."""
        return bool(self.resumable or self.resume)

    def get_glossary_terms(self) -> list[str]:
        """Return the key terms and the keywords, without a keyword's weight (`name:2`)."""
        keywords = [keyword.partition(":")[0] for keyword in self.keywords]
        return [term for term in (*self.keyterm, *keywords) if term]


def find_ignored_options(query: MultiMapping[str]) -> list[str]:
    """Return the sorted names of the enabled options that have no effect.

    Raise `InvalidEventError` if any of them is unsafe to ignore.
    """
    supported_names = {*ListenOptions.__struct_fields__, *IMPLICITLY_SUPPORTED_OPTIONS}
    enabled_names = {name for name, value in query.items() if value.lower() != "false"}
    ignored_names = sorted(enabled_names - supported_names)
    unsafe_names = [name for name in ignored_names if name in UNSAFE_TO_IGNORE_OPTIONS]
    if unsafe_names:
        names = ", ".join(unsafe_names)
        raise InvalidEventError(f"not supported: {names}; remove each from the query string")
    return ignored_names

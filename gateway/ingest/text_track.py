"""Converts timed text from a client to the events that the ASR stage would emit for audio."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from surtitle.errors import InvalidEventError
from surtitle.schemas.events import MAX_WORD_COUNT, Flushed, Track, Update, Utterance, Word
from surtitle.schemas.topics import DAY_MS
from surtitle.schemas.transcript import interpolate_word_times
from surtitle.text.languages import normalize_language_code

# The `model` field of the updates.
CLIENT_MODEL_NAME = "client"
MAX_OFFSET_MS = 7 * DAY_MS

OffsetMs = Annotated[int, Meta(ge=0, le=MAX_OFFSET_MS)]


class TimedText(Struct):
    """One or more words, with their times relative to the start of the connection."""

    text: Annotated[str, Meta(max_length=200)]
    start_ms: OffsetMs
    end_ms: OffsetMs
    confidence: Annotated[float, Meta(ge=0, le=1)] = 1.0


class TextMessage(Struct):
    """The complete text of the current utterance so far. It replaces the previous message."""

    words: Annotated[list[TimedText], Meta(max_length=300)]
    final: bool = False
    language: str | None = None


class _OpenUtterance(NamedTuple):
    """An utterance whose final message has not arrived, and its latest message."""

    start_ms: int
    language_tag: str
    message: TextMessage


class TextTrack:
    """Assembles one track's messages into utterances whose times never decrease."""

    def __init__(self, track: Track, epoch_ms: int) -> None:
        self._track = track
        self._epoch_ms = epoch_ms
        self._finalized_until_ms = epoch_ms
        self._open_utterance: _OpenUtterance | None = None

    def process_message(
        self, message: TextMessage, default_language: str | None
    ) -> list[Update | Utterance]:
        """Return an update for `message`, preceded by the utterance if the message is final."""
        language_tag = message.language or default_language
        if not language_tag:
            raise InvalidEventError("`language` is missing: set it in the URL or in each message")
        words = self._build_words(message.words)
        if self._open_utterance is not None:
            start_ms = self._open_utterance.start_ms
        elif words:
            start_ms = words[0].start_ms
        else:
            return []
        # The start time is the utterance's ID, so the next utterance must start later.
        min_end_ms = start_ms + 1
        end_ms = max([min_end_ms, *(word.end_ms for word in words)])
        language = normalize_language_code(language_tag)
        update = Update(
            **self._track.track_ids,
            utterance=start_ms,
            end_ms=end_ms,
            language=language,
            index=0,
            committed=words if message.final else [],
            tentative=[] if message.final else words,
            final=message.final,
            model=CLIENT_MODEL_NAME,
            epoch_ms=self._epoch_ms,
        )
        if not message.final:
            self._open_utterance = _OpenUtterance(start_ms, language_tag, message)
            return [update]
        self._open_utterance = None
        self._finalized_until_ms = end_ms
        utterance = Utterance(
            **self._track.track_ids,
            utterance=start_ms,
            end_ms=end_ms,
            language=language,
            words=words,
        )
        return [utterance, update]

    def close(self) -> list[Update | Utterance | Flushed]:
        """Return the events that finalize the open utterance, if any, and end the track."""
        final_events: list[Update | Utterance] = []
        if self._open_utterance is not None:
            final_message = replace(self._open_utterance.message, final=True)
            final_events = self.process_message(final_message, self._open_utterance.language_tag)
        flushed = Flushed(
            **self._track.track_ids,
            epoch_ms=self._epoch_ms,
            end_ms=self._finalized_until_ms,
            ended=True,
        )
        return [*final_events, flushed]

    def _build_words(self, segments: Sequence[TimedText]) -> list[Word]:
        """Split `segments` into words with absolute times, clamped so that no start decreases."""
        words = []
        start_ms = self._finalized_until_ms
        for segment in segments:
            start_ms = max(start_ms, self._epoch_ms + segment.start_ms)
            end_ms = max(start_ms, self._epoch_ms + segment.end_ms)
            for word in interpolate_word_times(segment.text, start_ms, end_ms):
                words.append(replace(word, confidence=segment.confidence))
        if len(words) > MAX_WORD_COUNT:
            raise InvalidEventError(
                f"`words` has {len(words)} words, but an utterance may have {MAX_WORD_COUNT}: "
                "split the text into several utterances"
            )
        return words

"""Source lines, and the tasks that translate each of them into one language."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, override

from surtitle.agents.translation.incremental import IncrementalTranslation
from surtitle.models.translation.router import TranslationModel
from surtitle.schemas.events import Correction, Update, Utterance
from surtitle.schemas.transcript import interpolate_word_times
from surtitle.streams.line_assembler import PendingLine


class _SourceKey(NamedTuple):
    """An utterance's text, its audio and each of its corrections are separate source lines."""

    track_key: str
    utterance: int
    is_audio: bool
    corrected_at_ms: int | None
    corrected_text: str | None


@dataclass(eq=False, kw_only=True)
class SourceLine(PendingLine):
    """A line in its original language, with its translation tasks."""

    audio: Utterance | None = None
    """Set if the line is to be translated from speech."""
    correction: Correction | None = None
    """Set if the line is a user's correction, whose translations replace the earlier ones."""
    tasks: dict[str, TranslationTask] = field(default_factory=dict)
    """By target language."""

    @property
    @override
    def key(self) -> _SourceKey:
        correction = self.correction
        return _SourceKey(
            track_key=self.line.latest.key,
            utterance=self.line.latest.utterance,
            is_audio=self.audio is not None,
            corrected_at_ms=correction.at_ms if correction else None,
            corrected_text=correction.text if correction else None,
        )


def build_source_update(event: Update | Utterance | Correction) -> Update:
    """Return what `event` adds to its source line. Audio and corrections are whole lines."""
    match event:
        case Update():
            return event
        case Utterance():
            language = event.language
            end_ms = event.end_ms
            words = []
        case Correction():
            assert event.source_language is not None
            language = event.source_language
            end_ms = event.utterance
            words = interpolate_word_times(event.text, event.utterance, end_ms)
    return Update(
        **event.track_ids,
        utterance=event.utterance,
        end_ms=end_ms,
        language=language,
        index=0,
        committed=words,
        final=True,
        model="",
    )


class TaskStatus(Enum):
    """The scheduling state of a `TranslationTask`."""

    IDLE = auto()
    """The translation is up to date, or cannot be made."""
    AWAITING_MODEL = auto()
    """The translation is behind its source, and no model is in memory for it yet."""
    QUEUED = auto()
    """The translation is behind its source, and has a model."""
    RUNNING = auto()
    """A job is translating the current source."""
    RUNNING_STALE = auto()
    """A job is translating an outdated source, so another pass must follow."""


@dataclass(eq=False)
class TranslationTask:
    """Keeps one translation up to date with its source line. `TaskScheduler` sets its status."""

    source_line: SourceLine
    translation: IncrementalTranslation
    status: TaskStatus = TaskStatus.IDLE
    model: TranslationModel | None = None
    queued_at_ms: int = 0
    """The start of the wait for the next pass, while `needs_pass` is true."""
    last_started_ms: int | None = None

    @property
    def latest_update(self) -> Update:
        """The source line's most recent update."""
        return self.source_line.line.latest

    @property
    def needs_pass(self) -> bool:
        """Whether the source has changed since the last pass started."""
        return self.status not in (TaskStatus.IDLE, TaskStatus.RUNNING)

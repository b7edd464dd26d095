"""A track's admission and scheduling state in the ASR stage."""

from dataclasses import dataclass
from enum import Enum, auto

from surtitle.agents.asr.track_processor import TrackProcessor


class TrackStatus(Enum):
    """The scheduling state of a track.

    A track cycles through BUFFERING, WAITING and RUNNING until all its speech is transcribed.
    """

    SILENT = auto()
    """It has no speech to transcribe."""
    BUFFERING = auto()
    """It has speech, but too little new audio for a pass."""
    WAITING = auto()
    """It needs a pass, and waits for an inference thread."""
    RUNNING = auto()
    """Its pass is executing."""


@dataclass
class TrackEntry:
    """A track's processor, with its admission and scheduling state."""

    key: str
    processor: TrackProcessor
    is_admitted: bool
    """Whether it has passed admission control. An admitted track is never refused for capacity."""
    status: TrackStatus = TrackStatus.SILENT
    queued_at_ms: int = 0
    """When it last became WAITING."""
    speech_onset_at_ms: int | None = None
    """When it left SILENT. None after its first word, or after `FIRST_WORD_TIMEOUT_MS`."""
    rejected_until_ms: int = 0
    consecutive_failure_count: int = 0

    def is_muted(self, now_ms: int) -> bool:
        """Return whether its audio is being dropped after a refusal."""
        return now_ms < self.rejected_until_ms

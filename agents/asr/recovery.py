"""Reconstructs a previous worker's progress on a track from the updates that it produced."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from surtitle.schemas.events import Update
from surtitle.schemas.transcript import Line


@dataclass
class RecoveryState:
    """The point from which a track resumes after a rebalance or a restart."""

    finalized_until_ms: int = 0
    """Audio before this time belongs to final utterances, and is not transcribed again."""
    open_line: Line | None = None
    """The utterance that has no final update."""
    shift_ms_by_epoch: dict[int, int] = field(default_factory=dict)
    """The clock shift that the previous worker assigned to each `epoch_ms`."""

    @property
    def has_previous_output(self) -> bool:
        """Whether a previous worker produced an update for the track, and so admitted it."""
        return bool(self.shift_ms_by_epoch)

    def apply_update(self, update: Update) -> None:
        """Advance the state by the next update of the track. Redelivered updates are ignored."""
        if update.epoch_ms is not None:
            self.shift_ms_by_epoch.setdefault(update.epoch_ms, update.shift_ms)
        if update.utterance < self.finalized_until_ms:
            return
        if update.final:
            self.finalized_until_ms = update.end_ms
            self.open_line = None
            return
        if self.open_line is None or self.open_line.latest.utterance != update.utterance:
            self.finalized_until_ms = update.utterance
            self.open_line = Line(update)
        self.open_line.merge(update)


def build_final_update(line: Line) -> Update:
    """Return the update that ends `line` with its committed words."""
    return replace(line.latest, index=len(line.committed), committed=[], tentative=[], final=True)

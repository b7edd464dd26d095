"""Selects each utterance's model from its language's list, within the worker's compute budget."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from surtitle.agents.asr.pass_costs import COST_INTERVAL_MS, PassCosts
from surtitle.models.recognition.base import Recognizer
from surtitle.schemas.events import MAX_LEVEL

# From this load level, the costs have proved too low, so each speaker gets the next model.
STEP_DOWN_LOAD_LEVEL = 3


class _Assignment(NamedTuple):
    """A speaker's list of models, best first, and the index of the one in use."""

    models: tuple[Recognizer, ...]
    rank: int


class ModelSelector:
    """Tracks the models of a worker's current speakers."""

    def __init__(self, costs: PassCosts) -> None:
        self._costs = costs
        self._assignments_by_track: dict[str, _Assignment] = {}
        self._speaker_counts: Counter[_Assignment] = Counter()

    def find_best_model(
        self, track_key: str, models: Sequence[Recognizer], load_level: int
    ) -> Recognizer:
        """Return the best of `models` that the track can have in place of its current one.

        A speaker gets a model only if all others can keep theirs or have the next one in their
        lists. Speakers therefore step down together, and none is left with the last model while
        another has the first.
        """
        if load_level == MAX_LEVEL:
            return models[-1]
        last_rank = len(models) - 1
        fitting_ranks = (
            rank for rank in range(last_rank) if self._fits_budget(track_key, models[rank], rank)
        )
        rank = next(fitting_ranks, last_rank)
        if load_level >= STEP_DOWN_LOAD_LEVEL:
            rank = min(rank + 1, last_rank)
        return models[rank]

    def assign_model(self, track_key: str, models: Sequence[Recognizer], model: Recognizer) -> None:
        """Count `model`, which is one of `models`, until the track is released or has another."""
        self.release_track(track_key)
        assignment = _Assignment(tuple(models), models.index(model))
        self._assignments_by_track[track_key] = assignment
        self._speaker_counts[assignment] += 1

    def get_models(self, track_keys: Iterable[str]) -> list[Recognizer]:
        """Return the model of each of `track_keys` that has one."""
        assignments = filter(None, map(self._assignments_by_track.get, track_keys))
        return [assignment.models[assignment.rank] for assignment in assignments]

    def release_track(self, track_key: str) -> None:
        """Stop counting the model of a track that is no longer speaking."""
        assignment = self._assignments_by_track.pop(track_key, None)
        if assignment is not None:
            self._speaker_counts[assignment] -= 1

    def _fits_budget(self, track_key: str, model: Recognizer, rank: int) -> bool:
        """Return whether the budget allows the track to use `model`, which has `rank`."""
        own_assignment = self._assignments_by_track.get(track_key)
        total_ms = self._costs.get_pass_ms(model)
        for assignment, speaker_count in self._speaker_counts.items():
            other_count = speaker_count - 1 if assignment == own_assignment else speaker_count
            other_rank = min(assignment.rank, rank + 1)
            total_ms += other_count * self._costs.get_pass_ms(assignment.models[other_rank])
        return total_ms <= self._costs.thread_count * COST_INTERVAL_MS

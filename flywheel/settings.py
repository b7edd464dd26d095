"""The `[flywheel]` section of the settings."""

import re
from dataclasses import dataclass, field
from datetime import time
from pathlib import Path

LANGUAGE_PAIR_PATTERN = "[a-z]{2,3}-[a-z]{2,3}"
# The subdirectory of `data_dir` that holds the checkpoints of unfinished training runs.
TRAINING_DIRECTORY_NAME = "training"

_POSITIVE_FIELDS = (
    "least_lines",
    "epochs",
    "learning_rate",
    "max_slowdown",
    "shadow_lines",
    "canary_lines",
    "canary_hours",
)


@dataclass(frozen=True)
class FlywheelSettings:
    """Training and rollout settings. The field names are the keys of the settings file."""

    __pydantic_config__ = {"extra": "forbid"}

    train_at: time | None = None
    """The local time of the daily training run."""
    least_lines: int = 100
    """The minimum number of examples for a task, before and after curation."""
    epochs: int = 3
    learning_rate: float = 1e-3
    four_bit: bool = False
    """Whether to quantize the base model to 4 bits during training (QLoRA)."""
    dpo: bool = True
    """Whether direct preference optimization (DPO) follows supervised fine-tuning."""
    general_sets: dict[str, Path] = field(default_factory=dict)
    """Files that replace the bundled general test sets, by pair (`en-de`) or for `fillers`."""
    max_slowdown: float = 1.3
    """The maximum latency ratio of a new model to the current one, in evaluation and rollout."""
    teacher: str | None = None
    """A stronger model, or `llm`, that proposes translations of the lowest-confidence lines."""
    approval: bool = False
    """Whether a challenger needs manual approval to enter the shadow phase."""
    shadow_lines: int = 50
    canary_percent: int = 5
    canary_lines: int = 200
    canary_hours: float = 24

    def __post_init__(self) -> None:
        for field_name in _POSITIVE_FIELDS:
            value = getattr(self, field_name)
            # The negated comparison also rejects NaN.
            if not value > 0:
                raise ValueError(f"{field_name} must be positive, got {value}")
        if not 0 < self.canary_percent < 100:
            raise ValueError(f"canary_percent must be from 1 to 99, got {self.canary_percent}")
        for key in self.general_sets:
            if not re.fullmatch(f"{LANGUAGE_PAIR_PATTERN}|fillers", key):
                raise ValueError(
                    f"general_sets keys must be pairs such as en-de, or fillers, got {key!r}"
                )

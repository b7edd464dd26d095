"""The result of a training run for one task."""

from collections.abc import Mapping
from enum import StrEnum

import msgspec

from surtitle.flywheel.evaluation.gate import Scores, format_score_table
from surtitle.flywheel.registry import get_registered_model_name

MODEL_CARD_TEMPLATE = """# {model_name}

{outcome}: {reason}.

LoRA on {base_model_name}, for this tenant alone. It is under that model's licence.

Data set {dataset_version}. Lines: {split_sizes}. Dropped: {drop_counts}.
The lines are redacted, and come from imported files and from speakers who consent. The test set
excludes model-labeled lines.

{score_table}
"""


class Outcome(StrEnum):
    """How a training run ended. The values appear in JSON output and in `run_log`."""

    RELEASED = "released"
    REJECTED = "rejected"
    TOO_LITTLE_DATA = "too_little_data"
    WOULD_TRAIN = "would_train"
    FAILED = "failed"


class RunResult(msgspec.Struct, omit_defaults=True):
    """One element of `tasks` in the JSON output of `surtitle flywheel run`."""

    tenant: str
    task: str
    outcome: Outcome
    reason: str
    dataset: str = ""
    """The data set's version, if curation finished."""
    lines: dict[str, int] = {}
    """The number of examples in each split."""
    dropped: dict[str, int] = {}
    """The number of examples that curation dropped, by reason."""
    scores: Scores | None = None
    model: str = ""
    """The name of the registered version, if there is one."""

    def flatten_scores(self) -> dict[str, float]:
        """Return the scores under MLflow metric names, such as `kept_back.chrF.new`."""
        if self.scores is None:
            return {}
        flat_scores = {}
        for set_name, comparisons in self.scores.sets.items():
            for metric_name, comparison in comparisons.items():
                for field_name, value in msgspec.structs.asdict(comparison).items():
                    flat_scores[f"{set_name}.{metric_name}.{field_name}"] = value
        return flat_scores

    def render_model_card(self, base_model_name: str) -> str:
        """Return the model card as Markdown."""
        return MODEL_CARD_TEMPLATE.format(
            model_name=get_registered_model_name(self.tenant, self.task),
            outcome=self.outcome,
            reason=self.reason,
            base_model_name=base_model_name,
            dataset_version=self.dataset or "not created",
            split_sizes=_format_counts(self.lines),
            drop_counts=_format_counts(self.dropped),
            score_table=format_score_table(self.scores) if self.scores else "",
        )


def _format_counts(counts: Mapping[str, int]) -> str:
    if not counts:
        return "none"
    return ", ".join(f"{count} {name}" for name, count in counts.items())

"""The operations behind the `surtitle flywheel` commands."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from surtitle.errors import InvalidFileError, SurtitleError
from surtitle.flywheel import rollout_transitions
from surtitle.flywheel.clickhouse import Row
from surtitle.flywheel.context import FlywheelContext
from surtitle.flywheel.evaluation.gate import Scores, evaluate_predictors
from surtitle.flywheel.evaluation.metrics import create_translation_metrics
from surtitle.flywheel.example_files import read_disfluency_examples, read_translation_examples
from surtitle.flywheel.example_queries import (
    TenantTask,
    fetch_training_examples,
    insert_examples,
    list_tasks,
)
from surtitle.flywheel.results import Outcome, RunResult
from surtitle.flywheel.rollout_topic import publish_rollout, read_rollout
from surtitle.flywheel.tasks import load_training_task
from surtitle.flywheel.teacher import label_with_teacher
from surtitle.models.errors import ModelError
from surtitle.schemas.rollouts import FILLERS_TASK, Rollout
from surtitle.schemas.topics import PEOPLE, ROLLOUTS
from surtitle.streams.clock import get_time_ms
from surtitle.text.languages import LanguagePair

# Training runs at a lower CPU priority than a server on the same machine.
TRAINING_NICENESS = 10
LOCK_FILENAME = "flywheel.lock"
# The name of the only test set of `evaluate_models`.
FILE_SET = "file"
LATEST_RUNS_QUERY = "SELECT * FROM runs ORDER BY at_ms DESC LIMIT 1 BY tenant, task"


class TaskSelector(NamedTuple):
    """Selects the tasks that a command applies to. A field that is None matches any value."""

    tenant: str | None = None
    task: str | None = None

    def matches(self, tenant: str, task: str) -> bool:
        return self.tenant in (None, tenant) and self.task in (None, task)


class ImportSummary(NamedTuple):
    """The number of rows that were imported, and that lacked a source or a correction."""

    imported_count: int
    incomplete_count: int


class ModelEvaluation(NamedTuple):
    """The names of two models and their scores."""

    baseline_name: str
    candidate_name: str
    scores: Scores


class FlywheelService:
    """Imports examples, trains and evaluates models, and changes rollouts. All methods block."""

    def __init__(self, context: FlywheelContext) -> None:
        self._context = context

    def import_examples(self, tenant: str, task: str, path: Path) -> ImportSummary:
        """Store the complete examples of the file at `path`."""
        if task == FILLERS_TASK:
            examples = read_disfluency_examples(path)
        else:
            pair = LanguagePair.from_task(task)
            examples = read_translation_examples(path, pair.source, pair.target)
        complete_examples = [example for example in examples if example.is_complete]
        insert_examples(self._context.store, tenant, task, complete_examples, get_time_ms())
        incomplete_count = len(examples) - len(complete_examples)
        return ImportSummary(len(complete_examples), incomplete_count)

    def run_training(
        self, selector: TaskSelector, *, promote: bool, dry_run: bool
    ) -> list[RunResult]:
        """Execute a `TrainingRun` for each selected task. This lowers the process's priority."""
        context = self._context
        os.nice(TRAINING_NICENESS)
        all_tasks = list_tasks(context.store, include_uncorrected=bool(context.settings.teacher))
        try:
            with FileLock(context.data_directory / LOCK_FILENAME, timeout=0):
                return [
                    self._train_task(tenant, task, promote=promote, dry_run=dry_run)
                    for tenant, task in all_tasks
                    if selector.matches(tenant, task)
                ]
        except Timeout:
            raise SurtitleError(
                f"another training run is using data_dir {context.data_directory}: "
                "wait for it to finish"
            ) from None

    def evaluate_models(
        self, tenant: str, task: str, path: Path, model_name: str | None
    ) -> ModelEvaluation:
        """Compare `model_name` with the champion on the examples of the file at `path`.

        Without `model_name`, compare the champion with the base model.
        """
        models = self._context.models
        pair = LanguagePair.from_task(task)
        all_examples = read_translation_examples(path, pair.source, pair.target)
        examples = [example for example in all_examples if example.is_complete]
        if not examples:
            raise SurtitleError(f"no row of {path} has both a source and a translation")

        champion_version = read_rollout(self._context.topics, tenant, task).champion
        champion = models.load_route(pair.source, pair.target, champion_version)
        if model_name:
            baseline = champion
            candidate = models.load_named_model(model_name, pair)
        else:
            baseline = models.load_route(pair.source, pair.target, None)
            candidate = champion
        evaluation = evaluate_predictors(
            models.create_predictor(baseline, pair),
            models.create_predictor(candidate, pair),
            {FILE_SET: examples},
            create_translation_metrics(pair.target),
        )
        return ModelEvaluation(baseline.name, candidate.name, evaluation.scores)

    def get_task_statuses(self, selector: TaskSelector) -> list[Row]:
        """Return a row for each selected task that has examples or a rollout."""
        store = self._context.store
        rollouts = {
            TenantTask(rollout.tenant, rollout.task): rollout
            for rollout in self._read_rollouts().values()
        }
        people = self._context.topics.read_latest(PEOPLE)
        latest_runs = {
            TenantTask(row["tenant"], row["task"]): f"{row['outcome']}: {row['reason']}"
            for row in store.run_query(LATEST_RUNS_QUERY)
        }

        statuses: list[Row] = []
        for tenant_task in sorted({*list_tasks(store), *rollouts}):
            tenant, task = tenant_task
            if not selector.matches(tenant, task):
                continue
            rollout = rollouts.get(tenant_task, Rollout(task=task))
            status = {
                "tenant": tenant,
                "task": task,
                "usable_lines": len(fetch_training_examples(store, tenant, task, people)),
                "champion": rollout.champion.name if rollout.champion else None,
                "challenger": rollout.challenger.name if rollout.challenger else None,
                "phase": rollout.phase if rollout.challenger else None,
                "last_run": latest_runs.get(tenant_task),
            }
            statuses.append(status)
        return statuses

    def sync_registry_aliases(self) -> None:
        """Set the registry's aliases from all rollouts.

        This repeats until the rollouts are unchanged, because it may overwrite the newer aliases
        of a concurrent transition.
        """
        synced_rollouts = None
        rollouts = self._read_rollouts()
        while rollouts != synced_rollouts:
            for rollout in rollouts.values():
                self._context.registry.set_aliases(rollout)
            synced_rollouts = rollouts
            rollouts = self._read_rollouts()

    def approve_challenger(self, selector: TaskSelector) -> str:
        """Start the shadow phase of a waiting challenger, and describe the new state."""
        rollout = self._select_rollout(
            selector, _is_waiting_for_approval, "challenger that waits for approval"
        )
        return self._publish_transition(rollout_transitions.start_shadow(rollout, get_time_ms()))

    def promote_challenger(self, selector: TaskSelector) -> str:
        """Make the challenger the champion, and describe the new state."""
        rollout = self._select_rollout(selector, _has_challenger, "challenger")
        promoted_rollout = rollout_transitions.promote_challenger(rollout, get_time_ms())
        return self._publish_transition(promoted_rollout)

    def roll_back_model(self, selector: TaskSelector) -> str:
        """Roll back the challenger, or without one the champion, and describe the new state."""
        rollout = self._select_rollout(selector, _has_trained_model, "trained model in use")
        return self._publish_transition(rollout_transitions.roll_back(rollout, get_time_ms()))

    def _train_task(self, tenant: str, task: str, *, promote: bool, dry_run: bool) -> RunResult:
        # Curation imports datasketch, which is slow to load and which no other command needs.
        from surtitle.flywheel.training_run import TrainingRun

        context = self._context
        load_task = partial(load_training_task, task, context.models, context.settings)
        try:
            if context.settings.teacher and task != FILLERS_TASK and not dry_run:
                label_with_teacher(context, tenant, task, context.settings.teacher)
            run = TrainingRun(context, tenant, task, load_task, promote=promote, dry_run=dry_run)
            return run.execute()
        except (ModelError, InvalidFileError) as error:
            # The failure of one task does not stop the other tasks.
            return RunResult(tenant, task, Outcome.FAILED, str(error))

    def _read_rollouts(self) -> dict[str, Rollout]:
        return self._context.topics.read_latest(ROLLOUTS)

    def _select_rollout(
        self, selector: TaskSelector, is_eligible: Callable[[Rollout], bool], description: str
    ) -> Rollout:
        """Return the only selected rollout that is eligible. `description` is for the error."""
        candidates = [
            rollout
            for rollout in self._read_rollouts().values()
            if selector.matches(rollout.tenant, rollout.task) and is_eligible(rollout)
        ]
        if not candidates:
            raise SurtitleError(f"there is no {description}")
        if len(candidates) > 1:
            keys = ", ".join(rollout.key for rollout in candidates)
            raise SurtitleError(
                f"choose among {keys} with --tenant, and --from and --to or --fillers"
            )
        return candidates[0]

    def _publish_transition(self, rollout: Rollout) -> str:
        """Publish `rollout` and return a one-line description of it."""
        publish_rollout(self._context.topics, self._context.registry, rollout)
        champion_name = rollout.champion.name if rollout.champion else "the base model"
        description = f"{rollout.key} is served by {champion_name}"
        if rollout.challenger is not None:
            description += f"; {rollout.challenger.name} is in {rollout.phase}"
        return description


def _has_challenger(rollout: Rollout) -> bool:
    return rollout.challenger is not None


def _is_waiting_for_approval(rollout: Rollout) -> bool:
    return _has_challenger(rollout) and rollout.phase == "waiting"


def _has_trained_model(rollout: Rollout) -> bool:
    return _has_challenger(rollout) or rollout.champion is not None

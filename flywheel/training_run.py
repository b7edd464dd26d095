"""One training run for a tenant's task: curation, training, evaluation and release."""

import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import msgspec
from sacrebleu import sentence_chrf

from surtitle.flywheel import curation, rollout_transitions
from surtitle.flywheel.artifact_cache import hash_files
from surtitle.flywheel.clickhouse import Row
from surtitle.flywheel.context import FlywheelContext
from surtitle.flywheel.curation import DropReason
from surtitle.flywheel.data_subject import create_id_hasher
from surtitle.flywheel.dataset import Dataset, split_by_meeting
from surtitle.flywheel.erasure_monitor import ErasureMonitor
from surtitle.flywheel.evaluation import gate
from surtitle.flywheel.example_queries import (
    TASK_FILTER,
    fetch_training_examples,
    is_training_allowed,
    list_speaker_names,
)
from surtitle.flywheel.examples import Example
from surtitle.flywheel.registry import get_registered_model_name
from surtitle.flywheel.results import Outcome, RunResult
from surtitle.flywheel.rollout_topic import publish_rollout, read_rollout, update_aliases
from surtitle.flywheel.tables import DATASET_TABLE, RUN_TABLE
from surtitle.flywheel.tasks import TrainingTask
from surtitle.flywheel.topic_client import EventWrite
from surtitle.schemas.rollouts import FILLERS_TASK, ModelVersion, Rollout
from surtitle.schemas.topics import PEOPLE, ROLLOUTS
from surtitle.streams.clock import get_time_ms
from surtitle.text.languages import LanguagePair

MAX_JUNK_FRACTION = 0.5
# A test example on which the champion scores below this chrF joins the set of past failures.
FAILURE_CHRF_THRESHOLD = 30
MAX_PAST_FAILURE_COUNT = 200

# The values of `dataset_log.split`.
TRAIN_SPLIT = "train"
TEST_SPLIT = "test"
FAILURE_SPLIT = "failure"
# An intermediate value of `run_log.outcome`, which the `runs` view hides.
REGISTERED_OUTCOME = "registered"

PAST_FAILURES_QUERY = f"""SELECT * FROM dataset_log FINAL
    WHERE {TASK_FILTER} AND split = '{FAILURE_SPLIT}' ORDER BY ALL LIMIT {MAX_PAST_FAILURE_COUNT}"""
IDENTICAL_RUN_QUERY = f"""SELECT * FROM runs
    WHERE {TASK_FILTER} AND dataset = {{dataset:String}} AND plan = {{plan:String}}
    ORDER BY at_ms DESC LIMIT 1"""


class _DataWithdrawnError(Exception):
    """An example of the run was erased, or its speaker withdrew consent."""


class TrainingRun:
    """Executes one run. The `reason` texts of its result are stored and appear in JSON output."""

    def __init__(
        self,
        context: FlywheelContext,
        tenant: str,
        task: str,
        load_task: Callable[[], TrainingTask],
        *,
        promote: bool,
        dry_run: bool,
    ) -> None:
        """Prepare a run.

        `load_task` is called only if there are enough examples, as it loads the base model.
        `promote` skips the shadow and canary phases. `dry_run` stops after curation and stores
        nothing.
        """
        self._context = context
        self._tenant = tenant
        self._task = task
        self._load_task = load_task
        self._should_promote = promote
        self._is_dry_run = dry_run
        self._model_name = get_registered_model_name(tenant, task)
        self._task_directory = context.training_directory / self._model_name
        self._erasure_monitor = ErasureMonitor(context.store, tenant)
        self._result = RunResult(tenant, task, Outcome.TOO_LITTLE_DATA, reason="")
        self._drop_counts = Counter[str]()
        # Unlike the data set, these keep the real meeting and person IDs, for the consent checks.
        self._curated_examples: list[Example] = []

    def execute(self) -> RunResult:
        """Run all steps that apply, and return the result."""
        context = self._context
        min_example_count = context.settings.least_lines
        people = context.topics.read_latest(PEOPLE)
        examples = fetch_training_examples(context.store, self._tenant, self._task, people)
        if len(examples) < min_example_count:
            reason = f"{len(examples)} lines may be used, and it takes {min_example_count}"
            return self._set_outcome(Outcome.TOO_LITTLE_DATA, reason)
        general_set = self._training_task.read_general_set()
        past_failures = self._fetch_past_failures()

        context.report_progress(f"curating {len(examples)} lines")
        examples = self._filter_examples(examples)
        junk_count = self._drop_counts[DropReason.JUNK]
        scored_count = len(examples) + junk_count
        if junk_count > MAX_JUNK_FRACTION * scored_count:
            reason = f"{junk_count} of {scored_count} corrections do not fit their sources"
            return self._reject_run(reason)

        self._curated_examples = self._redact_examples(examples)
        dataset = self._build_dataset(past_failures)
        example_count = len(dataset.train) + len(dataset.test)
        if example_count < min_example_count or not dataset.test:
            reason = (
                f"{example_count} lines are left, "
                f"and it takes {min_example_count} from two meetings"
            )
            return self._set_outcome(Outcome.TOO_LITTLE_DATA, reason)

        identical_run = self._find_identical_run()
        if identical_run is not None:
            return self._reuse_run(identical_run)
        if self._is_dry_run:
            reason = f"from {self._training_task.base_model_name}"
            return self._set_outcome(Outcome.WOULD_TRAIN, reason)

        test_sets = {
            gate.HOLDOUT_SET: dataset.test,
            gate.GENERAL_SET: general_set,
            gate.PAST_FAILURES_SET: past_failures,
        }
        self._train_and_release(dataset, test_sets)
        return self._result

    @cached_property
    def _training_task(self) -> TrainingTask:
        return self._load_task()

    @property
    def _serialized_plan(self) -> str:
        """The value of `run_log.plan`: everything but the data that determines the model."""
        settings = self._context.settings
        return (
            f"{self._training_task.base_model_name} {settings.epochs} {settings.learning_rate} "
            f"{settings.four_bit} {settings.dpo}"
        )

    def _read_rollout(self) -> Rollout:
        return read_rollout(self._context.topics, self._tenant, self._task)

    def _set_outcome(self, outcome: Outcome, reason: str) -> RunResult:
        self._result.outcome = outcome
        self._result.reason = reason
        self._result.dropped = dict(self._drop_counts)
        return self._result

    def _fetch_past_failures(self) -> list[Example]:
        """Return the past failures, one for each distinct source."""
        store = self._context.store
        rows = store.run_query(PAST_FAILURES_QUERY, tenant=self._tenant, task=self._task)
        examples_by_source = {row["source"]: msgspec.convert(row, Example) for row in rows}
        return list(examples_by_source.values())

    def _record_drops(
        self, reason: DropReason, examples: Sequence[Example], kept_examples: Sequence[Example]
    ) -> None:
        """Count the examples that a filter dropped. A `reason` with no drops is not reported."""
        if len(kept_examples) < len(examples):
            self._drop_counts[reason] += len(examples) - len(kept_examples)

    def _filter_examples(self, examples: list[Example]) -> list[Example]:
        """Drop invalid lengths, near duplicates and, for translation, implausible corrections."""
        valid_examples = curation.normalize_examples(examples)
        self._record_drops(DropReason.INVALID_LENGTH, examples, valid_examples)
        distinct_examples = curation.remove_near_duplicates(valid_examples)
        self._record_drops(DropReason.NEAR_DUPLICATE, valid_examples, distinct_examples)
        if self._task == FILLERS_TASK:
            return distinct_examples

        predict = self._training_task.load_predictor(None)
        with ThreadPoolExecutor(self._context.models.get_thread_count()) as executor:
            plausible_examples = curation.remove_junk(
                distinct_examples, lambda sources: list(executor.map(predict, sources))
            )
        self._record_drops(DropReason.JUNK, distinct_examples, plausible_examples)
        return plausible_examples

    def _redact_examples(self, examples: list[Example]) -> list[Example]:
        """Replace PII with placeholders, and drop the examples that become unusable."""
        speaker_names = list_speaker_names(self._context.store, self._tenant)
        redactor = self._context.models.create_redactor(self._tenant)
        if self._task == FILLERS_TASK:
            candidates = curation.redact_examples(
                examples, redactor, speaker_names, target_language=""
            )
            # The brackets of a placeholder would be parsed as disfluency markup.
            redacted_examples = [example for example in candidates if "[" not in example.source]
        else:
            target_language = LanguagePair.from_task(self._task).target
            redacted_examples = curation.redact_examples(
                examples, redactor, speaker_names, target_language
            )
        self._record_drops(DropReason.REDACTION_MISMATCH, examples, redacted_examples)
        return redacted_examples

    def _build_dataset(self, past_failures: Sequence[Example]) -> Dataset:
        """Split the curated examples, and add the data set's version and sizes to the result."""
        hash_id = create_id_hasher(self._context.store, self._tenant)
        dataset = split_by_meeting(self._curated_examples, hash_id)
        # The past failures are a test set, so training on them would leak test data.
        failure_sources = {example.source for example in past_failures}
        dataset.train = [
            example for example in dataset.train if example.source not in failure_sources
        ]
        self._result.dataset = dataset.version
        self._result.lines = {
            "train": len(dataset.train),
            "preferences": len(dataset.preference_examples),
            "test": len(dataset.test),
        }
        return dataset

    def _find_identical_run(self) -> Row | None:
        """Return the latest finished run with the same data set and plan."""
        rows = self._context.store.run_query(
            IDENTICAL_RUN_QUERY,
            tenant=self._tenant,
            task=self._task,
            dataset=self._result.dataset,
            plan=self._serialized_plan,
        )
        return rows[0] if rows else None

    def _reuse_run(self, previous_run: Row) -> RunResult:
        """Report `previous_run` without training again, and promote its model if requested."""
        model_name = previous_run["model"]
        self._result.model = model_name
        rollout = self._read_rollout()
        is_challenger = rollout.challenger is not None and rollout.challenger.name == model_name
        if is_challenger and self._should_promote and not self._is_dry_run:
            promoted_rollout = rollout_transitions.promote_challenger(rollout, get_time_ms())
            publish_rollout(self._context.topics, self._context.registry, promoted_rollout)
            reason = "it was trained before, and now serves all meetings"
            return self._set_outcome(Outcome.RELEASED, reason)
        if previous_run["outcome"] == Outcome.REJECTED:
            reason = f"as before, with the same data: {previous_run['reason']}"
            return self._set_outcome(Outcome.REJECTED, reason)
        return self._set_outcome(Outcome.TOO_LITTLE_DATA, f"nothing is new since {model_name}")

    def _train_and_release(self, dataset: Dataset, test_sets: dict[str, list[Example]]) -> None:
        """Train and evaluate a candidate, and release it if it passes the gate.

        An unexpected error keeps the checkpoints, so that the next run resumes from them.
        """
        model_directory = None
        try:
            model_directory = self._train_candidate(dataset)
            scores = self._evaluate_candidate(model_directory, test_sets)
            reason = gate.get_rejection_reason(scores, self._context.settings.max_slowdown)
            if reason is None:
                self._release_candidate(model_directory)
            else:
                self._reject_run(reason)
        except _DataWithdrawnError:
            remedy = "run again"
            if self._result.model:
                remedy = f"delete {self._result.model} in MLflow, and run again"
            reason = f"lines were erased or lost their consent meanwhile: {remedy}"
            self._set_outcome(Outcome.FAILED, reason)
        if model_directory is not None and self._result.outcome is not Outcome.RELEASED:
            self._delete_candidate(model_directory)
        shutil.rmtree(self._task_directory, ignore_errors=True)

    def _verify_data_is_usable(self) -> None:
        """Raise `_DataWithdrawnError` if an example was erased or has lost its consent.

        Call this after every write, because an erasure cannot delete what is written after it.
        """
        examples = self._curated_examples
        if self._erasure_monitor.delete_erased_copies(examples, DATASET_TABLE):
            raise _DataWithdrawnError
        people = self._context.topics.read_latest(PEOPLE)
        if not all(is_training_allowed(people, self._tenant, example) for example in examples):
            raise _DataWithdrawnError

    def _insert_split(self, split: str, examples: Sequence[Example]) -> None:
        common_columns = {
            "tenant": self._tenant,
            "task": self._task,
            "version": self._result.dataset,
            "split": split,
        }
        rows = [common_columns | msgspec.structs.asdict(example) for example in examples]
        self._context.store.insert_rows(DATASET_TABLE, rows)

    def _prepare_checkpoint_directory(self) -> Path:
        """Create the directory for this data set and plan, and delete the task's other ones."""
        plan_checksum = zlib.crc32(self._serialized_plan.encode())
        checkpoint_directory = self._task_directory / f"{self._result.dataset}-{plan_checksum:x}"
        for directory in list(self._task_directory.glob("*")):
            if directory != checkpoint_directory:
                shutil.rmtree(directory)
        checkpoint_directory.mkdir(parents=True, exist_ok=True)
        return checkpoint_directory

    def _train_candidate(self, dataset: Dataset) -> Path:
        """Store `dataset`, train on it, and return the model's directory in the artifact cache."""
        self._insert_split(TRAIN_SPLIT, dataset.train)
        self._insert_split(TEST_SPLIT, dataset.test)
        self._verify_data_is_usable()
        checkpoint_directory = self._prepare_checkpoint_directory()
        base_model_name = self._training_task.base_model_name
        self._context.report_progress(f"training {base_model_name} on {len(dataset.train)} lines")
        try:
            trained_directory = self._training_task.train_model(dataset, checkpoint_directory)
            return self._context.artifact_cache.add_model(trained_directory)
        except Exception:
            # An erasure deletes `checkpoint_directory`, which may be the cause of the error.
            self._verify_data_is_usable()
            raise

    def _evaluate_candidate(
        self, model_directory: Path, test_sets: dict[str, list[Example]]
    ) -> gate.Scores:
        """Compare the candidate with the champion, or with the base model if there is none."""
        champion = self._read_rollout().champion
        self._context.report_progress("comparing the candidate with the champion")
        champion_directory = None
        if champion is not None:
            champion_directory = self._context.artifact_cache.fetch_version(champion)
        baseline = self._training_task.load_predictor(champion_directory)
        candidate = self._training_task.load_predictor(model_directory)
        evaluation = gate.evaluate_predictors(
            baseline, candidate, test_sets, self._training_task.metrics
        )
        self._result.scores = evaluation.scores
        if self._task != FILLERS_TASK:
            self._insert_failures(test_sets[gate.HOLDOUT_SET], evaluation.baseline_outputs)
        self._verify_data_is_usable()
        return evaluation.scores

    def _insert_failures(
        self, examples: Sequence[Example], outputs_by_source: dict[str, str]
    ) -> None:
        """Store the `examples` on which the baseline scored below `FAILURE_CHRF_THRESHOLD`."""
        failures = []
        for example in examples:
            chrf = sentence_chrf(outputs_by_source[example.source], [example.correction])
            if chrf.score < FAILURE_CHRF_THRESHOLD:
                failures.append(example)
        self._insert_split(FAILURE_SPLIT, failures)

    def _delete_candidate(self, model_directory: Path) -> None:
        """Delete the candidate, unless it is identical to the champion and so shares its files."""
        champion = self._read_rollout().champion
        if champion is None or champion.hashes != hash_files(model_directory):
            self._context.models.delete_model(model_directory)

    def _reject_run(self, reason: str) -> RunResult:
        """Set the outcome to rejected and, except in a dry run, record the run."""
        self._set_outcome(Outcome.REJECTED, reason)
        if not self._is_dry_run:
            self._log_mlflow_run()
            self._insert_run_row(Outcome.REJECTED)
        return self._result

    def _release_candidate(self, model_directory: Path) -> None:
        """Register the candidate, and make it the challenger or, with `promote`, the champion."""
        context = self._context
        reason = "it serves all meetings" if self._should_promote else "it is the challenger"
        self._set_outcome(Outcome.RELEASED, reason)
        version = self._register_candidate(model_directory)
        rollout = rollout_transitions.add_challenger(
            self._read_rollout(), version, context.settings, get_time_ms()
        )
        if self._should_promote:
            rollout = rollout_transitions.promote_challenger(rollout, get_time_ms())
        # The run is recorded between the two writes. If the first fails, the next run retries the
        # release. If the second fails, the next run does not release the model again.
        context.topics.write_records([EventWrite(ROLLOUTS, rollout)])
        self._insert_run_row(Outcome.RELEASED)
        update_aliases(context.registry, rollout)

    def _register_candidate(self, model_directory: Path) -> ModelVersion:
        """Register the model in MLflow, and return its version for the rollout."""
        run_id = self._log_mlflow_run()
        registered_version = self._context.registry.register_version(
            self._model_name, run_id, model_directory, self._render_model_card()
        )
        self._result.model = registered_version.name
        # This row lets an erasure report the model even if the release does not finish.
        self._insert_run_row(REGISTERED_OUTCOME)
        self._verify_data_is_usable()
        return ModelVersion(
            name=registered_version.name,
            uri=registered_version.uri,
            hashes=hash_files(model_directory),
            tokenizer=self._training_task.get_tokenizer_digest(),
        )

    def _render_model_card(self) -> str:
        return self._result.render_model_card(self._training_task.base_model_name)

    def _log_mlflow_run(self) -> str:
        """Record the run in MLflow and return its ID."""
        parameters = {
            "tenant": self._tenant,
            "task": self._task,
            "dataset": self._result.dataset,
            "outcome": self._result.outcome,
            "base": self._training_task.base_model_name,
            **asdict(self._context.settings),
        }
        return self._context.registry.log_run(
            self._model_name, parameters, self._result.flatten_scores(), self._render_model_card()
        )

    def _insert_run_row(self, outcome: str) -> None:
        row = {
            "tenant": self._tenant,
            "task": self._task,
            "dataset": self._result.dataset,
            "plan": self._serialized_plan,
            "model": self._result.model,
            "outcome": outcome,
            "reason": self._result.reason,
            "at_ms": get_time_ms(),
        }
        self._context.store.insert_rows(RUN_TABLE, [row])

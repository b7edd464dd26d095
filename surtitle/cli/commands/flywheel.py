"""Commands that import corrections, train models and control their rollouts."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from surtitle.cli.execution import initialize_command
from surtitle.cli.options import (
    combine_options,
    file_argument,
    language_pair_options,
    output_format_option,
    storage_options,
    tenant_option,
)

if TYPE_CHECKING:
    from surtitle.flywheel.results import RunResult
    from surtitle.flywheel.service import FlywheelService, TaskSelector
    from surtitle.ipc.store import SharedStore

# In order of precedence: a run of several tasks reports the first outcome that any of them had.
EXIT_CODES_BY_OUTCOME = {
    "failed": 1,
    "released": 0,
    "would_train": 0,
    "rejected": 3,
    "too_little_data": 4,
}

promote_option = click.option("--promote", is_flag=True, help="Skip the shadow and the canary.")
task_selector_options = combine_options(
    click.option("--from", "source_language", metavar="LANG", help="With --to: only this pair."),
    click.option("--to", "target_language", metavar="LANG"),
    click.option("--fillers", "fillers_only", is_flag=True, help="Only the filler classifier."),
    tenant_option,
    storage_options,
)


class _CommandContext(NamedTuple):
    """The dependencies of a flywheel command."""

    service: FlywheelService
    store: SharedStore
    tenant: str
    """The `tenant` setting, for the commands that apply to exactly one tenant."""


@click.group("flywheel")
def flywheel_group() -> None:
    """Turn corrections into better models."""


@flywheel_group.command("import")
@file_argument
@language_pair_options
@tenant_option
@storage_options
def import_corrections(
    path: Path, source_language: str, target_language: str, **overrides: Any
) -> None:
    """Add corrections from CSV, XLSX or JSON Lines. You assert that their speakers consent."""
    task = _parse_translation_task(source_language, target_language)
    context = _create_context(overrides)
    summary = context.service.import_examples(context.tenant, task, path)
    message = f"imported {summary.imported_count} corrections"
    if summary.incomplete_count:
        message += f"; {summary.incomplete_count} rows lack a source or a correction"
    click.echo(message)


@flywheel_group.command("run")
@promote_option
@click.option("--dry-run", is_flag=True, help="Curate, and report what would be trained.")
@output_format_option
@task_selector_options
def run_training(promote: bool, dry_run: bool, output_format: str, **options: Any) -> None:
    """Curate, train, and release what passes the gate.

    Exits with 0 if a model was released, 3 if rejected and 4 with too little data.
    """
    context, selector = _parse_selector_options(**options)
    results = context.service.run_training(selector, promote=promote, dry_run=dry_run)
    _report_results_and_exit(results, output_format)


@flywheel_group.command("fillers")
@file_argument
@promote_option
@output_format_option
@tenant_option
@storage_options
def train_filler_classifier(
    path: Path, promote: bool, output_format: str, **overrides: Any
) -> None:
    """Retrain the filler classifier on lines such as `so {um} [we] we <sold> bought it`."""
    from surtitle.flywheel.service import TaskSelector
    from surtitle.schemas.rollouts import FILLERS_TASK

    context = _create_context(overrides)
    context.service.import_examples(context.tenant, FILLERS_TASK, path)
    selector = TaskSelector(context.tenant, FILLERS_TASK)
    results = context.service.run_training(selector, promote=promote, dry_run=False)
    _report_results_and_exit(results, output_format)


@flywheel_group.command("evaluate")
@file_argument
@language_pair_options
@click.option("--model", "model_name", help="A model, or `llm`, to compare with the champion.")
@output_format_option
@tenant_option
@storage_options
def evaluate_models(
    path: Path,
    source_language: str,
    target_language: str,
    model_name: str | None,
    output_format: str,
    **overrides: Any,
) -> None:
    """Score the champion against the base model, or another, on your own parallel text."""
    from surtitle.cli.rendering.output import print_json
    from surtitle.flywheel.evaluation.gate import format_score_table
    from surtitle.flywheel.service import FILE_SET

    task = _parse_translation_task(source_language, target_language)
    context = _create_context(overrides)
    evaluation = context.service.evaluate_models(context.tenant, task, path, model_name)
    baseline_name = evaluation.baseline_name
    candidate_name = evaluation.candidate_name
    scores = evaluation.scores
    if baseline_name == candidate_name:
        warning = f"{baseline_name} is both baseline and candidate: select another with --model"
        click.echo(warning, err=True)
    if output_format == "json":
        summary = {"old": baseline_name, "new": candidate_name, "delay_ms": scores.delay_ms}
        print_json(summary | scores.sets[FILE_SET])
    else:
        click.echo(format_score_table(scores, baseline_name, candidate_name))


@flywheel_group.command("status")
@click.option(
    "--sync",
    "sync_aliases",
    is_flag=True,
    help="Also set the registry's aliases from the rollouts.",
)
@output_format_option
@task_selector_options
def show_task_statuses(sync_aliases: bool, output_format: str, **options: Any) -> None:
    """Show each task's data, champion, challenger and last run."""
    from surtitle.cli.rendering.output import print_json
    from surtitle.cli.rendering.tables import format_records

    context, selector = _parse_selector_options(**options)
    with context.store:
        statuses = context.service.get_task_statuses(selector)
    if sync_aliases:
        context.service.sync_registry_aliases()
    if output_format == "json":
        print_json(statuses)
    elif statuses:
        click.echo(format_records(statuses))
    else:
        click.echo("Nothing has been corrected or imported yet.")


@flywheel_group.command("approve")
@task_selector_options
def approve_challenger(**options: Any) -> None:
    """Let a challenger that waits for approval start its shadow."""
    context, selector = _parse_selector_options(**options)
    click.echo(context.service.approve_challenger(selector))


@flywheel_group.command("promote")
@task_selector_options
def promote_challenger(**options: Any) -> None:
    """Make the challenger the champion now."""
    context, selector = _parse_selector_options(**options)
    click.echo(context.service.promote_challenger(selector))


@flywheel_group.command("rollback")
@task_selector_options
def roll_back_model(**options: Any) -> None:
    """Withdraw the challenger, or the champion if there is no challenger."""
    context, selector = _parse_selector_options(**options)
    click.echo(context.service.roll_back_model(selector))


def _create_context(overrides: dict[str, Any]) -> _CommandContext:
    from surtitle.app.flywheel_wiring import create_flywheel_service
    from surtitle.ipc.store import SharedStore

    settings = initialize_command(**overrides)
    store = SharedStore(settings)
    return _CommandContext(create_flywheel_service(settings, store), store, settings.tenant)


class _SelectorOptions(NamedTuple):
    """The parsed `task_selector_options`."""

    context: _CommandContext
    selector: TaskSelector


def _parse_selector_options(
    source_language: str | None, target_language: str | None, fillers_only: bool, **overrides: Any
) -> _SelectorOptions:
    """Interpret `task_selector_options`. Without `--tenant`, all tenants are selected."""
    from surtitle.flywheel.service import TaskSelector
    from surtitle.schemas.rollouts import FILLERS_TASK

    if source_language and target_language and not fillers_only:
        task = _parse_translation_task(source_language, target_language)
    elif source_language or target_language:
        raise click.UsageError("give both --from and --to, or --fillers")
    elif fillers_only:
        task = FILLERS_TASK
    else:
        task = None
    return _SelectorOptions(_create_context(overrides), TaskSelector(overrides["tenant"], task))


def _parse_translation_task(source_language: str, target_language: str) -> str:
    from surtitle.text.languages import LanguagePair, normalize_language_code

    pair = LanguagePair(
        normalize_language_code(source_language), normalize_language_code(target_language)
    )
    if pair.source == pair.target:
        raise click.UsageError(f"--from and --to must differ, but both are {pair.source}")
    return pair.task


def _report_results_and_exit(results: list[RunResult], output_format: str) -> None:
    """Print `results`, and exit with the code of the outcome that has the highest precedence."""
    from surtitle.cli.rendering.output import print_json
    from surtitle.flywheel.results import Outcome

    precedence = list(EXIT_CODES_BY_OUTCOME)
    outcomes = [result.outcome for result in results]
    overall_outcome = min(outcomes, key=precedence.index, default=Outcome.TOO_LITTLE_DATA)
    if output_format == "json":
        print_json({"outcome": overall_outcome, "tasks": results})
    elif results:
        for result in results:
            _print_result(result)
    else:
        click.echo("too little data: nothing has been corrected or imported")
    sys.exit(EXIT_CODES_BY_OUTCOME[overall_outcome])


def _print_result(result: RunResult) -> None:
    from surtitle.flywheel.evaluation.gate import format_score_table

    name = result.model or f"{result.tenant} {result.task}"
    outcome_text = result.outcome.replace("_", " ")
    click.echo(f"{name}: {outcome_text}: {result.reason}")
    if result.scores:
        click.echo(f"\n{format_score_table(result.scores)}\n")


COMMANDS = (flywheel_group,)

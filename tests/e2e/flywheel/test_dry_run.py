"""Tests of `surtitle flywheel run --dry-run` on misaligned corrections."""

import json

import pytest

from tests.support.general_set import GENERAL_EXAMPLES
from tests.support.processes import run_command

EXAMPLE_COUNT = 40
TENANT = "acme"
REJECTED_EXIT_CODE = 3


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """The settings of a data directory into which misaligned corrections were imported."""
    directory = tmp_path_factory.mktemp("dry-run")
    command_settings = {"data_dir": directory / "data", "flywheel": {"least_lines": EXAMPLE_COUNT}}
    examples = GENERAL_EXAMPLES[:EXAMPLE_COUNT]
    rows = [
        {"source": example.source, "correction": unrelated_example.correction}
        for example, unrelated_example in zip(examples, reversed(examples), strict=True)
    ]
    path = directory / "misaligned.json"
    path.write_text(json.dumps(rows))
    options = ["--from=en", "--to=de", f"--tenant={TENANT}"]
    run_command("flywheel", "import", path, *options, **command_settings)
    return command_settings


@pytest.fixture(scope="module")
def dry_run_result(settings):
    return run_command("flywheel", "run", "--dry-run", **settings)


def test_dry_run_rejects_misaligned_corrections(dry_run_result):
    assert dry_run_result.returncode == REJECTED_EXIT_CODE
    assert "do not fit their sources" in dry_run_result.stdout


@pytest.mark.usefixtures("dry_run_result")
def test_dry_run_records_no_run(settings):
    result = run_command("flywheel", "status", "--format=json", **settings)

    (status,) = json.loads(result.stdout)
    assert status["tenant"] == TENANT
    assert status["usable_lines"] == EXAMPLE_COUNT
    assert status["last_run"] is None

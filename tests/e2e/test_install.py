"""Installation: the Makefile's errors, and a wheel built from a git URL in its own environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.live

PROJECT_DIRECTORY = Path(__file__).parents[2]
UV_COMMAND = [sys.executable, "-m", "uv", "--quiet"]
IGNORE_GENERATED_FILES = shutil.ignore_patterns(
    ".*", "build", "target", "__pycache__", "*.egg-info"
)


def create_repository(directory):
    shutil.copytree(PROJECT_DIRECTORY, directory, ignore=IGNORE_GENERATED_FILES)
    git_command = [
        "git",
        "-C",
        directory,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    subprocess.run([*git_command, "init", "--quiet"], check=True)
    subprocess.run([*git_command, "add", "."], check=True)
    subprocess.run([*git_command, "commit", "--quiet", "--message", "Add everything"], check=True)


@pytest.fixture(scope="module")
def virtual_environment(tmp_path_factory):
    """A new environment with Surtitle and its runtime dependencies, whose source is deleted."""
    repository = tmp_path_factory.mktemp("source") / "repository"
    environment_directory = tmp_path_factory.mktemp("environment")
    create_repository(repository)
    python_option = ["--python", sys.executable]
    subprocess.run([*UV_COMMAND, "venv", *python_option, environment_directory], check=True)
    options = ["--python", environment_directory, "-c", PROJECT_DIRECTORY / "constraints.txt"]
    subprocess.run(
        [*UV_COMMAND, "pip", "install", *options, f"git+file://{repository}"], check=True
    )
    shutil.rmtree(repository)
    yield environment_directory
    shutil.rmtree(environment_directory)


@pytest.fixture(scope="module")
def installed_files(virtual_environment):
    """The paths that the wheel installed, relative to `site-packages`."""
    (record_path,) = virtual_environment.glob("lib/*/site-packages/surtitle-*.dist-info/RECORD")
    return {Path(line.split(",")[0]) for line in record_path.read_text().splitlines()}


def test_wheel_installs_one_top_level_package(installed_files):
    top_level_names = {path.parts[0].split("-")[0] for path in installed_files}
    assert top_level_names == {"..", "surtitle"}  # The console script is outside `site-packages`.


@pytest.mark.parametrize(
    "package", ["surtitle", "agents", "flywheel", "gateway", "models", "schemas", "streams"]
)
def test_wheel_contains_every_file_of_package(installed_files, package):
    installed_directory = Path("surtitle", package.removeprefix("surtitle"))
    source_directory = PROJECT_DIRECTORY / package
    expected_files = {
        installed_directory / path.relative_to(source_directory)
        for path in source_directory.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert expected_files - installed_files == set()


def test_demo_runs_outside_checkout(virtual_environment, tmp_path):
    command = [virtual_environment / "bin" / "surtitle", "demo"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Guest en" in output
    assert "Morgen" in output


def run_failing_make_install(directory, python_version, *variables):
    """Run the Makefile in an empty project, and return the failed recipe's error message."""
    shutil.copy(PROJECT_DIRECTORY / "Makefile", directory)
    (directory / ".python-version").write_text(python_version)
    (directory / "pyproject.toml").touch()
    (directory / "constraints.txt").touch()
    environment = os.environ | {"UV_PYTHON_DOWNLOADS": "never"}
    command = ["make", "install", *variables]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode != 0
    *_, recipe_error, _make_summary = result.stderr.splitlines()
    return recipe_error


def test_make_names_python_version_that_uv_cannot_get(tmp_path):
    uv_path = Path(sys.executable).with_name("uv")
    error_message = run_failing_make_install(tmp_path, "3.99", f"UV={uv_path}")
    assert error_message.startswith("Install Python 3.99")


def test_make_names_uv_if_no_python_can_install_it(tmp_path):
    error_message = run_failing_make_install(tmp_path, "3.14", "UV=.uv/bin/uv", "PYTHON=absent")
    assert error_message.startswith("Install uv")

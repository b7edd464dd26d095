"""The `--glossary` option of `surtitle translate`."""

import pytest

from tests.support.processes import run_command
from tests.support.texts import BUDGET
from tests.support.workbooks import build_workbook

TARGET_TERM = "Finanzrahmen"
# Only the first line has a glossary term.
INPUT_TEXT = f"{BUDGET}\nGood morning.\n"


def translate_input(*options):
    result = run_command("translate", "--from=en", "--to=de", *options, stdin=INPUT_TEXT.encode())
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def baseline_lines():
    return translate_input()


@pytest.fixture(scope="module")
def glossary_lines(tmp_path_factory):
    path = tmp_path_factory.mktemp("glossary") / "terms.xlsx"
    path.write_bytes(build_workbook([["en", "de"], ["budget", TARGET_TERM]]))
    return translate_input("--glossary", path)


def test_glossary_enforces_target_term(baseline_lines, glossary_lines):
    assert TARGET_TERM not in baseline_lines[0]
    assert TARGET_TERM in glossary_lines[0]


def test_glossary_does_not_change_line_without_terms(baseline_lines, glossary_lines):
    assert glossary_lines[1] == baseline_lines[1]

"""Tests of reading examples from users' files."""

import json

import pytest

from surtitle.errors import InvalidFileError
from surtitle.flywheel.example_files import read_disfluency_examples, read_translation_examples
from surtitle.flywheel.examples import Example

CONTENTS_BY_FORMAT = {
    "csv": 'source,correction,machine\n"Hi, you",Hallo,Hi\n',
    "spreadsheet_export": (
        "\ufeffExport\r\n\r\nMachine; Source ;CORRECTION;note\r\nHi;Hi, you;Hallo;x\r\n;;;\r\n"
    ),
    "json_lines": '\n{"en": "Hi, you", "de": "Hallo", "mt": "Hi", "score": [1]}\r\n\r\n',
    "json_array": json.dumps([{"Source": "Hi, you", "post_edit": "Hallo", "mt": "Hi"}], indent=1),
}


@pytest.mark.parametrize("file_format", CONTENTS_BY_FORMAT)
def test_read_translation_examples_parses_each_format(tmp_path, file_format):
    path = tmp_path / "examples"
    path.write_bytes(CONTENTS_BY_FORMAT[file_format].encode())

    examples = read_translation_examples(path, "en", "de")

    assert examples == [Example("Hi, you", "Hallo", machine="Hi", meeting="examples part 1")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("a,b\n1,2", "no header"),
        ("source,note\n1,2", "needs rows under"),
        ('{"source": "a"}\nnope', "line 2"),
        ("source,source,correction\na,b,c", "two columns"),
    ],
)
def test_read_translation_examples_reports_why_file_is_invalid(tmp_path, content, expected_message):
    path = tmp_path / "examples"
    path.write_text(content)

    with pytest.raises(InvalidFileError, match=expected_message):
        read_translation_examples(path, "en", "de")


def test_read_disfluency_examples_rejects_unbalanced_brackets(tmp_path):
    path = tmp_path / "examples"
    path.write_text("so {um we go")

    with pytest.raises(InvalidFileError, match="unbalanced"):
        read_disfluency_examples(path)

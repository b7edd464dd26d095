"""Reads training examples from CSV, XLSX, JSON, JSON Lines and marked-up text files."""

import codecs
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from surtitle.errors import InvalidFileError
from surtitle.flywheel.examples import Example
from surtitle.formats.files import decode_utf8, read_file_bytes
from surtitle.formats.tables import read_table

MAX_ROW_COUNT = 500_000
MAX_CELL_LENGTH = 10_000
MAX_QUOTED_LENGTH = 80
# Without a meeting column, each group of consecutive rows is one meeting. Adjacent rows are
# correlated, so they must not be divided between the training set and the test set.
ROWS_PER_SYNTHETIC_MEETING = 10
# The accepted column names for each field of `Example`, in priority order.
COLUMN_NAMES_BY_FIELD: dict[str, tuple[str, ...]] = {
    "source": ("source", "src", "original"),
    "correction": ("correction", "corrected", "post_edit", "reference", "target", "translation"),
    "machine": ("machine", "mt"),
    "meeting": ("meeting", "doc", "document"),
    "person": ("person",),
}
BRACKET_PATTERN = re.compile(r"[][{}<>]")
UNNESTED_MARKUP_PATTERN = re.compile(r"\{[^][{}<>]*\}|\[[^][{}<>]*\]|<[^][{}<>]*>")


class _FileRow(NamedTuple):
    """A row's 1-based number in its file, and its cells by normalized column name."""

    number: int
    cells: dict[str, str]


def read_translation_examples(
    path: Path, source_language: str, target_language: str
) -> list[Example]:
    """Read a CSV, XLSX, JSON or JSON Lines file of corrected translations.

    The source and correction columns may also be named by their language codes.
    """
    column_names_by_field = dict(COLUMN_NAMES_BY_FIELD)
    column_names_by_field["source"] += (_normalize_column_name(source_language),)
    column_names_by_field["correction"] += (_normalize_column_name(target_language),)
    expected_header = (
        f"the columns source and correction, or {source_language} and {target_language}"
    )

    data = read_file_bytes(path)
    if _is_json(data):
        rows = _parse_json_rows(data)
    else:
        known_column_names = set(chain.from_iterable(column_names_by_field.values()))
        rows = _parse_table_rows(data, known_column_names, expected_header)

    present_column_names = set(chain.from_iterable(row.cells for row in rows))
    for required_field in ("source", "correction"):
        if present_column_names.isdisjoint(column_names_by_field[required_field]):
            raise InvalidFileError(f"the file needs rows under {expected_header}")

    return [
        _build_example(row, column_names_by_field, _get_synthetic_meeting(path, row_index))
        for row_index, row in enumerate(rows)
    ]


def read_disfluency_examples(path: Path) -> list[Example]:
    """Read a text file with one utterance per line, in disfluency markup."""
    raw_lines = decode_utf8(read_file_bytes(path)).splitlines()
    lines = [" ".join(line.split()) for line in raw_lines if line.strip()]
    examples = []
    for line_index, line in enumerate(lines):
        unmarked_text = UNNESTED_MARKUP_PATTERN.sub("", line)
        if BRACKET_PATTERN.search(unmarked_text):
            raise InvalidFileError(f"unbalanced or nested brackets in: {line[:MAX_QUOTED_LENGTH]}")
        source = BRACKET_PATTERN.sub("", line)
        examples.append(Example(source, line, meeting=_get_synthetic_meeting(path, line_index)))
    return examples


def _get_synthetic_meeting(path: Path, row_index: int) -> str:
    """Return the meeting ID for a row that names no meeting."""
    part_number = row_index // ROWS_PER_SYNTHETIC_MEETING + 1
    return f"{path.name} part {part_number}"


def _normalize_column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _is_json(data: bytes) -> bool:
    return data.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))


def _parse_json_rows(data: bytes) -> list[_FileRow]:
    """Parse a JSON array of objects, or JSON Lines."""
    text = decode_utf8(data)
    if text.lstrip().startswith("["):
        json_arrays = [text]
    else:
        # In brackets, a blank line is valid JSON with no rows.
        json_arrays = [f"[{line}]" for line in re.split(r"\r\n?|\n", text)]

    rows = []
    for line_number, json_array in enumerate(json_arrays, 1):
        try:
            json_objects = msgspec.json.decode(json_array, type=list[dict[str, object]])
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidFileError(f"line {line_number} is not a JSON object: {error}") from None
        for row_number, json_object in enumerate(json_objects, line_number):
            rows.append(_FileRow(row_number, _extract_scalar_cells(json_object)))
    if len(rows) > MAX_ROW_COUNT:
        raise InvalidFileError(f"the file has more than {MAX_ROW_COUNT:,} rows: split it")
    return rows


def _extract_scalar_cells(json_object: Mapping[str, object]) -> dict[str, str]:
    cells = {}
    for key, value in json_object.items():
        if isinstance(value, str | int | float):
            cells[_normalize_column_name(key)] = " ".join(str(value).split())
    return cells


def _parse_table_rows(
    data: bytes, known_column_names: set[str], expected_header: str
) -> list[_FileRow]:
    """Parse CSV or XLSX."""

    def is_heading(cell: str) -> bool:
        return _normalize_column_name(cell) in known_column_names

    table = read_table(data, is_heading, expected_header, MAX_ROW_COUNT)
    column_names = [_normalize_column_name(heading) for heading in table.header]
    for column_name in known_column_names:
        if column_names.count(column_name) > 1:
            raise InvalidFileError(f"two columns are named {column_name}: remove one")
    return [
        _FileRow(row.number, dict(zip(column_names, row.cells, strict=True))) for row in table.rows
    ]


def _build_example(
    row: _FileRow, column_names_by_field: Mapping[str, Sequence[str]], default_meeting: str
) -> Example:
    field_values = {
        field_name: _get_first_cell(row, column_names)
        for field_name, column_names in column_names_by_field.items()
    }
    if any(len(value) > MAX_CELL_LENGTH for value in field_values.values()):
        raise InvalidFileError(
            f"row {row.number} has a cell of more than {MAX_CELL_LENGTH:,} characters"
        )
    if not field_values["meeting"]:
        field_values["meeting"] = default_meeting
    return Example(**field_values)


def _get_first_cell(row: _FileRow, column_names: Sequence[str]) -> str:
    """Return the cell of the first of `column_names` that `row` has, or an empty string."""
    for column_name in column_names:
        if column_name in row.cells:
            return row.cells[column_name]
    return ""

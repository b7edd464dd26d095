"""Reads a table from CSV or XLSX data, detecting the delimiter, the sheet and the header row."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from surtitle.errors import InvalidFileError
from surtitle.formats.files import MAX_FILE_BYTES, MAX_FILE_MIB, decode_utf8

DELIMITERS = ",;\t|"
# The header must be among this many leading rows.
MAX_HEADER_SEARCH_ROWS = 20
MAX_WORKBOOK_COLUMNS = 64

_ZIP_SIGNATURE = b"PK\x03\x04"
# A code fence or a header rule, which a table that was pasted from Markdown contains.
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"(```+|~~~+) ?\w*|[-:]{3,}")

type _Cells = list[str]
type _Sheet = list[_Cells]


class TableRow(NamedTuple):
    """A data row, padded to the length of the header."""

    number: int
    """The 1-based row number in the file, for error messages."""
    cells: list[str]


class Table(NamedTuple):
    """A header and the non-empty rows below it."""

    header: list[str]
    rows: list[TableRow]


@dataclass(frozen=True)
class _TableCandidate:
    """One interpretation of a file: a worksheet, or the text split by one delimiter."""

    heading_count: int
    header_index: int
    leading_rows: list[_Cells]
    remaining_rows: Iterator[_Cells]
    parse_error: InvalidFileError | None
    """An error in the leading rows. A wrong delimiter can cause one, so raising it is deferred."""

    @property
    def header(self) -> _Cells:
        return self.leading_rows[self.header_index]

    def iterate_data_rows(self) -> Iterator[_Cells]:
        """Yield the rows below the header."""
        yield from self.leading_rows[self.header_index + 1 :]
        if self.parse_error is not None:
            raise self.parse_error
        yield from self.remaining_rows


class _CandidateRank(NamedTuple):
    """A sort key that prefers more headings, and then an earlier header."""

    heading_count: int
    negated_header_index: int


def read_table(
    data: bytes, is_heading: Callable[[str], bool], expected_header: str, max_rows: int
) -> Table:
    """Parse the CSV or XLSX `data`.

    The header is the leading row in which the most cells satisfy `is_heading`. `expected_header`
    describes a valid header, for the error message if there is none.
    """
    is_workbook = data.startswith(_ZIP_SIGNATURE)
    if is_workbook:
        # Twice the limit leaves room for empty rows, which do not count towards it.
        row_limit = 2 * (MAX_HEADER_SEARCH_ROWS + max_rows + 1)
        row_iterators = [iter(sheet) for sheet in _read_workbook(data, row_limit)]
    else:
        text = decode_utf8(data)
        row_iterators = [_parse_csv(text, delimiter) for delimiter in DELIMITERS]

    candidates = []
    for rows in row_iterators:
        candidate = _detect_header(rows, is_heading)
        if candidate is not None:
            candidates.append(candidate)
    if not candidates:
        raise InvalidFileError(f"the file has no header row: it needs {expected_header}")
    if is_workbook and len(candidates) > 1:
        raise InvalidFileError(
            "the workbook has several sheets with a header: keep only the one to use"
        )
    return _build_table(max(candidates, key=_rank_candidate), max_rows)


def _rank_candidate(candidate: _TableCandidate) -> _CandidateRank:
    return _CandidateRank(candidate.heading_count, -candidate.header_index)


def _detect_header(
    rows: Iterator[_Cells], is_heading: Callable[[str], bool]
) -> _TableCandidate | None:
    """Find the first leading row with the most headings. Return None if no row has any."""
    leading_rows = []
    parse_error = None
    try:
        for row in islice(rows, MAX_HEADER_SEARCH_ROWS):
            leading_rows.append(row)
    except InvalidFileError as error:
        parse_error = error

    column_count = max(map(len, leading_rows), default=0)
    header_index = None
    max_heading_count = 0
    for index, row in enumerate(leading_rows):
        heading_count = sum(1 for cell in row if is_heading(cell))
        if heading_count > max_heading_count:
            header_index = index
            max_heading_count = heading_count
        if heading_count == column_count:
            # No later row can have more headings.
            break
    if header_index is None:
        return None
    return _TableCandidate(max_heading_count, header_index, leading_rows, rows, parse_error)


def _build_table(candidate: _TableCandidate, max_rows: int) -> Table:
    """Read and validate the data rows of `candidate`, of which there may be at most `max_rows`."""
    header = candidate.header
    header_number = candidate.header_index + 1
    rows = []
    for number, cells in enumerate(candidate.iterate_data_rows(), start=header_number + 1):
        if any(cells[len(header) :]):
            raise InvalidFileError(
                f"row {number} has more cells than the header: quote text with separators"
            )
        if _is_data_row(cells, header):
            rows.append(TableRow(number, _resize_row(cells, len(header))))
    if len(rows) > max_rows:
        raise InvalidFileError(f"the file has more than {max_rows:,} rows: remove some rows")
    return Table(header, rows)


def _is_data_row(cells: _Cells, header: _Cells) -> bool:
    """Return False for an empty row, a repeated header or Markdown syntax."""
    if not any(cells) or cells == header:
        return False
    return not _MARKDOWN_SYNTAX_PATTERN.fullmatch("".join(cells))


def _resize_row(cells: _Cells, column_count: int) -> _Cells:
    """Truncate `cells`, or pad them with empty cells, to `column_count`."""
    padding = [""] * (column_count - len(cells))
    return cells[:column_count] + padding


def _normalize_cells(values: Iterable[object]) -> _Cells:
    """Convert `values` to strings with collapsed whitespace."""
    return ["" if value is None else " ".join(str(value).split()) for value in values]


def _parse_csv(text: str, delimiter: str) -> Iterator[_Cells]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from map(_normalize_cells, reader)
    except csv.Error as error:
        message = f"the quotes do not match by line {reader.line_num}: {error}"
        raise InvalidFileError(message) from None


def _read_workbook(data: bytes, row_limit: int) -> list[_Sheet]:
    """Return the first `row_limit` rows of each worksheet, all padded to the same length."""
    try:
        _check_uncompressed_size(data)
        sheets = _load_worksheets(data, row_limit)
    except InvalidFileError:
        raise
    # The exceptions of zipfile, the XML parser and openpyxl have no narrower common base.
    except Exception:
        raise InvalidFileError(
            "the file is damaged, or not an XLSX workbook: save it again as XLSX or CSV"
        ) from None

    column_count = 0
    for sheet in sheets:
        for row in sheet:
            column_count = max(column_count, len(row))
    padded_sheets = []
    for sheet in sheets:
        padded_sheets.append([_resize_row(row, column_count) for row in sheet])
    return padded_sheets


def _check_uncompressed_size(data: bytes) -> None:
    """Reject a zip bomb before openpyxl decompresses it."""
    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if sum(member.file_size for member in members) > MAX_FILE_BYTES:
        raise InvalidFileError(f"the workbook is larger than {MAX_FILE_MIB} MiB when decompressed")


def _load_worksheets(data: bytes, row_limit: int) -> list[_Sheet]:
    # Imported lazily, because it is slow to import and most input is CSV.
    import openpyxl

    workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    sheets = []
    for worksheet in workbook.worksheets:
        # Some applications write incorrect dimensions, which would truncate the rows.
        worksheet.reset_dimensions()
        rows = islice(worksheet.iter_rows(values_only=True), row_limit)
        sheets.append([_normalize_cells(row[:MAX_WORKBOOK_COLUMNS]) for row in rows])
    return sheets

"""Plain-text tables."""

from surtitle.cli.rendering.tables import format_records, format_table


def test_format_table_aligns_columns_without_trailing_spaces():
    table = format_table(("A", "B"), [("long", "x"), ("y", "")])
    assert table.splitlines() == ["A     B", "long  x", "y"]


def test_format_records_shows_keys_as_header():
    header, _ = format_records([{"last_run": None, "lines": 0}]).splitlines()
    assert header == "LAST RUN  LINES"


def test_format_records_shows_none_as_dash():
    _, row = format_records([{"last_run": None, "lines": 0}]).splitlines()
    assert row == "-         0"

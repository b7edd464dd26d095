"""Plain-text tables with left-aligned columns."""

from collections.abc import Mapping, Sequence

from surtitle.schemas.events import LoadReport

COLUMN_SEPARATOR = "  "
NULL_CELL = "-"
LOAD_TABLE_HEADER = ("STAGE", "WORKER", "LEVEL", "LAG", "UNREAD", "SPEAKERS")


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Pad each column to the width of its longest cell."""
    column_widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = []
    for row in [header, *rows]:
        cells = [cell.ljust(width) for cell, width in zip(row, column_widths, strict=True)]
        lines.append(COLUMN_SEPARATOR.join(cells).rstrip())
    return "\n".join(lines)


def format_records(records: Sequence[Mapping[str, object]]) -> str:
    """Format the non-empty `records`, which all have the same keys, with a column for each key."""
    header = [key.upper().replace("_", " ") for key in records[0]]
    rows = []
    for record in records:
        rows.append([NULL_CELL if value is None else str(value) for value in record.values()])
    return format_table(header, rows)


def format_load_table(reports: Sequence[LoadReport]) -> str:
    """Format one row for each stage on each worker."""
    sorted_reports = sorted(reports, key=lambda report: report.key)
    return format_table(LOAD_TABLE_HEADER, [_format_load_row(report) for report in sorted_reports])


def _format_load_row(report: LoadReport) -> list[str]:
    speaker_count = sum(report.speakers.values())
    occupancy = f"{speaker_count} of {report.capacity}" if report.capacity else ""
    return [
        report.stage,
        report.worker,
        str(report.level),
        f"{report.lag_ms} ms",
        str(report.lag_messages),
        occupancy,
    ]

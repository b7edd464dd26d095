"""Reads and writes JSON Lines files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def write_json_lines(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    """Write one line for each of `rows`, and return `path`."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path

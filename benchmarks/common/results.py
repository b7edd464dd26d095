"""Stores the latest result of each measurement."""

import fcntl
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Git ignores this directory.
TARGET_DIRECTORY = Path(__file__).parents[1] / "target"
RESULTS_PATH = TARGET_DIRECTORY / "results.json"
LOCK_PATH = TARGET_DIRECTORY / "results.lock"


def load_results() -> dict[str, dict[str, Any]]:
    """Return the stored metrics by measurement name."""
    if not RESULTS_PATH.exists():
        return {}
    return json.loads(RESULTS_PATH.read_text())


def record_result(name: str, metrics: Mapping[str, Any]) -> None:
    """Print `metrics`, and store them in place of any earlier result of the same `name`."""
    print(name, json.dumps(metrics, ensure_ascii=False), flush=True)
    TARGET_DIRECTORY.mkdir(exist_ok=True)
    # Benchmarks that run concurrently update the same file.
    with LOCK_PATH.open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        results = load_results() | {name: metrics}
        RESULTS_PATH.write_text(json.dumps(results, indent=1))

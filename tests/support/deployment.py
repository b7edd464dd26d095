"""Reads the deployment files in `infra`, and runs the tools that validate them."""

import json
import os
import subprocess

from infra.kafka import INFRA_DIRECTORY
from tests.support.requirements import require_program

ALERT_RULES_PATH = INFRA_DIRECTORY / "prometheus" / "alerts.yml"


def run_tool(program, *arguments, **environment):
    """Run `program` with the additional `environment`, assert success, and return its output."""
    require_program(program)
    result = subprocess.run(
        [program, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_dashboard_queries(dashboard_name, query_field):
    """Return the `query_field` of every target in a Grafana dashboard."""
    path = INFRA_DIRECTORY / "grafana" / "dashboards" / f"{dashboard_name}.json"
    queries = []
    for panel in json.loads(path.read_text())["panels"]:
        queries.extend(target[query_field] for target in panel["targets"])
    return queries

"""The container image's health check, against a running server."""

import json
import re
import sys
from urllib.parse import urlsplit

from infra.kafka import INFRA_DIRECTORY
from tests.support.deployment import run_tool


def test_health_check_probes_configured_port(embedded_server):
    dockerfile = (INFRA_DIRECTORY / "Dockerfile").read_text().replace("\\\n", "")
    command_json = re.search(r"HEALTHCHECK .* CMD (.*)", dockerfile)[1]
    _interpreter, *arguments = json.loads(command_json)
    port = urlsplit(embedded_server.url).port
    run_tool(sys.executable, *arguments, SURTITLE_PORT=str(port))

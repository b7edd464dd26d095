"""The alert rules and the service dashboard, on a Prometheus that scrapes a running server."""

import json
import re
from urllib.parse import urlencode

import pytest

from infra.kafka import find_free_port
from tests.support.deployment import ALERT_RULES_PATH, read_dashboard_queries
from tests.support.processes import ServerProcess, fetch_text
from tests.support.requirements import require_program
from tests.support.waiting import wait_until

SCRAPE_INTERVAL = "300ms"
PIN_PATH = "/v1/load/translation/pin"
ALERTING_LOAD_LEVEL = 3


def query_api(prometheus, resource, **parameters):
    url = f"{prometheus.url}/api/v1/{resource}?{urlencode(parameters)}"
    return json.loads(fetch_text(url))["data"]


async def wait_for_first_scrape(prometheus):
    await wait_until(lambda: query_api(prometheus, "query", query="surtitle_load_level")["result"])


@pytest.fixture(scope="module")
def prometheus(embedded_server, tmp_path_factory):
    require_program("prometheus")
    directory = tmp_path_factory.mktemp("prometheus")
    target_address = embedded_server.url.removeprefix("http://")
    config = {
        "global": {"scrape_interval": SCRAPE_INTERVAL, "evaluation_interval": SCRAPE_INTERVAL},
        "rule_files": [str(ALERT_RULES_PATH)],
        "scrape_configs": [
            {"job_name": "surtitle", "static_configs": [{"targets": [target_address]}]}
        ],
    }
    config_path = directory / "config.yml"
    config_path.write_text(json.dumps(config))
    port = find_free_port()
    command = [
        "prometheus",
        f"--config.file={config_path}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with ServerProcess(command, port, directory / "log", ready_path="/-/ready") as process:
        yield process.wait_until_ready()


async def test_server_exports_every_metric_of_dashboard_and_alerts(prometheus):
    await wait_for_first_scrape(prometheus)
    expressions = [*read_dashboard_queries("service", "expr"), ALERT_RULES_PATH.read_text()]
    referenced_names = set(re.findall(r"\b(?:surtitle|process)_\w+", " ".join(expressions)))
    assert referenced_names <= set(query_api(prometheus, "label/__name__/values"))


def test_dashboard_expressions_evaluate(prometheus):
    for expression in read_dashboard_queries("service", "expr"):
        assert "result" in query_api(prometheus, "query", query=expression)


async def test_high_load_level_raises_alert(prometheus, api_client):
    def is_alert_active():
        alerts = query_api(prometheus, "alerts")["alerts"]
        return any(alert["labels"]["alertname"] == "QualityReduced" for alert in alerts)

    await api_client.request("PUT", PIN_PATH, level=ALERTING_LOAD_LEVEL)
    try:
        await wait_until(is_alert_active)
    finally:
        await api_client.request("PUT", PIN_PATH)


async def test_alert_rules_evaluate_without_error(prometheus):
    def get_rule_health_states():
        rules = query_api(prometheus, "rules")["groups"][0]["rules"]
        return {rule["health"] for rule in rules}

    await wait_for_first_scrape(prometheus)
    await wait_until(lambda: "unknown" not in get_rule_health_states())
    assert get_rule_health_states() == {"ok"}

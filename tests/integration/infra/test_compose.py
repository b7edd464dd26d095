"""The Compose file, as `docker-compose` resolves it."""

import json

import pytest

from infra.kafka import INFRA_DIRECTORY
from surtitle.app.stage_registry import STAGE_NAMES
from surtitle.settings import Settings, load_settings
from tests.support.deployment import run_tool

SECRET_VARIABLES = ("SURTITLE_SECRET", "API_KEY", "STORE_PASSWORD", "GRAFANA_PASSWORD")
# Makes each value long enough for the minimum length of its setting.
SECRET_REPETITION_COUNT = 3
COMPOSE_TRAINING_HOUR = 3


@pytest.fixture(scope="module")
def services():
    """The services by name. Each secret's value repeats its variable's name, to be traceable."""
    secrets = {name: name * SECRET_REPETITION_COUNT for name in SECRET_VARIABLES}
    arguments = ["-f", INFRA_DIRECTORY / "compose.yaml", "config", "--format=json"]
    return json.loads(run_tool("docker-compose", *arguments, **secrets))["services"]


@pytest.fixture(scope="module")
def surtitle_services(services):
    return [service for service in services.values() if service["image"] == "surtitle"]


@pytest.fixture(scope="module")
def published_ports(services):
    ports = []
    for service in services.values():
        ports.extend(service.get("ports", ()))
    return ports


def test_compose_runs_every_stage(surtitle_services):
    arguments = set()
    for service in surtitle_services:
        arguments.update(service["command"])
    assert arguments >= set(STAGE_NAMES)


def test_compose_variables_are_known_settings(surtitle_services):
    for variable in surtitle_services[0]["environment"]:
        assert variable.removeprefix("SURTITLE_").lower() in Settings.model_fields


def test_compose_variables_merge_with_settings_file(surtitle_services, tmp_path, monkeypatch):
    for variable, value in surtitle_services[0]["environment"].items():
        monkeypatch.setenv(variable, value)
    (tmp_path / "surtitle.toml").write_text("[flywheel]\napproval = true\ntrain_at = 09:00:00")
    monkeypatch.chdir(tmp_path)
    flywheel_settings = load_settings().flywheel
    assert flywheel_settings.approval
    assert flywheel_settings.train_at.hour == COMPOSE_TRAINING_HOUR


def test_compose_publishes_ports_only_on_loopback(published_ports):
    assert {port["host_ip"] for port in published_ports} == {"127.0.0.1"}


def test_compose_publishes_ephemeral_udp_ports_for_whip(services, published_ports):
    port_range = services["gateway"]["sysctls"]["net.ipv4.ip_local_port_range"]
    first_port, last_port = map(int, port_range.split())
    udp_ports = [port for port in published_ports if port["protocol"] == "udp"]
    mappings = {(int(port["published"]), port["target"]) for port in udp_ports}
    expected_mappings = {(port, port) for port in range(first_port, last_port + 1)}
    assert mappings >= expected_mappings


def test_grafana_does_not_receive_store_password(services):
    assert "STORE_PASSWORD" not in json.dumps(services["grafana"])

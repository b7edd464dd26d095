"""`surtitle doctor` on a healthy installation and on a misconfigured one."""

import pytest

from infra.kafka import find_free_port
from tests.support.processes import run_command

PASSWORD = "hunter2"
MISCONFIGURED_COMPONENTS = ("store", "registry", "models", "language model")


@pytest.fixture(scope="module")
def healthy_result(kafka_server):
    return run_command("doctor", data_dir=kafka_server.data_dir, **kafka_server.client_settings)


@pytest.fixture(scope="module")
def misconfigured_result(tmp_path_factory):
    """The result with an empty model cache and three unreachable services."""
    unreachable_url = f"http://user:{PASSWORD}@127.0.0.1:{find_free_port()}"
    return run_command(
        "doctor",
        cache_dir=tmp_path_factory.mktemp("empty-cache"),
        clickhouse_url=unreachable_url,
        mlflow_url=unreachable_url,
        llm_url=unreachable_url,
    )


def test_doctor_succeeds_on_running_deployment(healthy_result):
    assert healthy_result.returncode == 0, healthy_result.stdout


@pytest.mark.usefixtures("healthy_result")
def test_doctor_does_not_create_registry(kafka_server):
    assert not (kafka_server.data_dir / "mlflow").exists()


def test_doctor_prints_remedy_for_each_failure(misconfigured_result):
    assert misconfigured_result.returncode == 1
    assert misconfigured_result.stdout.count("To fix it") == len(MISCONFIGURED_COMPONENTS)


def test_doctor_does_not_print_url_passwords(misconfigured_result):
    assert PASSWORD not in misconfigured_result.stdout + misconfigured_result.stderr

"""The Kubernetes manifests, as `kustomize` builds them."""

import kubernetes_validate
import pytest
import yaml

from infra.kafka import INFRA_DIRECTORY
from surtitle.app.stage_registry import STAGE_NAMES
from tests.support.deployment import run_tool

KUBERNETES_VERSION = "1.32"
# KEDA's custom resource, for which Kubernetes has no schema.
AUTOSCALER_KIND = "ScaledObject"


@pytest.fixture(scope="module")
def resources():
    manifests = run_tool("kustomize", "build", INFRA_DIRECTORY / "kubernetes")
    return list(yaml.safe_load_all(manifests))


def test_each_stage_has_one_deployment_with_readiness_probe(resources):
    stage_names = []
    for resource in resources:
        if resource["kind"] != "Deployment":
            continue
        container = resource["spec"]["template"]["spec"]["containers"][0]
        if "readinessProbe" in container:
            stage_names.append(container["args"][-1])
    assert sorted(stage_names) == sorted(STAGE_NAMES)


def test_autoscalers_monitor_consumer_groups_of_stages(resources):
    for resource in resources:
        if resource["kind"] == AUTOSCALER_KIND:
            consumer_group = resource["spec"]["triggers"][0]["metadata"]["consumerGroup"]
            assert consumer_group.removeprefix("surtitle.") in STAGE_NAMES


def test_built_in_resources_match_their_schemas(resources):
    for resource in resources:
        if resource["kind"] != AUTOSCALER_KIND:
            kubernetes_validate.validate(resource, KUBERNETES_VERSION, strict=True)

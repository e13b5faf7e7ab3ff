import json
import os
import subprocess

import kubernetes_validate
import pytest
import yaml

from crossrank_service.serving.settings import Settings
from tests.harness import ROOT

MANIFESTS = {
    "Redis's " * (file.name == "redis.yaml") + manifest["kind"]: manifest
    for file in sorted(ROOT.glob("deploy/kubernetes/*.yaml"))
    for manifest in yaml.safe_load_all(file.read_text())
}


@pytest.mark.parametrize("kind", MANIFESTS)
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_manifests_fit_the_kubernetes_schemas(kind, version):
    kubernetes_validate.validate(MANIFESTS[kind], version, strict=True)


def test_the_schemas_refuse_a_misspelt_key():
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS["Service"] | {"spec": {"prots": []}}, "1.37", True)


def test_manifests_agree_with_each_other_and_with_the_server():
    specs = {kind: manifest["spec"] for kind, manifest in MANIFESTS.items()}
    template = specs["Deployment"]["template"]
    labels, (container,) = template["metadata"]["labels"], template["spec"]["containers"]
    assert specs["Service"]["selector"] == labels
    assert specs["Deployment"]["selector"]["matchLabels"] == labels
    assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == labels

    env = {each["name"]: each.get("value") for each in container["env"]}
    assert set(env) <= {f"CROSSRANK_{name.upper()}" for name in Settings.model_fields}
    redis = MANIFESTS["Redis's Service"]
    assert (
        redis["spec"]["selector"] == specs["Redis's StatefulSet"]["template"]["metadata"]["labels"]
    )
    assert env["CROSSRANK_FEEDBACK"] == f"redis://{redis['metadata']['name']}:6379"
    pre_stop = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    stopping = pre_stop + float(env["CROSSRANK_DRAIN_S"]) + Settings(model="-").read_timeout_s + 15
    assert stopping < template["spec"]["terminationGracePeriodSeconds"]


@pytest.mark.parametrize(
    ("variables", "model"),
    [
        ({}, "trained"),
        ({"CROSSRANK_DATA": "/clicks"}, "trained-on-data"),
        ({"CROSSRANK_MODEL": "/mine"}, "/mine"),
        ({"CROSSRANK_DATA": "/clicks", "CROSSRANK_MODEL": "/mine"}, "/mine"),
    ],
)
def test_compose_serves_what_the_exporter_fills_on_localhost_only(program, variables, model):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))["services"]
    exporter = services["exporter"]
    assert exporter["volumes"][0]["source"] == services["server"]["volumes"][0]["source"] == model
    assert bool(exporter["environment"]["TRAIN_FROM"]) == ("CROSSRANK_DATA" in variables)
    hosts = {port["host_ip"] for each in services.values() for port in each.get("ports", ())}
    assert hosts == {"127.0.0.1"}

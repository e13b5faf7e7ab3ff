import json
import math
import re
import subprocess
from contextlib import suppress

import httpx
import yaml

from crossrank_service.model.directory import ModelDirectory
from tests.harness import ROOT, Server, add_version, wait_for

PROMETHEUS, GRAFANA = ROOT / "deploy/prometheus", ROOT / "deploy/grafana"
PANELS = json.loads((GRAFANA / "dashboards/crossrank.json").read_text())["panels"]
GROUPS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]


def without_threshold(expression):
    measure, found = re.subn(r" (>|==) [\d.]+\s*$", "", expression)
    assert found, f"the threshold should come last in {expression}"
    return measure


def test_each_alert_fires_when_it_should_and_not_before(program):
    cases = PROMETHEUS / "alerts.test.yml"
    subprocess.run([program("promtool"), "test", "rules", cases], check=True)
    tests = yaml.safe_load(cases.read_text())["tests"]
    tested = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    assert tested == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_panels_use_the_provisioned_data_source():
    provisioned = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())
    (source,) = provisioned["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}


def test_every_panel_and_rule_gets_numbers_from_a_live_server(
    program, own_model, port, start, under_load, until_the_end, tmp_path
):
    ModelDirectory(own_model).try_out(add_version(own_model), as_shadow=True)
    server = until_the_end(Server(own_model, "--feedback", tmp_path / "events"))
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "200ms")
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{server.port}"]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    (tmp_path / "alerts.yml").symlink_to(PROMETHEUS / "alerts.yml")
    prometheus = start(
        program("prometheus"),
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    api = until_the_end(httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False))

    def values(query):
        query = query.replace("$__rate_interval", "1m").replace("$version", ".*")
        answer = api.get("/query", params={"query": query})
        return [float(each["value"][1]) for each in answer.json()["data"]["result"]]

    def has_seen_requests():
        assert prometheus.poll() is None
        answer = server.rank(example)
        about = {"request_id": answer["request_id"], "candidates": answer["results"]}
        server.http.post("/feedback", json=[about | {"event": each} for each in ("shown", "click")])
        with suppress(httpx.TransportError, json.JSONDecodeError):  # while it starts
            return values("changes(crossrank_shadow_probability_count[1m]) > 2")

    example = server.http.get("/model").json()["example"]
    with under_load(f"{server.url}/rank", example, rate=50):
        wait_for(has_seen_requests)

    queries = [target["expr"] for panel in PANELS for target in panel["targets"]]
    for query in queries + [without_threshold(rule["expr"]) for rule in RULES]:
        found = values(query)
        assert found, query
        assert all(map(math.isfinite, found)), query
    loaded = [rule for g in api.get("/rules").json()["data"]["groups"] for rule in g["rules"]]
    assert {rule["name"]: rule["health"] for rule in loaded} == {r["alert"]: "ok" for r in RULES}

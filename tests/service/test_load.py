import json

import pytest

from tests.harness import run


@pytest.mark.parametrize("rate", [(), ("--rate", 40)], ids=["closed loop", "open loop"])
def test_bench_counts_what_the_server_counts(server, ads, rate):
    before = server.metric("candidates_total")
    flags = "--candidates", 7, "--seconds", 0.5, "--json"
    found = json.loads(run("bench", server.url, ads / "test.csv", *flags, *rate).stdout)
    assert server.metric("candidates_total") - before == 7 * found["status_200"]
    assert found["status_200"] == 20 or not rate
    assert found["p50_ms"] <= found["p99_ms"] <= found["max_ms"]

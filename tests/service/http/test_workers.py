"""Starting up, several workers, and what they report."""

import os
import signal
import subprocess
import sys

import httpx
import onnxruntime
import pytest

from tests.harness import Server, add_version, damage, run, wait_for


def test_metrics_are_exact_across_workers_and_after_one_is_replaced(own_model):
    request = {"context": {"device": "fridge"}, "candidates": [{"price": 1}, {"price": None}, {}]}

    def post(times):
        for _ in range(times):  # on a new connection each time, so that both workers get some
            httpx.post(
                f"{server.url}/rank", json=request, verify=False, trust_env=False
            ).raise_for_status()

    with Server(own_model, "--workers", 2) as server:
        wait_for(lambda: len(server.logged("serving")) == 2)
        post(20)
        # The replacement must come up although CURRENT now names a bad version.
        bad = add_version(own_model)
        damage(own_model / bad, "truncated")
        (own_model / "CURRENT").write_text(bad)
        for entry in server.logged("serving"):
            os.kill(entry["pid"], signal.SIGKILL)
        wait_for(lambda: len(server.logged("serving")) == 4)
        wait_for(lambda: server.answers("/readyz"))
        post(10)
        server.http.post("/rank", content="{")
        expected = [
            ("requests_total", {"status": "200"}, 30),
            ("requests_total", {"status": "400"}, 1),
            ("candidates_total", {}, 90),
            ("request_duration_seconds_count", {}, 30),
            ("request_duration_seconds_bucket", {"le": "+Inf"}, 30),
            ("request_duration_seconds_bucket", {"le": "5e-05"}, pytest.approx(15, abs=15)),
            ("stage_duration_seconds_count", {"stage": "score"}, 30),
            ("batch_candidates_bucket", {"le": "2.0"}, 0),
            ("batch_candidates_bucket", {"le": "4.0"}, 30),
            ("probability_count", {}, 90),
            ("feature_unknown_total", {"feature": "device"}, 90),
            ("feature_unknown_total", {}, 90),
            ("feature_missing_total", {"feature": "price"}, 60),
            ("feature_missing_total", {"feature": "query"}, 90),
            ("feature_missing_total", {"feature": "position"}, 0),
            ("queue_candidates", {}, 0),
            ("model_info", {"provider": "cpu"}, 1),
        ]
        assert [
            (name, labels, server.metric(name, **labels)) for name, labels, _ in expected
        ] == expected
        assert "fridge" not in server.stderr + server.http.get("/metrics").text


@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="a CUDA build"
)
@pytest.mark.parametrize("workers", [1, 2])
def test_cuda_that_does_not_come_up_is_an_exit_with_the_cause(model, workers):
    done = run("serve", model, "--provider", "cuda", "--port", 0, "--workers", workers, status=1)
    assert "replace onnxruntime with onnxruntime-gpu" in done.stderr


def test_mistakes_at_start_up_are_named(model, server, tmp_path):
    def refusal(*arguments, **env):
        env = os.environ | {"CROSSRANK_PORT": "0", "CROSSRANK_WORKERS": "1"} | env
        return run("serve", *arguments, status=1, env=env).stderr

    (tmp_path / "items.csv").write_text("sku,price\n1,2\n")
    assert "has no column 'ad_id'" in refusal(model, "--catalog", tmp_path / "items.csv")
    assert "has no live model" in refusal(tmp_path / "nothing")
    assert "choose another --host or --port" in refusal(model, "--port", server.port)
    assert "max_candidates" in refusal(model, CROSSRANK_MAX_CANDIDATES="many")


def test_serving_imports_no_training_library(model):
    code = (
        "import sys, crossrank, crossrank_service.http.app;"
        f"ranker = crossrank.Ranker.load({str(model)!r}); ranker.rank(**ranker.example);"
        "print(*{'torch', 'onnx', 'sklearn', 'pyarrow'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""

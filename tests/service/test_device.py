"""The CUDA path's graph and threading, with the CPU provider standing in for CUDA."""

import sys

import pytest

import crossrank
from crossrank_service.model import device, runtime
from crossrank_service.model.directory import ModelDirectory
from crossrank_service.model.version import ModelVersion
from tests.harness import Server, by_index, clients, run, wait_for, write_rows

STAND_IN = """
import sys, threading
from crossrank.cli import main
from crossrank_service.model import device, runtime
runtime.CUDA = "CPUExecutionProvider"
score = device.DevicePredictor.predict_tile
def off_the_loop(self, batch, *more):
    assert len(batch) < 100 or threading.current_thread() is not threading.main_thread()
    return score(self, batch, *more)
device.DevicePredictor.predict_tile = off_the_loop
del sys.argv[1:4]
main()
"""


@pytest.mark.parametrize("fixture", ["ads", "counted"])
def test_table_rows_give_what_vectors_do(fixture, request, rows, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "CUDA", "CPUExecutionProvider")
    monkeypatch.setattr(device, "_MOST_PADDED_FLOATS", 100_000)
    model = request.getfixturevalue(fixture) / "model"
    items = {row["ad_id"]: {name: row[name] for name in ("ad_id", "title", "tags")} for row in rows}
    catalog = write_rows(tmp_path / "items.csv", list(items.values()))
    on_cpu, on_device = (
        crossrank.Ranker.load(model, provider=each, precision="fp32", catalog=catalog)
        for each in ("cpu", "cuda")
    )
    for body in (
        on_cpu.example,
        {"candidates": [*rows, {"title": "shoes " * 2000}, {}]},
        {"context": {"query": "best tent"}, "candidates": list(items)},
    ):
        assert by_index(on_device.rank(**body)) == pytest.approx(
            by_index(on_cpu.rank(**body)), abs=1e-5
        )


def test_auto_takes_cuda_only_for_a_model_large_enough(model, monkeypatch):
    monkeypatch.setattr(runtime, "CUDA", "CPUExecutionProvider")
    small = ModelVersion(ModelDirectory(model).bundle())
    assert (small.provider, small.passed_over) == (
        "cpu",
        ["the model is too small to gain from CUDA"],
    )
    monkeypatch.setattr("crossrank_service.model.version._FEWEST_MULTIPLY_ADDS_FOR_CUDA", 100)
    assert ModelVersion(small.folder).provider == "cuda"


def test_a_server_that_started_empty_scores_in_large_tiles_off_its_loop(own_model, rows, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    prefix, requests = (
        [sys.executable, "-c", STAND_IN],
        [{"candidates": rows[:size]} for size in (1, 1200)],
    )
    exact = crossrank.Ranker.load(own_model, precision="fp32")
    with Server(empty, "--provider", "cuda", until="/healthz", prefix=prefix) as server:
        own_model.rename(empty)
        wait_for(lambda: server.answers("/readyz"))
        server.rank(requests[1])
        assert server.metric("batch_candidates_count") == 1
        with clients(server, requests) as exchanges:
            wait_for(lambda: len(exchanges) > 40)
        assert server.metric("queue_candidates") == 0
    for request, response in exchanges[:40]:
        assert by_index(response.json()) == pytest.approx(by_index(exact.rank(**request)), abs=1e-5)


def test_training_on_a_gpu_that_is_not_usable(ads, tmp_path, monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    if torch.cuda.is_available():
        pytest.skip("this GPU works")
    flags = "--label", "click", "--out", tmp_path, "--device", "cuda"
    assert "CUDA cannot be used" in run("train", ads / "test.csv", *flags, status=1).stderr
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    config = {"train": {"trials": 1, "max_epochs": 1}}
    assert crossrank.train(ads / "test.csv", tmp_path, label="click", config=config).promoted
    assert "training on the CPU" in capsys.readouterr().err

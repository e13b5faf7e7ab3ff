import json
import os

import pytest

import crossrank
from tests.harness import Server, by_index, run, wait_for, write_rows


def test_score_reads_the_log_back_to_the_same_probabilities(model, rows, tmp_path):
    names = ("ad_id", "title", "price", "tags")
    catalog = write_rows(tmp_path / "items.csv", [{name: rows[0][name] for name in names}])
    item = rows[0]["ad_id"]
    requests = [
        {"candidates": rows[1:4]},
        {
            "context": {"query": '鞋, "new"\n'},
            "candidates": ["gone", item, {"id": item, "price": None}],
        },
        {
            "candidates": {
                "id": [7.0, 10**30],
                "tags": [["eco", "sale"], "eco"],
                "price": ["$3.50", 80],
            }
        },
    ]
    with Server(model, "--request-log", tmp_path / "log", "--catalog", catalog) as server:
        served = [each for request in requests for each in by_index(server.rank(request))]
        card = server.http.get("/model").json()
    run("score", model, tmp_path / "log", "--out", tmp_path / "again.jsonl")
    lines = list(map(json.loads, (tmp_path / "again.jsonl").read_text().splitlines()))
    assert [float(line["served_probability"]) for line in lines] == served
    assert [line["probability"] for line in lines] == pytest.approx(served, abs=1e-6)
    assert {(line["served_version"], line["served_precision"]) for line in lines} == {
        (card["version"], card["precision"])
    }


def test_a_stuck_or_full_disk_drops_entries_and_no_request(model, tmp_path):
    ranker, large = crossrank.Ranker.load(model), {"candidates": [{}] * 10_000}
    with Server(model, "--request-log", tmp_path) as server:
        file = tmp_path / f"{ranker.version}-{ranker.precision}-{server.process.pid}.jsonl"
        file.symlink_to("/dev/full")
        assert server.rank({"candidates": [{}]})["results"]
        wait_for(lambda: server.metric("request_log_requests_total", outcome="failed") == 1)
        file.unlink()
        os.mkfifo(file)  # opening it blocks, as a hung disk would
        for _ in range(8):
            assert len(server.rank(large)["results"]) == 10_000
        assert server.metric("request_log_requests_total", outcome="dropped") == 2
        server.process.kill()

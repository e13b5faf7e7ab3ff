import json
import os

import pytest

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


def test_a_line_has_its_request_and_its_place_and_no_unused_value(model, tmp_path):
    candidates = {"id": ["a1", 2, "a3"], "bid": [0.1, 90, 3], "click": ["secret"] * 3}
    request = {"candidates": candidates, "order_by": "expected_value", "top_k": 1}
    with Server(model, "--request-log", tmp_path) as server:
        first = server.rank(request)["request_id"]
        second = server.rank({"context": {"request_id": "page 7"}, "candidates": [{}]})[
            "request_id"
        ]
    (file,) = tmp_path.iterdir()
    names = [
        "served_request_id",
        "request_id",
        "served_id",
        "ad_id",
        "served_bid",
        "served_index",
        "served_rank",
    ]
    assert [
        [json.loads(line)[name] for name in names] for line in file.read_text().splitlines()
    ] == [
        [first, first, "a1", "a1", 0.1, 0, 2],
        [first, first, 2, 2, 90, 1, 0],
        [first, first, "a3", "a3", 3, 2, 1],
        [second, "page 7", None, None, None, 0, 0],
    ]
    assert "secret" not in file.read_text()


def test_a_stuck_or_full_disk_drops_entries_and_no_request(model, tmp_path):
    large = {"context": {"query": "shoes " * 1000}, "candidates": [{}] * 10_000}
    with Server(model, "--request-log", tmp_path) as server:
        server.rank({"candidates": [{}]})
        file = wait_for(lambda: list(tmp_path.iterdir()))[0]
        wait_for(lambda: server.metric("request_log_requests_total", outcome="written"))
        file.unlink()
        file.symlink_to("/dev/full")
        assert server.rank({"candidates": [{}]})["results"]
        wait_for(lambda: server.metric("request_log_requests_total", outcome="failed") == 1)
        file.unlink()
        os.mkfifo(file)  # opening it blocks, as a hung disk would
        for _ in range(4):
            assert len(server.rank(large)["results"]) == 10_000
        assert server.metric("request_log_requests_total", outcome="dropped") == 2
        server.process.kill()

"""`POST /feedback` on the real server, with each store, and the faults that it must outlive."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from crossrank_service.feedback.store import Post, open_store
from tests.feedback.events import USER, event, send, served_counts, shown_and_clicked
from tests.harness import Server, add_version, run, wait_for


def serving(model, store, log, *flags):
    return Server(model, "--feedback", store, "--request-log", log, *flags)


def test_the_route_takes_only_json_and_only_with_the_flag(counted, server, tmp_path):
    body = event("r", "shown", ["a1"])
    assert server.http.post("/feedback", json=body).status_code == 404
    flags = "--feedback", tmp_path, "--max-candidates", 5
    with Server(counted / "model", *flags, env={"CROSSRANK_API_KEY": "k"}) as own:
        send(own, body, 401)
        own.http.headers["authorization"] = "Bearer k"
        for kind, status in (
            ("text/plain", 415),
            ("", 415),
            ("Application/JSON; charset=utf-8", 200),
        ):
            headers = {"content-type": kind} if kind else {}
            assert own.http.post("/feedback", content=b"[]", headers=headers).status_code == status
        assert own.http.get("/feedback").status_code == 405
        broken = own.http.post("/feedback", content=b'[],"a":1', headers=headers)
        assert broken.status_code == 400
        send(own, body | {"context": {}}, 422)
        send(own, body | {"candidates": list(range(6))}, 413)
        route = own.http.get("/openapi.json").json()["paths"]["/feedback"]["post"]
        send(own, route["requestBody"]["content"]["application/json"]["example"])
        assert own.metric("feedback_requests_total", outcome="stored") == 2
    assert (
        "not in s3"
        in run(
            "serve",
            counted / "model",
            "--feedback",
            "s3://b",
            "--port",
            0,
            "--workers",
            1,
            status=1,
        ).stderr
    )


def test_every_answer_has_a_request_id(server):
    ids = {server.rank({"candidates": [{}]})["request_id"] for _ in range(3)}
    assert len(ids) == 3
    answer = server.http.post(
        "/rank", json={"candidates": []}, headers={"X-Request-Id": 'mine "1"'}
    )
    assert answer.json()["request_id"] == 'mine "1"'


def test_workers_and_replicas_count_each_event_once_and_outlive_a_kill(counted, store, tmp_path):
    model, log, accepted = counted / "model", tmp_path / "log", []

    def post_until_killed(server, client):
        with suppress(httpx.TransportError), httpx.Client(trust_env=False) as http:
            for at in range(10**6):
                body = event(f"{client}-{at}", "shown", ["flood"])
                assert http.post(f"{server.url}/feedback", json=body).status_code == 200
                accepted.append(body)

    with serving(model, store, log, "--workers", 2) as first, serving(model, store, log) as second:
        for server in (first, second, first):
            send(server, [event(at, "shown", ["new"]) for at in range(20)])
            assert shown_and_clicked(served_counts(server, log, "new")) == (20, 0)
        send(first, event(3, "click", ["new"]))
        wait_for(lambda: shown_and_clicked(served_counts(second, log, "new")) == (20, 1))
        workers = {each["pid"] for each in first.logged("serving")}
        maps = [Path(f"/proc/{pid}/maps").read_text().splitlines() for pid in workers]
        (file,) = {line.split()[-1] for each in maps for line in each if line.endswith("/counts")}
        assert 0 < first.metric("counts_keys") < first.metric("counts_limit_keys")
        with ThreadPoolExecutor(3) as pool:
            posting = [pool.submit(post_until_killed, second, client) for client in range(3)]
            wait_for(lambda: len(accepted) > 300)
            second.process.kill()
            [each.result() for each in posting]
        first.kill()
    with serving(model, store, log) as again:
        assert shown_and_clicked(served_counts(again, log, "new")) == (20, 1)
        send(again, accepted)
        assert not Path(file).exists()
        assert again.metric("feedback_events_total", outcome="counted") == 0
        shown = served_counts(again, log, "flood")["ad_id:shown_1w"]
        assert 0.998 * len(accepted) < shown <= len(accepted) + 3  # some were stored, unanswered


def test_a_snapshot_outlives_the_events_that_expire(counted, store, tmp_path):
    model, log = counted / "model", tmp_path / "log"
    log.mkdir()
    (theirs := log / "mine.jsonl").write_text("")
    os.utime(theirs, (0, 0))
    with serving(model, store, log, "--retention", "2s") as server:
        send(server, [event(at, "shown", ["new"]) for at in range(7)])
        served_counts(server, log, "new")
        wait_for(lambda: not list(open_store(store).read((0, 0))))
        wait_for(lambda: list(log.iterdir()) == [theirs])
        send(server, event(0, "click", ["new"]))
        server.kill()
    with serving(model, store, log) as again:
        send(again, event(0, "shown", ["new"]))
        assert shown_and_clicked(served_counts(again, log, "new")) == (7, 1)


def test_counts_stay_through_a_promotion_and_as_they_grow(own_counted, tmp_path):
    log = tmp_path / "log"
    with serving(own_counted, tmp_path / "events", log, "--workers", 2) as server:
        send(server, event("r", "shown", ["new"]))
        before = server.metric("counts_bytes")
        send(
            server, [event(at, "shown", [f"b{at}-{ad}" for ad in range(5000)]) for at in range(20)]
        )
        wait_for(lambda: server.metric("counts_bytes") > before)
        run("promote", own_counted, version := add_version(own_counted))
        wait_for(lambda: len(server.logged("serving")) == 4)
        send(server, event("s", "shown", ["new"]))
        line = served_counts(server, log, "new")
        assert (line["served_version"], shown_and_clicked(line)) == (version, (2, 0))


def test_with_redis_down_it_ranks_refuses_events_and_recovers(counted, redis_server, tmp_path):
    model, log = counted / "model", tmp_path / "log"
    with serving(model, redis_server.url, log) as server:
        send(server, event(1, "shown", ["new"]))
        redis_server.process.send_signal(signal.SIGSTOP)  # it hangs, which is worse than a refusal
        assert shown_and_clicked(served_counts(server, log, "new")) == (1, 0)
        send(server, event(2, "shown", ["new"]), 503)
        redis_server.stop()
        send(server, event(2, "shown", ["new"]), 503)
        with serving(model, redis_server.url, log) as started_meanwhile:
            assert "counts" in started_meanwhile.rank({"candidates": [{}]})["absent"]
            redis_server.start()
            send(server, event(2, "shown", ["new"]))
            wait_for(
                lambda: (served_counts(started_meanwhile, log, "new")["ad_id:shown_1w"] or 0) > 1.5
            )
            assert shown_and_clicked(served_counts(started_meanwhile, log, "new")) == (2, 0)


def test_with_the_disk_full_it_ranks_refuses_events_and_recovers(counted, tmp_path):
    model, store, log = counted / "model", tmp_path / "events", tmp_path / "log"
    many = [event(at, "shown", ["new"]) for at in range(1000)]
    with Server(model, "--feedback", store) as server:
        send(server, many[:1])
        no_limit = resource.RLIM_INFINITY
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (30_000, no_limit))
        send(server, many, 503)  # a part of its line is written
        assert server.rank({"context": USER, "candidates": [{"id": "new"}]})["results"]
        assert server.metric("feedback_requests_total", outcome="failed") == 1
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (no_limit, no_limit))
        send(server, many)
        server.kill()
    with serving(model, store, log) as again:
        assert shown_and_clicked(served_counts(again, log, "new")) == (1000, 0)
        assert again.metric("feedback_events_total", outcome="unreadable") == 1


def test_predicted_and_observed_clicks_are_counted_by_version(own_model, tmp_path):
    """A model without counts has them too."""
    older = add_version(own_model)
    with Server(own_model, "--feedback", tmp_path / "events") as server:
        answer = server.rank({"candidates": [{"id": f"a{at}"} for at in range(10)]})
        shown = {"event": "shown", "candidates": answer["results"][:4]}
        best = [each["id"] for each in answer["results"]]
        for _ in range(2):
            send(server, {"request_id": "a", "event": "click", "candidates": best[:1]})
            send(server, shown | {"request_id": "a", "version": answer["version"]})
            send(server, {"request_id": "a", "event": "click", "candidates": [best[1], best[9]]})
            send(server, shown | {"request_id": "b", "version": older})
            send(server, shown | {"request_id": "c", "version": 'made "up"'})
            send(server, {"request_id": "d", "event": "shown", "candidates": best})
            send(server, {"request_id": "d", "event": "click", "candidates": best})
        predicted = sum(each["probability"] for each in shown["candidates"])
        for version, clicks in ((answer["version"], 2), (older, 0), ("other", 0)):
            labels = {"version": version, "label": "click"}
            assert server.metric("predicted_clicks_total", **labels) == pytest.approx(predicted)
            assert server.metric("observed_clicks_total", **labels) == clicks
        assert wait_for(lambda: server.metric("feedback_lag_seconds")) < 60


def test_a_store_gives_back_its_lines_in_order_and_its_files_whole(store, tmp_path):
    opened = open_store(store)
    lines = [Post(time.time(), b"[\n%d]" % at).line() for at in range(200)]
    opened.append(lines[:150])
    *_, (_, position) = opened.read((0, 0))
    opened.append(lines[150:])
    assert [line for block, _ in opened.read((0, 0)) for line in block] == lines
    assert [line for block, _ in opened.read(position) for line in block] == lines[150:]
    content = os.urandom(9 << 20)
    with (tmp_path / "copy").open("w+b") as copy:
        assert not opened.load("file", copy)
        opened.save("file", memoryview(b"first"))
        opened.save("file", memoryview(content))
        assert opened.load("file", copy)
    assert (tmp_path / "copy").read_bytes() == content

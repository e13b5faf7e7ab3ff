"""No client stalls the others, or takes the worker's memory, time or descriptors."""

import gzip
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import crossrank
from bench.heavy_requests import MODEL, heavy_requests
from tests.harness import Server, Wire, by_index, wait_for, write_rows

SMALL = b'{"candidates": [{}]}'
HEAVY = heavy_requests(4_500_000)
SLOW = HEAVY["Lists as Python prints them"].body


@pytest.fixture(scope="module")
def logging_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    with Server(MODEL, "--feedback", folder / "events", "--request-log", folder / "log") as running:
        yield running


def forks(server):
    tasks = Path(f"/proc/{server.process.pid}/task")
    return [int(pid) for each in tasks.glob("*/children") for pid in each.read_text().split()]


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


@pytest.mark.parametrize("title", HEAVY)
def test_a_heavy_request_gets_its_own_answer(logging_server, title):
    body, statuses, path, headers = HEAVY[title]
    response = logging_server.http.post(path, content=body, headers=headers)
    assert response.status_code in statuses, response.text[:300]
    assert "Traceback" not in logging_server.stderr


@pytest.mark.parametrize("size", [700_000, 4_500_000], ids=["out of time", "too large"])
def test_others_are_answered_while_a_slow_request_is_read(logging_server, size):
    server, slow = logging_server, heavy_requests(size)["Lists as Python prints them"].body
    with Wire(server) as wire:
        wire.send(Wire.request(slow))
        (fork,) = wait_for(lambda: forks(server))
        os.kill(fork, signal.SIGSTOP)
        assert server.rank(json.loads(SMALL))["results"]
        large = server.http.post("/rank", content=HEAVY["Long texts"].body)
        assert large.status_code == 200
        os.kill(fork, signal.SIGCONT)
        status, _, answer = wire.response()
    expected = crossrank.Ranker.load(MODEL).rank(**json.loads(slow))
    assert (status, by_index(answer)) == (200, pytest.approx(by_index(expected), abs=1e-4))


def test_a_reader_that_is_killed_fails_only_its_request(model):
    with Server(model) as server, Wire(server) as wire:
        wire.send(Wire.request(SLOW))
        os.kill(wait_for(lambda: forks(server))[0], signal.SIGKILL)
        assert wire.response()[0] == 500
        assert wire.send(Wire.request(SMALL)).response()[0] == 200


def test_a_request_read_apart_has_its_catalogue_and_is_logged(model, rows, tmp_path):
    items = {row["ad_id"]: {k: row[k] for k in ("ad_id", "title", "price")} for row in rows}
    catalog = write_rows(tmp_path / "items.csv", list(items.values()))
    body = json.dumps({"context": {"query": "tent"}, "candidates": [*items, "gone"]}).encode()
    with Server(model, "--catalog", catalog, "--request-log", tmp_path / "log") as server:
        answers = [server.http.post("/rank", content=body.ljust(n)).json() for n in (0, 5 << 20)]
        assert server.metric("requests_read_apart_total") == 1
    assert answers[0]["results"] == answers[1]["results"]
    assert answers[1]["unknown"] == ["gone"]
    (log,) = (tmp_path / "log").iterdir()
    prices = [json.loads(line)["price"] for line in log.read_text().splitlines()]
    assert prices[: len(items)] == prices[len(items) :]
    assert list(map(float, prices[: len(items)])) == [float(e["price"]) for e in items.values()]


def test_a_long_context_is_logged_whole_in_every_line(model, tmp_path):
    request = {"context": {"query": "tent " * 2000}, "candidates": {"price": list(range(2000))}}
    with Server(model, "--request-log", tmp_path) as server:
        server.rank(request)
    lines = [
        json.loads(line) for file in tmp_path.iterdir() for line in file.read_text().splitlines()
    ]
    assert [line["price"] for line in lines] == list(range(2000))
    assert {line["query"] for line in lines} == {request["context"]["query"]}


def test_what_is_unused_or_over_a_limit_is_never_expanded():
    titles = "Nested, in an unused field", "A tensor of one wide row", "Small in gzip"
    with Server(MODEL) as server:
        before = peak_megabytes(server)
        for title in titles:
            body, statuses, path, headers = heavy_requests(790_000)[title]
            assert server.http.post(path, content=body, headers=headers).status_code in statuses
        bomb = {
            "content": gzip.compress(bytes(1 << 28), 1),
            "headers": {"Content-Encoding": "gzip"},
        }
        assert server.http.post("/rank", **bomb).status_code == 413
        assert peak_megabytes(server) - before < 60


def test_unfinished_uploads_and_unread_answers_share_one_budget(model):
    flags = "--max-body-bytes", 2_000_000, "--max-buffered-bytes", 8_000_000
    upload = Wire.request(SMALL.ljust(2_000_000))
    unread = Wire.request(json.dumps({"candidates": [{"id": "x" * 190}] * 9000}).encode()) * 6
    with Server(model, *flags, "--read-timeout-s", 100) as server, ExitStack() as stack:
        before, uploads = peak_megabytes(server), []
        for _ in range(100):
            uploads.append(stack.enter_context(Wire(server)))
            with suppress(OSError):
                uploads[-1].send(upload[:-1])
        for _ in range(10):
            wire = stack.enter_context(Wire(server))
            wire.socket.settimeout(0.2)
            with suppress(OSError):
                wire.send(unread)
        status, headers, _ = uploads[50].response()
        assert (status, headers["retry-after"]) == (429, "1")
        assert server.rank(json.loads(SMALL))["results"]
        # Those that stalled give way to one that does not.
        wait_for(lambda: server.http.post("/rank", content=SMALL.ljust(2_000_000)).is_success)
        assert peak_megabytes(server) - before < 120


def test_clients_that_retry_at_once_are_mostly_served_and_seldom_refused(model):
    """Were each refusal sent at once, there would be some forty for each good answer."""
    request = Wire.request(json.dumps({"candidates": [{}] * 5000}).encode().ljust(1 << 20))

    def retry(_):
        with Wire(server) as wire:
            while len(statuses) < 600:
                statuses.append(wire.send(request).response()[0])

    statuses = []
    with Server(model, "--max-queue-candidates", 5000) as server, ThreadPoolExecutor(12) as pool:
        list(pool.map(retry, range(12)))
    assert set(statuses) == {200, 429}
    assert statuses[400:].count(200) > len(statuses[400:]) / 10


def test_idle_connections_make_way_before_descriptors_run_out(model):
    with Server(model, prefix=["prlimit", "--nofile=200"]) as server, ExitStack() as stack:
        address = "127.0.0.1", server.port
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(400)]
        with Wire(server) as wire:
            assert wire.send(b"GET /metrics HTTP/1.1\r\n\r\n").socket.recv(12) == b"HTTP/1.1 200"
        with suppress(ConnectionResetError):
            assert idle[0].recv(1) == b""

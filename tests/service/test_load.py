"""`crossrank bench`, and the load generator's sums."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crossrank_service.offline.generator import Timings, generate
from tests.harness import run


def bench(server, ads, *flags):
    before = server.metric("candidates_total")
    flags = "--candidates", 7, "--seconds", 0.5, "--json", *flags
    found = json.loads(run("bench", server.url, ads / "test.csv", *flags).stdout)
    assert [name for name in found if name.startswith(("status", "no_answer"))] == ["status_200"]
    assert server.metric("candidates_total") - before == 7 * found["status_200"]
    assert found["candidates_per_second"] == pytest.approx(7 * found["requests_per_second"])
    return found["status_200"]


def test_an_open_loop_sends_its_rate(server, ads):
    assert bench(server, ads, "--rate", 40) == 20


def test_a_closed_loop_sends_again_on_each_answer(server, ads):
    assert bench(server, ads, "--connections", 2) > 2


def test_the_rate_and_the_latencies_are_those_of_the_200s():
    good = [(200, 0, each / 1000) for each in range(101)]
    assert Timings(2, [*good, (429, 0, 9), (0, 0, 0)]).summary() == pytest.approx(
        {"requests_per_second": 50.5, "p50_ms": 50, "p90_ms": 90, "p99_ms": 99, "max_ms": 100}
        | {"no_answer": 1, "status_200": 101, "status_429": 1}
    )


def test_an_open_loop_does_not_wait_for_answers_and_counts_from_when_each_was_due():
    released, everyone = (
        [],
        threading.Barrier(5, action=lambda: released.append(time.perf_counter())),
    )

    class Stalls(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(2)
            everyone.wait(timeout=30)
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Stalls) as server:
        threading.Thread(target=server.serve_forever).start()
        timings = generate(f"http://127.0.0.1:{server.server_port}/", [b"{}"], 0.25, rate=20)
        server.shutdown()
    due = sorted(due for _, due, _ in timings.answers)
    assert [each - due[0] for each in due] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2])
    assert all(
        status == 200 and due + latency >= released[0] for status, due, latency in timings.answers
    )

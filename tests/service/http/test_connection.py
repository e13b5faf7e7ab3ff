"""Clients that are slow, rude or gone, and a server that is full or stopping."""

import json
import signal
import socket
from contextlib import ExitStack

import pytest

from tests.harness import Server, Wire, by_index, wait_for

SMALL = json.dumps({"candidates": [{"id": "a1"}]}).encode()
LARGE = json.dumps({"candidates": [{"title": "best running shoes " * 8}] * 10_000}).encode()


@pytest.fixture(scope="module")
def strict(model):
    flags = "--read-timeout-s", 1, "--max-body-bytes", 2_000_000, "--max-queue-candidates", 20_000
    with Server(model, *flags, "--ignore", "trace, note") as running:
        yield running


def test_a_request_id_is_echoed(server):
    for path in ("/rank", "/healthz", "/nowhere"):
        response = server.http.post(path, content=SMALL, headers={"X-Request-Id": "r-17"})
        assert response.headers["x-request-id"] == "r-17"


def test_names_given_to_ignore_are_accepted(strict):
    assert strict.rank({"context": {"trace": 1}, "candidates": [{"note": "x"}]})["results"]


def test_pipelined_requests_are_answered_in_order(server):
    requests = [Wire.request(LARGE), Wire.request(b"{"), b"GET /healthz HTTP/1.1\r\n\r\n"]
    with Wire(server) as wire:
        wire.send(b"".join(requests) + Wire.request(SMALL) * 50)
        assert [wire.response()[0] for _ in range(53)] == [200, 400, 200] + [200] * 50


def test_a_client_that_reads_late_gets_each_answer_once(server):
    many = json.dumps({"candidates": [{"id": "x" * 1000}] * 10_000}).encode()
    with Wire(server) as wire:
        wire.send(Wire.request(many))
        wire.socket.recv(1, socket.MSG_PEEK)  # the answer has begun, and has filled the buffers
        wire.send(Wire.request(SMALL) + Wire.request(b"{") + Wire.request(SMALL))
        assert [wire.response()[0] for _ in range(4)] == [200, 200, 400, 200]
    assert "Traceback" not in server.stderr


def test_a_request_may_come_byte_by_byte_in_chunks_or_with_an_offer_to_upgrade(server):
    expected = server.rank(json.loads(SMALL))["results"]
    chunked = b"POST /rank?x=1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunked += b"".join(b"1\r\n%c\r\n" % byte for byte in SMALL) + b"0\r\n\r\n"
    with Wire(server) as wire:
        for byte in chunked:
            wire.send(bytes([byte]))
        assert wire.response()[2]["results"] == expected
        wire.send(Wire.request(SMALL, "Connection: Upgrade", "Upgrade: h2c"))
        assert wire.response()[2]["results"] == expected
        wire.send(Wire.request(b"", "Expect: 100-continue", length=len(SMALL)))
        assert wire.response()[0] == 100
        assert wire.send(SMALL).response()[2]["results"] == expected


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (Wire.request(b"", length=10**12), 413),
        (
            b"POST /rank HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n"
            + b" " * 3_000_000,
            413,
        ),
        (b"POST /rank HTTP/1.1\r\nX: " + b"x" * 1_000_000, 431),
        (b"\x16\x03\x01 not HTTP", 400),
        (Wire.request(SMALL)[:-5], 408),
        (b"POST /ra", 408),
    ],
    ids=[
        "declared size",
        "chunked size",
        "endless header",
        "garbage",
        "stalled body",
        "stalled head",
    ],
)
def test_what_cannot_be_read_is_refused_and_closed_without_waiting_for_the_rest(
    strict, data, status
):
    with Wire(strict) as wire:
        wire.send(data)
        assert strict.rank(json.loads(SMALL))["results"]
        assert wire.response()[0] == status
        assert wire.response() is None


def test_work_past_its_deadline_is_not_scored(strict):
    before = strict.metric("candidates_total")
    for timeout, status in (("0", 504), ("soon", 422), ("-1", 422), ("60000", 200)):
        response = strict.http.post("/rank", content=SMALL, headers={"X-Timeout-Ms": timeout})
        assert response.status_code == status
    assert strict.metric("candidates_total") == before + 1


def test_the_work_of_a_client_that_left_is_dropped(strict):
    scored, left = strict.metric("candidates_total"), strict.metric("requests_total", status="499")
    with Wire(strict) as wire:
        wire.send(Wire.request(LARGE))
    wait_for(lambda: strict.metric("requests_total", status="499") == left + 1)
    assert strict.metric("candidates_total") < scored + 10_000
    assert strict.metric("queue_candidates") == 0


def all_at_once(server, stack, bodies):
    """Requests that end together: the server is stopped while their last bytes go."""
    wires = [stack.enter_context(Wire(server)).send(Wire.request(body)[:-1]) for body in bodies]
    for _ in range(30):  # each is a turn of its loop, in which it reads what was sent
        server.http.get("/healthz")
    server.process.send_signal(signal.SIGSTOP)
    for wire, body in zip(wires, bodies, strict=True):
        wire.send(body[-1:])
    server.process.send_signal(signal.SIGCONT)
    return wires


def test_a_full_queue_refuses_large_requests_and_keeps_room_for_small_ones(model):
    with Server(model, "--max-queue-candidates", 24_000) as server, ExitStack() as stack:
        quick_to_read = json.dumps({"candidates": [{"id": "a1"}] * 10_000}).encode()
        *large, small = all_at_once(server, stack, [quick_to_read] * 5 + [SMALL])
        assert small.response()[0] == 200
        assert server.http.get("/healthz").status_code == 200
        answers = sorted((wire.response() for wire in large), key=lambda answer: answer[0])
    assert [status for status, _, _ in answers] == [200, 200, 429, 429, 429]
    assert len(by_index(answers[0][2])) == 10_000
    assert answers[-1][1]["retry-after"] == "1"


@pytest.mark.parametrize("workers", [1, 2])
def test_on_sigterm_readiness_fails_first_and_accepted_requests_are_answered(model, workers):
    with Server(model, "--drain-s", 2, "--workers", workers) as server, ExitStack() as stack:
        wait_for(lambda: len(server.logged("serving")) == workers)
        uploading = stack.enter_context(Wire(server)).send(Wire.request(SMALL)[:-1])
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: server.http.get("/readyz").status_code == 503)
        assert server.rank(json.loads(SMALL))["results"]
        wait_for(lambda: not server.answers("/healthz"))
        status, headers, _ = uploading.send(SMALL[-1:]).response()
        assert (status, headers["connection"]) == (200, "close")
        stack.close()
        assert server.process.wait(60) == 0


def test_the_api_key_guards_everything_but_health_and_metrics(model):
    with Server(model, env={"CROSSRANK_API_KEY": "sesame"}) as server:

        def status(method, path, token=None):
            headers = {"Authorization": token} if token else {}
            return server.http.request(method, path, content=SMALL, headers=headers).status_code

        for path in (
            "/",
            "/docs",
            "/healthz",
            "/readyz",
            "/metrics",
            "/v2/health/ready",
            "/v2/models/model/ready",
        ):
            assert status("GET", path) == 200
        for path in ("/model", "/openapi.json", "/v2", "/v2/models/model"):
            assert (status("GET", path), status("GET", path, "Bearer sesame")) == (401, 200)
        assert status("GET", "/v2/models/model/versions/ready") == 401
        for token in (None, "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"):
            assert (
                status("POST", "/rank", token)
                == status("POST", "/v2/models/model/infer", token)
                == 401
            )
        assert status("POST", "/rank", "Bearer sesame") == 200
        assert "sesame" not in server.stderr

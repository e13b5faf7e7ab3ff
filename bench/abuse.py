"""The cases of `bench.soak` in which clients are at their worst."""

import http.client
import json
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from .heavy_requests import MODEL, heavy_requests
from .rig import Server

_BODY_BYTES, _SMALL = 16 << 20, b'{"candidates": [{}]}'


def _connection(server):
    return http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=300)


def _exchange(connection, path, body=None, headers=None):
    connection.request("POST" if body else "GET", path, body, headers or {})
    answer = connection.getresponse()
    answer.read()
    return answer.status


def _megabytes(server):
    """Its own and its forks'. A page that they share counts once."""
    tasks, total = Path(f"/proc/{server.process.pid}/task"), 0
    forks = [pid for each in tasks.glob("*/children") for pid in each.read_text().split()]
    for pid in (server.process.pid, *forks):
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1024


def watched(server, work, path="/rank", body=_SMALL, every=0.002):
    """What `work` gives; the longest wait of small requests meanwhile; and the most MB gained."""
    done, waits, memory, statuses = threading.Event(), [], [_megabytes(server)], set()

    def ask():
        connection = _connection(server)
        while not done.wait(every):
            began = time.perf_counter()
            statuses.add(_exchange(connection, path, body))
            waits.append(time.perf_counter() - began)

    def weigh():
        while not done.wait(25 * every):
            memory.append(_megabytes(server))

    threads = [threading.Thread(target=each) for each in (ask, weigh)]
    for each in threads:
        each.start()
    try:
        found = work()
        time.sleep(0.3)
    finally:
        done.set()
    for each in threads:
        each.join()
    assert statuses == {200}, statuses
    return found, 1000 * max(waits), max(memory) - memory[0]


def stalls():
    """For each heavy request, the worst over four sizes, with feedback and the request log on."""
    worst = {}
    with TemporaryDirectory() as folder:
        stores = "--feedback", f"{folder}/events", "--request-log", f"{folder}/log"
        with Server.crossrank(MODEL, _SMALL, *stores) as server, server.running():
            for size in (400_000, 790_000, 4 << 20, _BODY_BYTES):
                for title, (body, statuses, path, headers) in heavy_requests(size).items():
                    began = time.perf_counter()
                    status, *found = watched(
                        server,
                        lambda p=path, b=body, h=headers: _exchange(_connection(server), p, b, h),
                    )
                    assert status in statuses, (title, size, status)
                    found.append(time.perf_counter() - began - 0.3)
                    worst[title] = list(map(max, worst.get(title, found), found, strict=True))
    for title, (wait, memory, seconds) in worst.items():
        yield title, f"{seconds:.1f}", f"{wait:.0f}", f"{memory:.0f}"


def retry_storm(workload, server):
    """wrk sends again as soon as it has an answer, whatever that is."""
    bodies = workload.bodies(100)
    for connections in (900, 2000, 10_000):
        before = server.wrk(bodies, 3)["rate"]
        storm = []
        thread = threading.Thread(
            target=lambda s=storm, c=connections: s.append(server.wrk(bodies, 20, c))
        )
        thread.start()
        time.sleep(5)
        _, health, _ = watched(server, lambda: time.sleep(10), "/healthz", None, 0.1)
        thread.join()
        with server.running():
            time.sleep(10)  # for the refusals that it still holds
        peak = (before + server.wrk(bodies, 3)["rate"]) / 2
        yield (
            f"{connections:,} clients that retry at once: good answers / peak; slowest `/healthz`",
            f"{storm[0]['rate'] / peak:.2f}; {health:.0f} ms",
        )


def hoarders():
    """Clients that make a worker hold memory; and all the worst cases at once."""
    head = b"POST /rank HTTP/1.1\r\ncontent-length: %d\r\n\r\n"
    unread = json.dumps({"candidates": [{"id": "x" * 1600}] * 10_000}).encode()
    heavy = heavy_requests(_BODY_BYTES)
    upload, answer = head % _BODY_BYTES + bytes(_BODY_BYTES - 1), head % len(unread) + unread
    worst = [heavy[each] for each in ("An endless history", "A nested tensor", "Long texts")]
    worst += [heavy["Events with long lists"]]
    sent = [
        b"POST %b HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
        % (each.path.encode(), len(each.body), each.body)
        for each in worst
    ]
    cases = {
        "150 unfinished uploads of 16 MiB": [upload] * 150,
        "50 answers of 16 MB, never read": [answer] * 50,
        "Both, with the heaviest requests, 20 times over": [*sent, upload, answer] * 20,
    }
    for title, messages in cases.items():
        with ExitStack() as stack:
            folder = stack.enter_context(TemporaryDirectory())
            stores = "--feedback", f"{folder}/events", "--request-log", f"{folder}/log"
            server = stack.enter_context(Server.crossrank(MODEL, _SMALL, *stores))
            stack.enter_context(server.running())

            def send(messages=messages, server=server, stack=stack):
                address = "127.0.0.1", int(server.url.rpartition(":")[2])
                for message in messages:
                    client = stack.enter_context(socket.create_connection(address, 0.5))
                    with suppress(OSError):
                        client.sendall(message)
                    time.sleep(0.05)
                time.sleep(3)

            _, wait, memory = watched(server, send)
        yield f"{title}: MB gained; longest wait of a small request", f"{memory:.0f}; {wait:.0f} ms"

"""Sends requests and times them: in a closed loop, or in an open loop at a fixed rate.

It is written on httptools because a general client costs more for each request than the server.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import cast
from urllib.parse import urlsplit

import httptools
import numpy as np
import uvloop

_MAX_CONNECTIONS, _PATIENCE_SECONDS, _NO_ANSWER = 900, 10, 0


@dataclass
class Timings:
    seconds: float = 0
    answers: list[tuple[int, float, float]] = field(default_factory=list)
    """Each request's status (0 for none), when it was due by `perf_counter`, and its latency."""

    @property
    def statuses(self) -> Counter[int]:
        return Counter(status for status, _, _ in self.answers)

    def summary(self) -> dict[str, float]:
        """The rate and the latencies are those of the 200s."""
        latencies = [latency for status, _, latency in self.answers if status == 200]
        found = {"requests_per_second": len(latencies) / self.seconds}
        for name, share in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1)):
            if latencies:
                found[f"{name}_ms"] = 1000 * float(np.quantile(latencies, share))
        statuses = sorted(self.statuses.items())
        return found | {f"status_{status}" if status else "no_answer": n for status, n in statuses}


class _Client(asyncio.Protocol):
    def __init__(self, timings: Timings, on_free: Callable[[_Client], None]) -> None:
        self._timings, self._on_free = timings, on_free
        self._parser = httptools.HttpResponseParser(self)
        self.due: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_headers_complete(self) -> None:
        self._keep_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        if not self._keep_alive:
            self.transport.close()
        self._finish(self._parser.get_status_code())

    def connection_lost(self, _: Exception | None) -> None:
        self._finish(_NO_ANSWER)

    def _finish(self, status: int) -> None:
        if self.due is not None:
            self._timings.answers.append((status, self.due, time.perf_counter() - self.due))
            self.due = None
            self._on_free(self)


class _Load:
    def __init__(self, url: str, bodies: Sequence[bytes], headers: Mapping[str, str]) -> None:
        self._url = target = urlsplit(url)
        lines = {"host": target.netloc, "content-type": "application/json", **headers}
        head = f"POST {target.path} HTTP/1.1\r\n" + "".join(
            f"{k}: {v}\r\n" for k, v in lines.items()
        )
        self._requests = cycle(
            [
                b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(each), each)
                for each in bodies
            ]
        )
        self._timings = Timings()
        self._idle: list[_Client] = []
        self._connecting: set[asyncio.Task[None]] = set()
        self._overdue: deque[float] = deque()
        self._unanswered, self._repeat_until = 0, 0.0

    def _send(self, due: float) -> None:
        if self._unanswered >= _MAX_CONNECTIONS:
            self._overdue.append(due)
            return
        self._unanswered += 1
        while self._idle:
            if not (client := self._idle.pop()).transport.is_closing():
                client.due = due
                client.transport.write(next(self._requests))
                return
        task = asyncio.create_task(self._connect(due))
        self._connecting.add(task)
        task.add_done_callback(self._connecting.discard)

    async def _connect(self, due: float) -> None:
        secure = self._url.scheme == "https"
        try:
            _, client = await asyncio.get_running_loop().create_connection(
                lambda: _Client(self._timings, self._on_free),
                self._url.hostname or "",
                self._url.port or (443 if secure else 80),
                ssl=secure or None,
            )
        except OSError:
            self._timings.answers.append((_NO_ANSWER, due, 0))
            self._unanswered -= 1
            return
        client.due = due
        client.transport.write(next(self._requests))

    def _on_free(self, client: _Client) -> None:
        self._unanswered -= 1
        self._idle.append(client)
        if self._overdue:
            self._send(self._overdue.popleft())
        elif (now := time.perf_counter()) < self._repeat_until:
            self._send(now)

    async def run(self, seconds: float, rate: float | None, connections: int) -> Timings:
        start = time.perf_counter()
        if rate is None:
            self._repeat_until = start + seconds
            for _ in range(connections):
                self._send(start)
        else:
            for due in start + np.arange(0, seconds, 1 / rate):
                # Timers fire on whole milliseconds, which would count against the server.
                await asyncio.sleep(0)
                while (early := due - time.perf_counter()) > 0:
                    await asyncio.sleep(max(early - 0.002, 0))
                self._send(due)
        await asyncio.sleep(start + seconds - time.perf_counter())
        while self._unanswered and time.perf_counter() < start + seconds + _PATIENCE_SECONDS:
            await asyncio.sleep(0.001)
        self._timings.seconds = time.perf_counter() - start
        self._timings.answers += [(_NO_ANSWER, start, 0)] * (self._unanswered + len(self._overdue))
        for client in self._idle:
            client.transport.close()
        await asyncio.sleep(0)
        return self._timings


def generate(
    url: str,
    bodies: Sequence[bytes],
    seconds: float,
    rate: float | None = None,
    connections: int = 32,
    headers: Mapping[str, str] | None = None,
) -> Timings:
    """POST `bodies` in turn: at `rate` a second, or else from `connections` clients flat out."""
    return uvloop.run(_Load(url, bodies, headers or {}).run(seconds, rate, connections))

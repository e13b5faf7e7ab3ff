"""What one worker's connections share: memory, descriptors, a clock, and time for refusals."""

import asyncio
import heapq
import math
import resource
from collections.abc import Callable
from email.utils import formatdate
from http import HTTPStatus
from time import perf_counter
from typing import Protocol

from ..serving.settings import Settings

MOST_CONNECTIONS, SPARE_DESCRIPTORS = 32_000, 256
_UNCOUNTED_BYTES, _SMALL_BYTES, _GRACE_SECONDS = 1 << 12, 1 << 18, 1
_REFUSAL_SECONDS, _REFUSAL_BYTE_SECONDS = 15e-6, 0.3e-9
"""About what it takes to read a request and refuse it."""
_REFUSALS_SHARE, _BURST_SECONDS, _LONGEST_HOLD_SECONDS = 0.08, 0.5, 10
_SLOWER_ONCE_HOLDING = 8
"""A crowd of connections leaves nothing in the CPU's caches. A refusal then costs four times as
much, and answers cost more too, so refusals get half of their share."""
_FREE_FOR_AN_ANSWER, _MOST_FREE = 2, 1000
"""Holding only harms clients that come at their own pace, so plain overload is spared it."""


class Client(Protocol):
    def waits_since(self) -> float:
        """Since when the next move has been the client's; infinity while it is the server's."""

    def check_the_time(self, now: float) -> None: ...

    def give_way(self) -> None:
        """Let go of its memory now, and close."""

    def drop(self) -> None:
        """Close now."""


class Clients:
    def __init__(self, settings: Settings, on_arrival: Callable[[], None]) -> None:
        self.max_body_bytes, self.read_timeout_s = settings.max_body_bytes, settings.read_timeout_s
        self.idle_timeout_s, self._budget = settings.idle_timeout_s, settings.budget_bytes
        self._on_arrival, self._loop = on_arrival, asyncio.get_running_loop()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(max(descriptors - SPARE_DESCRIPTORS, descriptors // 2), MOST_CONNECTIONS)
        self._open: set[Client] = set()
        self._holders: dict[Client, tuple[int, float]] = {}
        """Each one's bytes, and since when it has held some; oldest first."""
        self._held, self._refusals_until = 0, -math.inf
        self.answers = self._free_refusals = 0
        """The first is of 200s, since the last refusal."""
        self.heads: dict[int, bytes] = {}
        """By status, how an answer begins in this second."""
        self._tick()

    def _tick(self) -> None:
        self._loop.call_later(1, self._tick)
        date, now = formatdate(usegmt=True), perf_counter()
        self.heads = {
            each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\ndate: {date}\r\n".encode()
            for each in HTTPStatus
        }
        for client in list(self._open):
            client.check_the_time(now)

    def add(self, client: Client) -> None:
        """Idle connections never take the descriptors that a health check or an update needs."""
        self._on_arrival()
        self._open.add(client)
        if len(self._open) > self._most:
            longest = heapq.nsmallest(self._most // 20 + 1, self._open, lambda c: c.waits_since())
            for each in longest:
                if each.waits_since() < math.inf:
                    self.remove(each)
                    each.drop()

    def remove(self, client: Client) -> None:
        self._open.discard(client)
        self._release(client)

    def _release(self, client: Client) -> None:
        self._held -= self._holders.pop(client, (0,))[0]

    def hold(self, client: Client, size_bytes: int) -> bool:
        """Note how much it now holds. Returns whether that counts.

        Past the budget the oldest holder gives way, as it has most likely stalled. While all are
        young, a large one that asks for more gives way itself, so that some reach their end.
        """
        if size_bytes <= _UNCOUNTED_BYTES:
            self._release(client)
            return False
        before, since = self._holders.get(client, (0, now := perf_counter()))
        self._holders[client] = size_bytes, since
        self._held += size_bytes - before
        while self._held > self._budget and len(self._holders) > 1:
            loser, (_, since) = next(iter(self._holders.items()))
            if now - since < _GRACE_SECONDS and size_bytes > _SMALL_BYTES:
                loser, size_bytes = client, 0
            self._release(loser)
            loser.give_way()
        return True

    def pace(self, refuse: Callable[[], None], size_bytes: int) -> None:
        """Send a 429 now; or later, once refusals have had their share of the worker's time.

        A client cannot retry before it has its answer, so this bounds what retries cost.
        """
        now, earned, self.answers = perf_counter(), _FREE_FOR_AN_ANSWER * self.answers, 0
        is_holding = self._refusals_until > now
        self._free_refusals = 0 if is_holding else min(self._free_refusals + earned, _MOST_FREE)
        if self._free_refusals:
            self._free_refusals -= 1
            refuse()
            return
        cost = (_REFUSAL_SECONDS + size_bytes * _REFUSAL_BYTE_SECONDS) / _REFUSALS_SHARE
        cost *= _SLOWER_ONCE_HOLDING if is_holding else 1
        due = max(self._refusals_until, now - _BURST_SECONDS) + cost
        self._refusals_until = min(due, now + _LONGEST_HOLD_SECONDS)
        if due > now:
            self._loop.call_later(self._refusals_until - now, refuse)
        else:
            refuse()

"""Scoring answered requests again, with the shadow version, in time that the worker has to spare.

It takes one short step in each turn of the event loop that follows a turn with nothing to do. A
worker at its capacity has no such turn, and so its shadow costs it next to nothing.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import NamedTuple

from ..apart import OutOfTime, TimeLimit
from ..errors import CrossrankError, ScoringError
from ..inputs.requests import Query
from .batcher import Batcher, Scores, next_part
from .lineup import InService
from .request_log import RequestLog
from .servable import Servable

_STEP_ROWS, _MOST_WAITING_BYTES, _BYTES_A_REQUEST = 128, 8 << 20, 2000
_LOADED_SECONDS = 0.05
"""After so long without a step, no more bodies are kept, as they would only crowd the caches."""
_MOST_WAIT_SECONDS = 1
"""Any later, and the counts might hold the request's own clicks."""


class Shadowed(NamedTuple):
    by: InService
    read: Callable[[Servable, bool], Query]
    size_bytes: int
    request_id: str
    is_logged: bool
    answered: float


class ShadowQueue:
    def __init__(self, batcher: Batcher, limit: TimeLimit, log: RequestLog | None) -> None:
        self._batcher, self._limit, self._log = batcher, limit, log
        self._waiting: deque[Shadowed] = deque()
        self._steps: Iterator[None] | None = None
        self._size_bytes, self._stepped = 0, 0.0
        self._loop = asyncio.get_running_loop()
        self._is_due = self._was_busy = False

    def offer(self, request: Shadowed) -> None:
        self._was_busy = True
        if not self._waiting:
            self._stepped = request.answered
        is_loaded = request.answered > self._stepped + _LOADED_SECONDS
        if is_loaded or self._size_bytes + request.size_bytes > _MOST_WAITING_BYTES:
            return request.by.metrics.shadowed("dropped")
        self._waiting.append(request)
        self._size_bytes += request.size_bytes + _BYTES_A_REQUEST
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._take_turn)
        return None

    def _take_turn(self) -> None:
        while self._waiting and perf_counter() > self._waiting[0].answered + _MOST_WAIT_SECONDS:
            self._end("dropped")
        is_busy = self._batcher.queued > 0
        if self._waiting and not (is_busy or self._was_busy):
            self._step()
        self._was_busy, self._is_due = is_busy, bool(self._waiting)
        if self._is_due:
            self._loop.call_soon(self._take_turn)

    def _step(self) -> None:
        self._stepped = perf_counter()
        self._steps = self._steps or self._score(self._waiting[0])
        try:
            next(self._steps)
        except StopIteration:
            self._end("scored")
        except OutOfTime:
            self._end("dropped")
        except Exception as error:
            if not isinstance(error, CrossrankError):
                logging.getLogger("crossrank").exception("the shadow failed")
            self._end("failed")

    def _end(self, outcome: str) -> None:
        request, self._steps = self._waiting.popleft(), None
        self._size_bytes -= request.size_bytes + _BYTES_A_REQUEST
        request.by.metrics.shadowed(outcome)

    def _score(self, request: Shadowed) -> Iterator[None]:
        shadow, lines = request.by, request.by.lines if request.is_logged else None
        query = self._limit.run(lambda: request.read(shadow.servable, bool(lines)))
        captured = self._limit.run(lambda: lines.capture.of(query)) if lines else None
        left = len(batch := query.resolution.batch)
        scores: Scores = {label: [] for label in shadow.servable.predictor.labels}
        while left:
            yield
            part, _ = next_part(batch, left, _STEP_ROWS)
            for label, found in shadow.predict(part).items():
                scores[label] += found.tolist()
            left -= len(part)
        if not all(sum(each) >= 0 for each in scores.values()):
            raise ScoringError("a probability is not finite")
        if self._log and lines and captured:
            self._log.offer(lines, query, scores, request.request_id, captured)

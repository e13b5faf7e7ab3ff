"""Micro-batching without a timer.

Scoring runs on the event loop, one tile a turn. An idle loop scores a request on its next turn;
whatever arrives meanwhile forms the next tile. A thread would only add hand-overs, since there
is one worker for each core. A GPU's tiles do go to a thread, so that the loop can read the next
tile's requests while it works.

Requests that fit in a tile and those that do not have a queue each, and the two take turns. So a
small request waits for one tile of the large ones, however many of them there are.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Protocol

from ..errors import CrossrankError, DeadlineError, ScoringError
from ..features.batch import FeatureBatch, concatenate
from ..model.predictor import TILE_ROWS, Outputs

log = logging.getLogger("crossrank")

_MOST_TURNS_GIVEN, _MOST_PASSED_OVER = 32, 256
_TOKENS_A_ROW = 512
"""So many tokens of lists and texts take a row's place in a tile."""

Predict = Callable[[FeatureBatch], Outputs]
Scores = dict[str, list[float]]
"""`Outputs`, as an answer needs them."""
_Done = asyncio.Future[Outputs] | None


class Job(Protocol):
    """`finish` or `fail` is called, once, on the loop; and `fail` too, if `finish` raises."""

    batch: FeatureBatch
    left: int
    """How many of its rows, the last ones, are still to score. At first all."""
    scores: Scores
    """Empty at first, unless it has no rows; the batcher fills it."""
    deadline: float
    """By `perf_counter`. Lower it to abandon the job."""

    @property
    def predict(self) -> Predict:
        """Jobs share a tile only if they share this object."""

    def finish(self, scored_from: float) -> None: ...
    def fail(self, error: CrossrankError) -> None: ...


def _predict(jobs: list[Job], parts: list[FeatureBatch]) -> Outputs:
    return jobs[0].predict(concatenate(parts))


def next_part(batch: FeatureBatch, left: int, tile_rows: int) -> tuple[FeatureBatch, int]:
    """Up to a tile's worth of its last `left` rows, and their tokens."""
    done, size, tokens = len(batch.keys) - left, min(left, tile_rows), 0
    if len(batch.tokens):
        size, tokens = batch.rows_within(done, size, tile_rows * _TOKENS_A_ROW)
    return batch if size == len(batch.keys) else batch.take(slice(done, done + size)), tokens


class Batcher:
    def __init__(self, wait_seconds: float = 0, tile_rows: int = TILE_ROWS) -> None:
        self.queued = 0
        """Candidates that wait to be scored."""
        self._small: deque[Job] = deque()
        self._large: deque[Job] = deque()
        self._served = self._large
        """The queue that had the last turn."""
        self._wait_seconds, self.tile_rows = wait_seconds, tile_rows
        self._loop = asyncio.get_running_loop()
        self._turn: asyncio.Handle | None = None
        self._waiting = self._making_way = False
        self._turns_given = 0
        self.is_off_loop = False
        self._thread = ThreadPoolExecutor(1, "device")

    def submit(self, job: Job) -> None:
        if not job.left:
            self._loop.call_soon(self._finish, job, perf_counter())
            return
        (self._small if job.left <= self.tile_rows else self._large).append(job)
        self.queued += job.left
        if self._turn is None or self._waiting:
            self._schedule()

    def _schedule(self) -> None:
        if self._wait_seconds and self.queued < self.tile_rows:
            if not self._waiting:
                self._turn = self._loop.call_later(self._wait_seconds, self._take_turn)
                self._waiting = True
            return
        if self._turn:
            self._turn.cancel()
        self._turn, self._waiting = self._loop.call_soon(self._take_turn), False

    def make_way(self) -> None:
        """Let the loop turn once more before the next tile, as it has other work that is quick."""
        self._making_way = True

    def _take_turn(self) -> None:
        self._waiting = False
        making_way, self._making_way = self._making_way, False
        self._turns_given = self._turns_given + 1 if making_way else 0
        if self._turns_given % _MOST_TURNS_GIVEN:
            self._turn = self._loop.call_soon(self._take_turn)
            return
        now = perf_counter()
        jobs, parts = self._fill_tile(now)
        if jobs and self.is_off_loop:  # `_turn` stays set meanwhile, so no other begins
            scoring = self._loop.run_in_executor(self._thread, _predict, jobs, parts)
            scoring.add_done_callback(partial(self._end_turn, jobs, parts, now))
        else:
            self._end_turn(jobs, parts, now, None)

    def _end_turn(
        self, jobs: list[Job], parts: list[FeatureBatch], began: float, done: _Done
    ) -> None:
        try:
            if jobs:
                self._score(jobs, parts, began, done)
        finally:
            has_more = self._small or self._large
            self._turn = self._loop.call_soon(self._take_turn) if has_more else None

    def _fill_tile(self, now: float) -> tuple[list[Job], list[FeatureBatch]]:
        """Take whole jobs, and a tile's worth of a larger one, from the front of a queue.

        Those of another version than the first keep their places.
        """
        other = self._small if self._served is self._large else self._large
        queue = self._served = other or self._served
        tile_rows = self.tile_rows
        jobs: list[Job] = []
        parts: list[FeatureBatch] = []
        others: list[Job] = []
        rows, predict = 0, queue[0].predict
        while queue and rows < tile_rows:
            job = queue.popleft()
            if job.predict is not predict:
                others.append(job)
                if len(others) < _MOST_PASSED_OVER:
                    continue
                break
            if job.deadline < now:
                self._drop(job, DeadlineError("the deadline passed before scoring"))
                continue
            part, size, tokens = job.batch, job.left, 0
            if size > tile_rows or job.scores or size * len(part.tokens) > _TOKENS_A_ROW:
                try:
                    part, tokens = next_part(part, size, tile_rows)
                except Exception:
                    log.exception("scoring failed")
                    self._drop(job, ScoringError("internal error"))
                    continue
                size = len(part.keys)
            jobs.append(job)
            parts.append(part)
            rows += size + tokens // _TOKENS_A_ROW
        if others:
            queue.extendleft(reversed(others))
        return jobs, parts

    def _score(
        self, jobs: list[Job], parts: list[FeatureBatch], began: float, done: _Done = None
    ) -> None:
        try:
            found = done.result() if done else _predict(jobs, parts)
            outputs = [(name, each.tolist()) for name, each in found.items()]
            if not all(sum(scores) >= 0 for _, scores in outputs):
                raise ScoringError("a probability is not finite")
        except Exception as error:
            if len(jobs) > 1:
                for job, part in zip(jobs, parts, strict=True):
                    self._score([job], [part], began)
                return
            log.exception("scoring failed")
            self._drop(jobs[0], ScoringError(f"the model failed on this request: {error}"))
            return
        self.queued -= len(outputs[0][1])
        start = 0
        for job, part in zip(jobs, parts, strict=True):
            size = len(part.keys)
            for name, scores in outputs:
                if name in job.scores:
                    job.scores[name] += scores[start : start + size]
                else:
                    job.scores[name] = scores[start : start + size]
            start += size
            job.left -= size
            if job.left:
                self._large.append(job)  # behind the others, so that each gets its turn
            else:
                self._finish(job, began)

    def _finish(self, job: Job, began: float) -> None:
        try:
            job.finish(began)
        except Exception:
            log.exception("answering failed")
            self._drop(job, ScoringError("internal error"))

    def _drop(self, job: Job, error: CrossrankError) -> None:
        self.queued -= job.left
        try:
            job.fail(error)
        except Exception:
            log.exception("refusing failed")

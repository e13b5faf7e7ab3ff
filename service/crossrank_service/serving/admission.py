"""One request's way through a worker: admit it, read it, queue it, answer it and record it."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, Protocol

import msgspec

from ..apart import AT_ONCE, OutOfTime, TimeLimit, apart
from ..errors import CrossrankError, DeadlineError, NotReadyError, OverloadedError, ScoringError
from ..inputs.requests import Query
from .batcher import Batcher, Job, Predict, Scores
from .explaining import Explaining
from .lineup import InService, Lineup
from .log_capture import Captured
from .metrics import Metrics
from .request_log import RequestLog
from .servable import Servable
from .settings import Settings
from .shadow import Shadowed, ShadowQueue
from .watcher import VersionWatcher

_LARGE_REQUEST_BYTES, _SURELY_QUICK_BYTES = 1 << 16, 1 << 13
_READING_SECONDS = 0.04
"""Of the event loop's time. A request that needs more is read again, apart."""
_Read = tuple[Query, Captured | None]
_TOO_LATE = "the deadline passed before scoring"


class Caller(Protocol):
    """One request, in whatever protocol it came by."""

    request_id: str
    version: str
    """The one that it asks for, or empty."""
    answered_by: InService | None

    def is_heavy(self) -> bool:
        """Whether one step of `read`, which nothing can cut short, might take too long."""

    def read(self, servable: Servable, traced: bool) -> Query:
        """It changes nothing, as it may be given up, or be called in another process."""

    def let_go(self) -> None:
        """It will not be read again."""

    def prepare(self, servable: Servable, query: Query, scores: Scores) -> None:
        """Make the answer, without sending it yet."""

    def send(self) -> None: ...
    def fail(self, error: CrossrankError) -> None: ...


class _Room(msgspec.Struct, gc=False):
    """When requests of one size are still admitted."""

    most_queued: float
    free_bytes: int


class Admission:
    def __init__(
        self, settings: Settings, watcher: VersionWatcher, metrics: Metrics, log: RequestLog | None
    ) -> None:
        self._watcher, self.metrics, self.log = watcher, metrics, log
        self.batcher = Batcher(settings.batch_wait_ms / 1000)
        self._small = _Room(settings.max_queue_candidates, settings.budget_bytes // 4)
        self._large = _Room(settings.max_queue_candidates * 0.75, settings.budget_bytes * 3 // 4)
        self._limit, self._loop = TimeLimit(_READING_SECONDS), asyncio.get_running_loop()
        self._waiters = ThreadPoolExecutor(AT_ONCE, "apart")
        self.shadows = ShadowQueue(self.batcher, self._limit, log)

    def submit(self, caller: Caller, size_bytes: int, started: float, deadline: float) -> Job:
        """Raises if the request is refused. Otherwise the job answers `caller`, on a later turn.

        Times are by `perf_counter`.
        """
        received, lineup = perf_counter(), self._watcher.lineup
        if lineup is None:
            raise NotReadyError("no model is ready")
        # Decided before reading, so that a refusal costs little. Large requests cannot take the
        # last quarter of the queue, so they never crowd out the small ones.
        room = self._large if size_bytes > _LARGE_REQUEST_BYTES else self._small
        if self.batcher.queued >= room.most_queued or room.free_bytes <= 0:
            raise OverloadedError("the queue is full; try again")
        if deadline < received:
            raise DeadlineError(_TOO_LATE)
        by, split = lineup.live, None
        if caller.version:
            by = lineup.named(caller.version)
        elif lineup.canary:
            by, split = lineup.reader(caller.request_id), lineup
        job = _Job(by.predict, {}, deadline, self, caller, by, started, received, room, size_bytes)
        job.split, job.shadow = split, lineup.shadow
        job.is_logged = self.log.draws() if self.log else False
        self._read(job)
        job.size_bytes += size_bytes
        room.free_bytes -= size_bytes
        return job

    def count_refusal(self, status: int, by: InService | None) -> None:
        """One that came before a version was chosen counts as the live one's."""
        by = by or (self._watcher.lineup.live if self._watcher.lineup else None)
        (by.metrics if by else self.metrics.of_no_version).refused(status)

    def _read(self, job: _Job) -> None:
        job.caller.answered_by, found = job.by, None
        if job.body_bytes <= _SURELY_QUICK_BYTES:
            return self._queue(job, job.read())
        with suppress(OutOfTime):
            found = None if job.caller.is_heavy() else self._limit.run(job.read)
        if found:
            return self._queue(job, found)
        self.metrics.count_read_apart()
        if job.shadow:
            job.shadow.metrics.shadowed("dropped")
            job.shadow = None
        reading = self._loop.run_in_executor(self._waiters, job.read_apart)
        return reading.add_done_callback(
            lambda done: job.attempt(lambda: self._queue(job, done.result()))
        )

    def _queue(self, job: _Job, read: _Read) -> None:
        caller, batcher, query = job.caller, self.batcher, read[0]
        if query.own_id:
            caller.request_id = query.own_id
        if split := job.split:
            job.split, chosen = None, split.chosen(job.by, query, caller.request_id)
            if chosen is not job.by:  # in a turn of its own, as reading has a time limit a turn
                job.by, job.predict = chosen, chosen.predict
                self._loop.call_soon(job.attempt, partial(self._read, job))
                return
        if not job.shadow:
            caller.let_go()
        (job.query, job.captured), predictor = read, job.by.servable.predictor
        job.batch = batch = query.resolution.batch
        job.left, job.decoded = len(batch.keys), perf_counter()
        job.size_bytes += (size_bytes := 8 * (batch.keys.size + len(batch.tokens)))
        job.room.free_bytes -= size_bytes
        if job.left:
            batcher.tile_rows, batcher.is_off_loop = predictor.tile_rows, predictor.is_on_device
        else:
            job.scores = {label: [] for label in predictor.labels}
        batcher.submit(job)
        self.metrics.set_queued(batcher.queued)


class _Job(msgspec.Struct, gc=False):
    predict: Predict
    scores: Scores
    deadline: float
    admission: Admission
    caller: Caller
    by: InService
    started: float
    received: float
    room: _Room
    body_bytes: int
    size_bytes: int = 0
    """About how much memory it takes, which `room` gets back when it ends."""
    split: Lineup | None = None
    """With a canary, until the request has been read and `by` is settled."""
    shadow: InService | None = None
    is_logged: bool = False

    # These are set once it has been read.
    query: Any = None
    batch: Any = None
    captured: Captured | None = None
    left: int = 0
    decoded: float = 0

    def attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except CrossrankError as error:
            self.fail(error)
        except Exception:
            logging.getLogger("crossrank").exception("a request failed")
            self.fail(ScoringError("internal error"))

    def read(self) -> _Read:
        lines = self.by.lines if self.is_logged else None
        query = self.caller.read(self.by.servable, lines is not None)
        return query, lines.capture.of(query) if lines else None

    def read_apart(self) -> _Read:
        """A batch's catalogue is this process's too, so it is not sent back."""

        def with_items(found: _Read, items: Any) -> _Read:
            resolution = found[0].resolution
            resolution.batch = msgspec.structs.replace(resolution.batch, items=items)
            return found

        if self.deadline < perf_counter():
            raise DeadlineError(_TOO_LATE)
        catalog = self.by.servable.tables.side_tables.catalog
        return with_items(apart(lambda: with_items(self.read(), None)), catalog and catalog.vectors)

    def finish(self, scored_from: float) -> None:
        if self.query.explanations is None:
            return self._answer(scored_from)
        steps = self.by.servable, self.query, self.admission.batcher
        return self.attempt(
            lambda: Explaining(self, *steps, partial(self._answer, scored_from)).go_on()
        )

    def _answer(self, scored_from: float) -> None:
        scored, admission, caller, by = perf_counter(), self.admission, self.caller, self.by
        caller.prepare(by.servable, self.query, self.scores)
        # Counted first, so that a client that has its answer finds it in the next scrape.
        admission.metrics.set_queued(admission.batcher.queued)
        by.metrics.answered(
            self.started, self.received, self.decoded, scored_from, scored, perf_counter()
        )
        self.room.free_bytes += self.size_bytes
        self.size_bytes = 0
        caller.send()
        if admission.log and by.lines and self.captured:
            admission.log.offer(by.lines, self.query, self.scores, caller.request_id, self.captured)
        if self.shadow:
            about = self.body_bytes, caller.request_id, self.is_logged, scored
            admission.shadows.offer(Shadowed(self.shadow, caller.read, *about))

    def fail(self, error: CrossrankError) -> None:
        self.room.free_bytes += self.size_bytes
        self.admission.metrics.set_queued(self.admission.batcher.queued)
        self.caller.fail(error)

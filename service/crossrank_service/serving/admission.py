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
from .log_capture import Capture, Captured
from .metrics import Metrics
from .request_log import RequestLog
from .servable import Servable
from .settings import Settings
from .watcher import VersionWatcher

_LARGE_REQUEST_BYTES, _SURELY_QUICK_BYTES = 1 << 16, 1 << 13
_READING_SECONDS = 0.04
"""Of the event loop's time. A request that needs more is read again, apart."""
_Read = tuple[Query, Captured | None]
_TOO_LATE = "the deadline passed before scoring"


class Caller(Protocol):
    """One request, in whatever protocol it came by."""

    request_id: str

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
        self._limited = TimeLimit(_READING_SECONDS).run
        self._waiters = ThreadPoolExecutor(AT_ONCE, "apart")

    def submit(self, caller: Caller, size_bytes: int, started: float, deadline: float) -> Job:
        """Raises if the request is refused. Otherwise the job answers `caller`, on a later turn.

        Times are by `perf_counter`.
        """
        received, in_service = perf_counter(), self._watcher.in_service
        if in_service is None:
            raise NotReadyError("no model is ready")
        # Decided before reading, so that a refusal costs little. Large requests cannot take the
        # last quarter of the queue, so they never crowd out the small ones.
        room = self._large if size_bytes > _LARGE_REQUEST_BYTES else self._small
        if self.batcher.queued >= room.most_queued or room.free_bytes <= 0:
            raise OverloadedError("the queue is full; try again")
        if deadline < received:
            raise DeadlineError(_TOO_LATE)
        servable, predict = in_service
        job = _Job(predict, {}, deadline, self, caller, servable, started, received, room)
        capture = self.log.capture(servable) if self.log else None
        if size_bytes > _SURELY_QUICK_BYTES:
            self._read_with_care(job, partial(job.read, capture))
        else:
            self._queue(job, job.read(capture))
        job.size_bytes += size_bytes
        room.free_bytes -= size_bytes
        return job

    def _read_with_care(self, job: "_Job", read: Callable[[], _Read]) -> None:
        found = None
        with suppress(OutOfTime):
            found = None if job.caller.is_heavy() else self._limited(read)
        if found:
            return self._queue(job, found)
        self.metrics.count_read_apart()
        loop = asyncio.get_running_loop()
        reading = loop.run_in_executor(self._waiters, job.read_apart, read)
        return reading.add_done_callback(partial(self._queue_late, job))

    def _queue_late(self, job: "_Job", reading: asyncio.Future[_Read]) -> None:
        try:
            self._queue(job, reading.result())
        except CrossrankError as error:
            job.fail(error)
        except Exception:
            logging.getLogger("crossrank").exception("a request failed")
            job.fail(ScoringError("internal error"))

    def _queue(self, job: "_Job", read: _Read) -> None:
        job.caller.let_go()
        (job.query, job.captured), batcher, predictor = read, self.batcher, job.servable.predictor
        job.batch = batch = job.query.resolution.batch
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
    servable: Servable
    started: float
    received: float
    room: _Room
    size_bytes: int = 0
    """About how much memory it takes, which `room` gets back when it ends."""

    # These are set once it has been read.
    query: Any = None
    batch: Any = None
    captured: Captured | None = None
    left: int = 0
    decoded: float = 0

    def read(self, capture: Capture | None) -> _Read:
        query = self.caller.read(self.servable, capture is not None)
        return query, capture.of(query) if capture else None

    def read_apart(self, read: Callable[[], _Read]) -> _Read:
        """A batch's catalogue is this process's too, so it is not sent back."""

        def with_items(found: _Read, items: Any) -> _Read:
            resolution = found[0].resolution
            resolution.batch = msgspec.structs.replace(resolution.batch, items=items)
            return found

        if self.deadline < perf_counter():
            raise DeadlineError(_TOO_LATE)
        catalog = self.servable.tables.side_tables.catalog
        return with_items(apart(lambda: with_items(read(), None)), catalog and catalog.vectors)

    def finish(self, scored_from: float) -> None:
        scored, admission, caller = perf_counter(), self.admission, self.caller
        caller.prepare(self.servable, self.query, self.scores)
        # Counted first, so that a client that has its answer finds it in the next scrape.
        admission.metrics.answered(
            admission.batcher.queued,
            self.started,
            self.received,
            self.decoded,
            scored_from,
            scored,
            perf_counter(),
        )
        self.room.free_bytes += self.size_bytes
        self.size_bytes = 0
        caller.send()
        if admission.log and self.captured:
            admission.log.offer(
                self.servable, self.query, self.scores, caller.request_id, self.captured
            )

    def fail(self, error: CrossrankError) -> None:
        self.room.free_bytes += self.size_bytes
        self.admission.metrics.set_queued(self.admission.batcher.queued)
        self.caller.fail(error)

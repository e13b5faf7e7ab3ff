"""One request's way through a worker: admit it, read it, queue it, answer it and record it."""

from time import perf_counter
from typing import Protocol

import msgspec

from ..errors import CrossrankError, DeadlineError, NotReadyError, OverloadedError
from ..features.batch import FeatureBatch
from ..inputs.requests import Query
from .batcher import Batcher, Job, Predict, Scores
from .log_capture import Captured
from .metrics import Metrics
from .request_log import RequestLog
from .servable import Servable
from .settings import Settings
from .watcher import VersionWatcher

_LARGE_REQUEST_BYTES = 1 << 16


class Caller(Protocol):
    """One request, in whatever protocol it came by."""

    request_id: str

    def read(self, servable: Servable, traced: bool) -> Query: ...

    def prepare(self, servable: Servable, query: Query, scores: Scores) -> None:
        """Make the answer, without sending it yet."""

    def send(self) -> None: ...
    def fail(self, error: CrossrankError) -> None: ...


class Admission:
    def __init__(
        self, settings: Settings, watcher: VersionWatcher, metrics: Metrics, log: RequestLog | None
    ) -> None:
        self._watcher, self.metrics, self.log = watcher, metrics, log
        self.batcher = Batcher(settings.batch_wait_ms / 1000)
        self._max_queued = settings.max_queue_candidates

    def submit(
        self, caller: Caller, size_bytes: int, started: float, deadline: float
    ) -> Job | None:
        """Raises if the request is refused. Otherwise `caller` is answered, now or by the job.

        Times are by `perf_counter`.
        """
        received, batcher, in_service = perf_counter(), self.batcher, self._watcher.in_service
        if in_service is None:
            raise NotReadyError("no model is ready")
        # Decided before reading, so that a refusal costs little. Large requests cannot take the
        # last quarter of the queue, so they never crowd out the small ones.
        if batcher.queued >= self._max_queued * (0.75 if size_bytes > _LARGE_REQUEST_BYTES else 1):
            raise OverloadedError("the queue is full; try again")
        if deadline < received:
            raise DeadlineError("the deadline passed before scoring")
        servable, predict = in_service
        query = caller.read(servable, self.log is not None and self.log.samples())
        batch = query.resolution.batch
        captured = self.log.capture(servable, query) if self.log and query.sent else None
        job = _Job(
            predict, batch, len(batch.keys), {}, deadline,
            self, caller, servable, query, captured, started, received, perf_counter(),
        )  # fmt: skip
        if not job.left:
            job.scores = {label: [] for label in servable.predictor.labels}
            job.finish(job.read)
            return None
        predictor = servable.predictor
        batcher.tile_rows, batcher.is_off_loop = predictor.tile_rows, predictor.is_on_device
        batcher.submit(job)
        self.metrics.set_queued(batcher.queued)
        return job


class _Job(msgspec.Struct, gc=False):
    predict: Predict
    batch: FeatureBatch
    left: int
    scores: Scores
    deadline: float

    admission: Admission
    caller: Caller
    servable: Servable
    query: Query
    captured: Captured | None
    started: float
    received: float
    read: float

    def finish(self, scored_from: float) -> None:
        scored, admission, caller = perf_counter(), self.admission, self.caller
        caller.prepare(self.servable, self.query, self.scores)
        # Counted first, so that a client that has its answer finds it in the next scrape.
        admission.metrics.answered(
            admission.batcher.queued,
            self.started,
            self.received,
            self.read,
            scored_from,
            scored,
            perf_counter(),
        )
        caller.send()
        if admission.log and self.captured:
            admission.log.offer(
                self.servable, self.query, self.scores, caller.request_id, self.captured
            )

    def fail(self, error: CrossrankError) -> None:
        self.admission.metrics.set_queued(self.admission.batcher.queued)
        self.caller.fail(error)

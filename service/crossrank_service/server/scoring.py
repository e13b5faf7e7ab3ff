"""The scoring routes: admit a request, decode it, hand it to the batcher, and answer."""

import logging
import math
from time import perf_counter
from typing import Any, Protocol

import msgspec

from .. import errors
from ..batcher import Batcher, Score
from ..encoder.jit import Ints
from ..model import Engine
from ..request.decoder import Query
from ..request.ranking import rank
from .connection import JSON, Connection, Request
from .live import Live
from .metrics import Metrics
from .request_log import RequestLog
from .settings import Settings

_STATUSES: dict[type[Exception], int] = {
    errors.MalformedError: 400,
    errors.UnknownModelError: 404,
    errors.TooLargeError: 413,
    errors.RequestError: 422,
    errors.OverloadedError: 429,
    errors.NotReadyError: 503,
    errors.DeadlineError: 504,
}
_ADVICE = {
    401: b"www-authenticate: Bearer\r\n",
    405: b"allow: POST\r\n",
    429: b"retry-after: 1\r\n",
    503: b"retry-after: 1\r\n",
}
_LARGE_BODY_BYTES = 1 << 16
encode_json = msgspec.json.Encoder().encode


class Form(Protocol):
    """How a route writes its requests and answers."""

    error_keys: tuple[str, ...]

    def decode(self, engine: Engine, request: Request) -> tuple[Query, Any]:
        """The query, and whatever `encode` will need to know about the request."""

    def encode(
        self, version: str, query: Query, scores: list[float], note: Any
    ) -> tuple[bytes, bytes]:
        """The answer's body and header lines."""


class _Rank:
    error_keys: tuple[str, ...] = ("detail",)

    def decode(self, engine: Engine, request: Request) -> tuple[Query, None]:
        return engine.decoder.from_json(request.body), None

    def encode(
        self, version: str, query: Query, scores: list[float], _: Any
    ) -> tuple[bytes, bytes]:
        return encode_json(rank(version, query, scores)), JSON


RANK: Form = _Rank()


def refuse(connection: Connection, form: Form, status: int, reason: str) -> None:
    body = encode_json(dict.fromkeys(form.error_keys, reason))
    connection.respond(status, body, JSON + _ADVICE.get(status, b""))


class Scoring:
    def __init__(
        self, settings: Settings, live: Live, metrics: Metrics, log: RequestLog | None
    ) -> None:
        self._live, self.metrics, self.log = live, metrics, log
        self.batcher = Batcher(settings.batch_wait_ms / 1000, live.tile_rows)
        self._max_queued = settings.max_queue_candidates

    def begin(self, connection: Connection, request: Request, form: Form) -> None:
        read = perf_counter()
        try:
            served = self._live.served
            if served is None:
                raise errors.NotReadyError("no model is ready")
            # Decided before decoding, so that a refusal costs little. Large requests cannot take
            # the last quarter of the queue, so they never crowd out the small ones.
            share = 0.75 if len(request.body) > _LARGE_BODY_BYTES else 1
            if self.batcher.queued >= self._max_queued * share:
                raise errors.OverloadedError("the queue is full; try again")
            timeout = request.headers.get(b"x-timeout-ms")
            deadline = math.inf if timeout is None else request.started + _seconds(timeout)
            if deadline < read:
                raise errors.DeadlineError("the deadline passed before scoring")
            query, note = form.decode(served.engine, request)
        except Exception as error:
            return self.fail(connection, form, error)
        request.body = b""
        if not (self.log and self.log.samples()):
            query.request = None  # its thousands of strings are freed fastest while still cached
        job = _Job(
            served.score, query.keys.cells, [], deadline,
            self, connection, request, form, served.engine, query, note, read, perf_counter(),
        )  # fmt: skip
        if not query.scored:
            return job.finish(job.decoded)
        connection.job = job
        self.batcher.submit(job)
        return self.metrics.set_queued(self.batcher.queued)

    def fail(self, connection: Connection, form: Form, error: Exception) -> None:
        """The one place where an exception becomes a status."""
        if not isinstance(error, errors.CrossrankError):
            logging.getLogger("crossrank").error("a request failed", exc_info=error)
            error = errors.ScoringError("internal error")
        self.metrics.set_queued(self.batcher.queued)
        self.refuse(connection, form, _STATUSES.get(type(error), 500), str(error))

    def refuse(self, connection: Connection, form: Form, status: int, reason: str) -> None:
        self.metrics.refused(499 if connection.closed else status)
        refuse(connection, form, status, reason)


def _seconds(milliseconds: bytes) -> float:
    try:
        if (seconds := float(milliseconds) / 1000) >= 0:
            return seconds
    except ValueError:
        pass
    raise errors.RequestError("X-Timeout-Ms: expected a number of milliseconds, 0 or more")


class _Job(msgspec.Struct, gc=False):
    score: Score
    cells: Ints
    scores: list[float]
    deadline: float

    scoring: Scoring
    connection: Connection
    request: Request
    form: Form
    engine: Engine
    query: Query
    note: Any
    read: float
    decoded: float

    def finish(self, scored_from: float) -> None:
        scored, scoring = perf_counter(), self.scoring
        body, headers = self.form.encode(self.engine.version, self.query, self.scores, self.note)
        # Counted first, so that a client that has its answer finds it in the next scrape.
        times = self.request.started, self.read, self.decoded, scored_from, scored, perf_counter()
        scoring.metrics.answered(scoring.batcher.queued, *times)
        self.connection.respond(200, body, headers)
        if scoring.log and self.query.request:
            request_id = self.request.headers.get(b"x-request-id")
            scoring.log.offer(self.engine, self.query, self.scores, request_id)

    def fail(self, error: errors.CrossrankError) -> None:
        self.scoring.fail(self.connection, self.form, error)

"""The scoring routes: HTTP requests to the serving layer's callers, and its errors to statuses."""

import logging
import math
from functools import partial

import msgspec

from .. import errors
from ..inputs.request_types import MAX_REQUEST_ID
from ..inputs.requests import Query, is_heavy
from ..serving.admission import Admission
from ..serving.batcher import Scores
from ..serving.lineup import InService
from ..serving.ranking import new_request_id, rank
from ..serving.servable import Servable
from .connection import JSON, Connection, Request

_STATUSES: dict[type[Exception], int] = {
    errors.MalformedError: 400,
    errors.UnknownModelError: 404,
    errors.TooLargeError: 413,
    errors.RequestError: 422,
    errors.OverloadedError: 429,
    errors.NotReadyError: 503,
    errors.StoreError: 503,
    errors.DeadlineError: 504,
}
_ADVICE = {
    401: b"www-authenticate: Bearer\r\n",
    405: b"allow: POST\r\n",
    415: b"accept-encoding: gzip, deflate\r\n",
    429: b"retry-after: 1\r\n",
    503: b"retry-after: 1\r\n",
}
encode_json = msgspec.json.Encoder().encode


class Exchange(msgspec.Struct, gc=False):
    """One request to `/rank`, as an `admission.Caller`. Other routes override how it is written."""

    admission: Admission
    connection: Connection
    request: Request
    body: bytes | bytearray = b""
    """The request's, until it has been read."""
    answer: bytes = b""
    headers: bytes = JSON
    request_id: str = ""
    version: str = ""
    answered_by: InService | None = None

    def begin(self) -> None:
        request = self.request
        sent = request.headers.get(b"x-request-id")
        self.request_id = (
            sent and sent.decode(errors="replace").strip()[:MAX_REQUEST_ID]
        ) or new_request_id()
        try:
            timeout = request.headers.get(b"x-timeout-ms")
            deadline = math.inf if timeout is None else request.started + _seconds(timeout)
            self.body, size_bytes = request.body, len(request.body)
            self.connection.job = self.admission.submit(self, size_bytes, request.started, deadline)
            request.body = b""  # it now counts against the queue, and not the connections
        except errors.CrossrankError as error:
            self.fail(error)
        except Exception:
            logging.getLogger("crossrank").exception("a request failed")
            self.fail(errors.ScoringError("internal error"))

    def is_heavy(self) -> bool:
        return is_heavy(self.body)

    def read(self, servable: Servable, traced: bool) -> Query:
        return servable.reader.from_json(self.body, traced)

    def let_go(self) -> None:
        self.body = b""

    def prepare(self, servable: Servable, query: Query, scores: Scores) -> None:
        self.answer = encode_json(rank(servable, query, scores, self.request_id))

    def send(self) -> None:
        self.connection.respond(self.request, 200, self.answer, self.headers)

    def fail(self, error: errors.CrossrankError) -> None:
        self.refuse(status_of(error), str(error))

    def refuse(self, status: int, reason: str) -> None:
        self.admission.count_refusal(499 if self.connection.closed else status, self.answered_by)
        refuse(self.connection, self.request, status, reason)


def status_of(error: Exception) -> int:
    """The one place where an exception becomes a status."""
    return _STATUSES.get(type(error), 500)


def error_body(path: bytes, reason: object) -> bytes:
    """The Open Inference Protocol has its own key."""
    keys = ("error", "detail") if path.startswith(b"/v2") else ("detail",)
    return encode_json(dict.fromkeys(keys, reason))


def refuse(connection: Connection, request: Request, status: int, reason: str) -> None:
    body, headers = error_body(request.url, reason), JSON + _ADVICE.get(status, b"")
    size_bytes, request.body = len(request.body), b""
    respond = partial(connection.respond, request, status, body, headers)
    if status == 429:
        connection.clients.pace(respond, size_bytes)
    else:
        respond()


def _seconds(milliseconds: bytes) -> float:
    try:
        if (seconds := float(milliseconds) / 1000) >= 0:
            return seconds
    except ValueError:
        pass
    raise errors.RequestError("X-Timeout-Ms: expected a number of milliseconds, 0 or more")

"""`POST /feedback`."""

import asyncio
from contextlib import suppress

from ..errors import CrossrankError
from ..serving.feed import Feed
from ..serving.metrics import Metrics
from .connection import Connection, Request
from .scoring import refuse, status_of


class FeedbackRoute:
    def __init__(self, feed: Feed, metrics: Metrics) -> None:
        self._feed, self._metrics, self._loop = feed, metrics, asyncio.get_running_loop()

    def handle(
        self, connection: Connection, request: Request, refusal: tuple[int, str] | None
    ) -> None:
        kind = request.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if request.method != b"POST":
            refusal = refusal or (405, "use POST")
        # A page may post a form or plain text to any address, but must ask first to post JSON.
        if kind != b"application/json":
            refusal = refusal or (415, "send the header `Content-Type: application/json`")
        if refusal:
            return self._refuse(connection, request, *refusal)

        def done(error: CrossrankError | None) -> None:
            with suppress(RuntimeError):  # the client has left, and the server has stopped
                self._loop.call_soon_threadsafe(self._answer, connection, request, error)

        try:
            self._feed.submit(bytes(request.body), done)
        except CrossrankError as error:
            self._answer(connection, request, error)
        request.body = b""
        return None

    def _answer(
        self, connection: Connection, request: Request, error: CrossrankError | None
    ) -> None:
        if error:
            self._refuse(connection, request, status_of(error), str(error))
        else:
            self._metrics.count("feedback_requests", "stored")
            connection.respond(request, 200, b'{"stored":true}')

    def _refuse(self, connection: Connection, request: Request, status: int, reason: str) -> None:
        is_ours = status >= 500 or status == 429
        self._metrics.count("feedback_requests", "failed" if is_ours else "refused")
        refuse(connection, request, status, reason)

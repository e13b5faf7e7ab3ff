"""Sends each request on: to the scoring routes and `/feedback` directly, or else to FastAPI."""

import asyncio
import hmac
import logging
import re
from typing import Any
from urllib.parse import unquote

from starlette.types import ASGIApp, Message

from ..serving.admission import Admission
from ..serving.feed import Feed
from ..serving.settings import Settings
from .connection import Connection, Request
from .feedback import FeedbackRoute
from .inference_protocol import INFER_ROUTE, InferExchange, model_name
from .scoring import Exchange, refuse

_OPEN = re.compile(
    rb"/healthz|/readyz|/metrics|/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready"
)


class Router:
    def __init__(
        self, settings: Settings, admission: Admission, feed: Feed | None, app: ASGIApp
    ) -> None:
        self.max_body_bytes, self.read_timeout_s = settings.max_body_bytes, settings.read_timeout_s
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._admission, self._app, self._model_name = admission, app, model_name(settings)
        self._feedback = FeedbackRoute(feed, admission.metrics) if feed else None

    def connected(self) -> None:
        # The loop accepts one connection a turn. With a tile in every turn, a burst of them would
        # wait in the kernel, where not even a 429 reaches them.
        self._admission.batcher.make_way()

    def handle(self, connection: Connection, request: Request) -> None:
        is_usual = request.url == b"/rank" and request.method == b"POST"
        if is_usual and not (self._key or request.refusal):
            Exchange(self._admission, connection, request).begin()
            return
        path, _, query = request.url.partition(b"?")
        exchange = None
        if path == b"/rank":
            exchange = Exchange(self._admission, connection, request)
        elif INFER_ROUTE.match(path):
            exchange = InferExchange(self._admission, connection, request, name=self._model_name)
        refusal = request.refusal
        if self._key and not refusal and not _OPEN.fullmatch(path):
            scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
            if not (hmac.compare_digest(token.strip(), self._key) and scheme.lower() == b"bearer"):
                refusal = 401, "send the API key as `Authorization: Bearer KEY`"
        if exchange and request.method != b"POST":
            refusal = refusal or (405, "use POST")
        if exchange and refusal:
            exchange.refuse(*refusal)
        elif exchange:
            exchange.begin()
        elif self._feedback and path == b"/feedback":
            self._feedback.handle(connection, request, refusal)
        elif refusal:
            refuse(connection, *refusal)
        else:
            task = asyncio.create_task(self._call_app(connection, request, path, query))
            connection.server.tasks.add(task)
            task.add_done_callback(connection.server.tasks.discard)

    async def _call_app(
        self, connection: Connection, request: Request, path: bytes, query: bytes
    ) -> None:
        scope: dict[str, Any] = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            "scheme": "http",
            "method": request.method.decode(),
            "path": unquote(path),
            "raw_path": path,
            "root_path": "",
            "query_string": query,
            "headers": list(request.headers.items()),
            "state": {"draining": connection.server.lame_duck},
        }
        sent: list[Message] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": bytes(request.body)}

        async def send(message: Message) -> None:
            sent.append(message)

        try:
            await self._app(scope, receive, send)
        except Exception:
            logging.getLogger("crossrank").exception("a route failed")
            return refuse(connection, 500, "internal error")
        start, *parts = sent
        kept = (header for header in start["headers"] if header[0] != b"content-length")
        headers = b"".join(b"%b: %b\r\n" % tuple(header) for header in kept)
        return connection.respond(
            start["status"], b"".join(each["body"] for each in parts), headers
        )

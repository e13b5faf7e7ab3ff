"""Sends each request on: to the scoring routes and `/feedback` directly, or else to FastAPI."""

import asyncio
import hmac
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote

from starlette.types import ASGIApp, Message

from ..model.directory import ModelDirectory
from ..serving.admission import Admission
from ..serving.feed import Feed
from ..serving.settings import Settings
from .compression import ENCODINGS, expanded
from .connection import Connection, Request
from .feedback import FeedbackRoute
from .inference_protocol import INFER_ROUTE, InferExchange
from .scoring import Exchange, refuse, status_of

_OPEN = re.compile(
    rb"/healthz|/readyz|/metrics|/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready"
    rb"|/|/docs|/static(-offline-docs)?/[\w-]+\.(js|css)"
)
"""What needs no key. The pages are the same for every model, and ask their user for it."""
_SCHEME_AND_HOST = re.compile(rb"https?://[^/?]*/?", re.IGNORECASE)
_Refusal = tuple[int, str] | None


class Router:
    def __init__(
        self, settings: Settings, admission: Admission, feed: Feed | None, app: ASGIApp
    ) -> None:
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._admission, self._app, self._model_name = (
            admission,
            app,
            ModelDirectory(settings.model).name,
        )
        self._feedback = FeedbackRoute(feed, admission.metrics) if feed else None
        self._root, self._max_body_bytes = settings.root_path, settings.max_body_bytes
        self._expanding = ThreadPoolExecutor(1, "expanding")

    def handle(self, connection: Connection, request: Request) -> None:
        encoding = request.headers.get(b"content-encoding")
        is_usual = request.url == b"/rank" and request.method == b"POST"
        if is_usual and not (self._key or request.refusal or encoding):
            return Exchange(self._admission, connection, request).begin()
        if absolute := _SCHEME_AND_HOST.match(request.url):
            request.url = b"/" + request.url[absolute.end() :]
        # A proxy may pass the prefix on, or strip it.
        if (root := self._root.encode()) and request.url.startswith(root + b"/"):
            request.url = request.url[len(root) :]
        elif request.url == root and request.method == b"GET" and not request.refusal:
            return connection.respond(request, 308, b"", b"location: %b/\r\n" % root)
        refusal = request.refusal or self._check_the_key(request)
        if refusal or (encoding := (encoding or b"").strip().lower()) in (b"", b"identity"):
            return self._route(connection, request, refusal)
        if encoding not in ENCODINGS:
            return self._route(connection, request, (415, "Content-Encoding: use gzip or deflate"))
        expanding = asyncio.get_running_loop().run_in_executor(
            self._expanding, lambda: expanded(request.body, self._max_body_bytes)
        )
        return expanding.add_done_callback(partial(self._route_expanded, connection, request))

    def _check_the_key(self, request: Request) -> _Refusal:
        if not self._key or _OPEN.fullmatch(request.url.partition(b"?")[0]):
            return None
        scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
        if hmac.compare_digest(token.strip(), self._key) and scheme.lower() == b"bearer":
            return None
        return 401, "send the API key as `Authorization: Bearer KEY`"

    def _route_expanded(
        self, connection: Connection, request: Request, body: asyncio.Future[bytes]
    ) -> None:
        refusal = None
        try:
            request.body = body.result()
        except Exception as error:
            refusal = status_of(error), str(error)
        self._route(connection, request, refusal)

    def _route(self, connection: Connection, request: Request, refusal: _Refusal) -> None:
        path, _, query = request.url.partition(b"?")
        exchange = None
        if path == b"/rank":
            exchange = Exchange(self._admission, connection, request)
        elif route := INFER_ROUTE.match(path):
            exchange = InferExchange(self._admission, connection, request, name=self._model_name)
            exchange.asked_for, exchange.version = map(unquote, route.groups(b""))
        if exchange and request.method != b"POST":
            refusal = refusal or (405, "use POST")
        if exchange and refusal:
            exchange.refuse(*refusal)
        elif exchange:
            exchange.begin()
        elif self._feedback and path == b"/feedback":
            self._feedback.handle(connection, request, refusal)
        elif refusal:
            refuse(connection, request, *refusal)
        else:
            request.body = b""  # no other route reads one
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
            "path": self._root + unquote(path),
            "raw_path": path,
            "root_path": self._root,
            "query_string": query,
            "headers": list(request.headers.items()),
            "state": {"draining": connection.server.lame_duck},
        }
        sent: list[Message] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": b""}

        async def send(message: Message) -> None:
            sent.append(message)

        try:
            await self._app(scope, receive, send)
        except Exception:
            logging.getLogger("crossrank").exception("a route failed")
            return refuse(connection, request, 500, "internal error")
        start, *parts = sent
        kept = (header for header in start["headers"] if header[0] != b"content-length")
        headers = b"".join(b"%b: %b\r\n" % tuple(header) for header in kept)
        return connection.respond(
            request, start["status"], b"".join(each["body"] for each in parts), headers
        )

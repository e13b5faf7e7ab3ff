"""One client connection: whole requests in, whole responses out, within limits.

This is the protocol class that uvicorn runs, on the httptools parser. uvicorn's own makes a task,
a scope and several events for each request, which a small ranking request would feel; it also
reports a lost client only to a task that is waiting.
"""

import asyncio
import math
from collections import deque
from http import HTTPStatus
from time import perf_counter
from typing import Any, Protocol, cast

import httptools
import msgspec
from uvicorn.server import ServerState

from ..serving.batcher import Job

JSON = b"content-type: application/json\r\n"
_MAX_HEAD_BYTES = 1 << 16
_IDLE_SECONDS, _LINGER_SECONDS = 75, 2
_STATUS_LINES = {
    each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus
}


class Request(msgspec.Struct, gc=False):
    started: float
    """When its first byte came, by `perf_counter`."""
    headers: dict[bytes, bytes]
    url: bytes = b""
    method: bytes = b""
    body: bytes | bytearray = b""
    keep_alive: bool = False
    refusal: tuple[int, str] | None = None
    """The status and the reason, if it was not read to its end."""


class Handler(Protocol):
    max_body_bytes: int
    read_timeout_s: float

    def connected(self) -> None: ...

    def handle(self, connection: "Connection", request: Request) -> None:
        """Call `connection.respond` once, now or later. Never raises."""


class Connection(asyncio.Protocol):
    def __init__(self, server_state: ServerState, app_state: dict[str, Any], **_: object) -> None:
        self.server = server_state
        self.job: Job | None = None
        """What the handler is scoring for this client; abandoned if the client leaves."""
        self.closed = False
        self._handler: Handler = app_state["handler"]
        self._handler.connected()
        self._loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpRequestParser(self)
        self._reading: Request | None = None
        self._unanswered: deque[Request] = deque()
        self._other_bytes = 0
        """Bytes received since the head began, or since the body last grew."""
        self._last_one = server_state.lame_duck
        self._paused = self._handling = False
        self._expires = perf_counter() + self._handler.read_timeout_s

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.server.connections.add(cast(Any, self))
        self._timer = self._loop.call_later(1, self._check_the_time)

    def connection_lost(self, _: Exception | None) -> None:
        self.closed = True
        self.server.connections.discard(cast(Any, self))
        self._timer.cancel()
        if self.job:
            self.job.deadline = -math.inf
        self._parser = self._reading = self.job = None

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        if self._reading:
            self._other_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(400, "the request is not valid HTTP/1.1")
        if self._reading and self._other_bytes > _MAX_HEAD_BYTES:
            self._refuse(431, f"the headers are over {_MAX_HEAD_BYTES:,} bytes")

    def on_message_begin(self) -> None:
        if self._parser:
            self._reading, self._other_bytes = Request(perf_counter(), {}), 0

    def on_url(self, part: bytes) -> None:
        if request := self._reading:
            request.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if request := self._reading:
            request.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if not (request := self._reading):
            return
        parser, headers = self._parser, request.headers
        request.method = parser.get_method()
        request.keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        if int(headers.get(b"content-length", 0)) > self._handler.max_body_bytes:
            self._refuse_body()
        elif b"expect" in headers and not self._unanswered and not parser.should_upgrade():
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        if not (request := self._reading):
            return
        self._other_bytes = 0
        if len(request.body) + len(part) > self._handler.max_body_bytes:
            self._refuse_body()
        elif not request.body:
            request.body = part
        elif isinstance(request.body, bytes):
            request.body = bytearray().join((request.body, part))
        else:
            request.body += part

    def on_message_complete(self) -> None:
        if (request := self._reading) and not self._parser.should_upgrade():
            self._reading = None
            self._accept(request)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 by default, and the parser then stops before the body."""
        request = self._reading
        if not request or not request.headers.pop(b"upgrade", None):
            return self._refuse(400, "the request is not valid HTTP/1.1")
        head = b"".join(b"%b: %b\r\n" % header for header in request.headers.items())
        self._parser, self._reading = httptools.HttpRequestParser(self), None
        again = b"%b %b HTTP/1.1\r\n%b\r\n%b" % (request.method, request.url, head, rest)
        self._transport.pause_reading()
        self._loop.call_soon(self._resume, again)
        return None

    def _refuse_body(self) -> None:
        self._refuse(413, f"the body is over the limit of {self._handler.max_body_bytes:,} bytes")

    def _refuse(self, status: int, reason: str) -> None:
        """Answer now, and discard whatever else the client sends."""
        if self._parser:
            request = self._reading or Request(perf_counter(), {})
            request.refusal, request.body, request.keep_alive = (status, reason), b"", False
            self._parser = self._reading = None
            self._accept(request)

    def _accept(self, request: Request) -> None:
        self._unanswered.append(request)
        if len(self._unanswered) == 1 and not self._paused:
            self._handle_oldest()
        else:  # pipelined: answers go out in order, so it waits, and so does the client
            self._transport.pause_reading()
            self._paused = True
            if len(self._unanswered) == 1:
                self._loop.call_soon(self._take_next)

    def _handle_oldest(self) -> None:
        self._handling = True
        self._handler.handle(self, self._unanswered[0])

    def respond(self, status: int, body: bytes, headers: bytes = JSON) -> None:
        """Answer the oldest request. `headers` are whole lines."""
        request, self.job, self._handling = self._unanswered.popleft(), None, False
        if self._transport.is_closing():
            return
        last = not request.keep_alive or (self._last_one and not self._unanswered)
        if last:
            headers += b"connection: close\r\n"
        if request_id := request.headers.get(b"x-request-id"):
            headers += b"x-request-id: %b\r\n" % request_id
        shown = b"" if request.method == b"HEAD" else body
        self._transport.write(
            b"%b%bcontent-length: %d\r\n\r\n%b" % (_STATUS_LINES[status], headers, len(body), shown)
        )
        self._expires = request.started + _IDLE_SECONDS
        if last:
            self._close_gently()
        elif self._paused:
            self._loop.call_soon(self._take_next)

    def _take_next(self) -> None:
        if self.closed or self._handling:
            return
        if not self._unanswered:
            self._paused = False
            self._resume(b"")
        elif not self._transport.get_write_buffer_size():
            self._handle_oldest()
        elif perf_counter() > self._unanswered[0].started + self._handler.read_timeout_s:
            self._transport.abort()  # it sends requests and reads no answers
        else:
            self._loop.call_later(0.005, self._take_next)

    def _resume(self, data: bytes) -> None:
        if not self.closed and not self._paused:
            self._transport.resume_reading()
        self.data_received(data)

    def pause_writing(self) -> None:
        self._paused = True

    def _close_gently(self) -> None:
        """Closing with input unread would reset the connection, and could lose the answer."""
        self._parser = self._reading = None
        self._unanswered.clear()
        self._transport.resume_reading()
        self._transport.write_eof()
        unsent = self._transport.get_write_buffer_size() > _MAX_HEAD_BYTES
        self._expires = perf_counter() + (
            self._handler.read_timeout_s if unsent else _LINGER_SECONDS
        )

    def _check_the_time(self) -> None:
        now = perf_counter()
        self._timer = self._loop.call_later(1, self._check_the_time)
        if self._unanswered:
            return
        if self._reading:
            if now > self._reading.started + self._handler.read_timeout_s:
                self._refuse(
                    408, f"the request took over {self._handler.read_timeout_s:g} s to send"
                )
        elif now > self._expires:
            self._transport.abort()

    def retire(self, within: float = 0) -> None:
        """uvicorn is draining: close after the next answer."""
        self._last_one = True

    def shutdown(self) -> None:
        """uvicorn is stopping: close now, unless an answer is owed."""
        self._last_one = True
        if not self._unanswered and not self._reading and self._parser:
            self._transport.close()

"""One client connection: whole requests in, whole responses out, within limits.

This is the protocol class that uvicorn runs, on the httptools parser. uvicorn's own makes a task,
a scope and several events for each request, which a small ranking request would feel; it also
reports a lost client only to a task that is waiting.
"""

import asyncio
import math
from collections import deque
from time import perf_counter
from typing import Any, Protocol, cast

import httptools
import msgspec
from uvicorn.server import ServerState

from ..serving.batcher import Job
from .clients import Clients

JSON = b"content-type: application/json\r\n"
_MAX_HEAD_BYTES, _SURELY_SMALL_BYTES, _LINGER_SECONDS = 1 << 16, 1 << 12, 2
_NO_ROOM = "the server has too many requests in hand; try again"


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

    def size(self) -> int:
        """About how much memory it takes."""
        head = sum(128 + len(name) + len(value) for name, value in self.headers.items())
        return 512 + len(self.url) + head + len(self.body)


class Handler(Protocol):
    def handle(self, connection: Connection, request: Request) -> None:
        """Call `connection.respond`, now or later. Never raises."""


class Connection(asyncio.Protocol):
    def __init__(self, server_state: ServerState, app_state: dict[str, Any], **_: object) -> None:
        self.server = server_state
        self.clients: Clients = app_state["clients"]
        self.job: Job | None = None
        """What the handler is scoring for this client; abandoned if the client leaves."""
        self.closed = False
        self._handler: Handler = app_state["handler"]
        self._loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpRequestParser(self)
        self._reading: Request | None = None
        self._unanswered: deque[Request] = deque()
        self._other_bytes = 0
        """Bytes received since the head began, or since the body last grew."""
        self._last_one = server_state.lame_duck
        self._paused = self._handling = self._has_unsent = self._holds = False
        self._since, self._patience = perf_counter(), self.clients.read_timeout_s
        """With nothing to read or to answer, it is closed that long after that time."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # `pause_writing` then tells of any unsent byte
        self.server.connections.add(cast(Any, self))
        self.clients.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self.closed = True
        self.server.connections.discard(cast(Any, self))
        self.clients.remove(self)
        if self.job:
            self.job.deadline = -math.inf
        self._parser = self._reading = self.job = None
        while len(self._unanswered) > self._handling:
            self._unanswered.pop()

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
        if self._reading:
            self._await_the_rest(self._reading)
        if self._reading or self._paused or self._holds or len(data) > _SURELY_SMALL_BYTES:
            self.count_memory()

    def _await_the_rest(self, request: Request) -> None:
        headers = request.headers
        if self._other_bytes > _MAX_HEAD_BYTES:
            self._refuse(431, f"the headers are over {_MAX_HEAD_BYTES:,} bytes")
        elif not request.method:
            return
        elif int(headers.get(b"content-length", 0)) > self.clients.max_body_bytes:
            self._refuse_body()
        elif not self._unanswered:
            expects = headers.pop(b"expect", b"").strip().lower() == b"100-continue"
            if expects and self._parser.get_http_version() == "1.1":
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def count_memory(self) -> None:
        """Charge the worker's budget with what it now holds, which may close this connection."""
        if not self._transport.is_closing():
            size = sum(map(Request.size, self._unanswered))
            size += self._reading.size() + self._other_bytes if self._reading else 0
            self._holds = self.clients.hold(self, size + self._transport.get_write_buffer_size())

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
        if request := self._reading:
            parser = self._parser
            request.method, request.keep_alive = parser.get_method(), parser.should_keep_alive()
            if b"connection" in request.headers and parser.get_http_version() != "1.1":
                request.keep_alive = False

    def on_body(self, part: bytes) -> None:
        if not (request := self._reading):
            return
        self._other_bytes = 0
        if len(request.body) + len(part) > self.clients.max_body_bytes:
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
        version = self._parser.get_http_version().encode()
        self._parser, self._reading = httptools.HttpRequestParser(self), None
        again = b"%b %b HTTP/%b\r\n%b\r\n%b" % (request.method, request.url, version, head, rest)
        self._transport.pause_reading()
        self._loop.call_soon(self._resume, again)
        return None

    def _refuse_body(self) -> None:
        self._refuse(413, f"the body is over the limit of {self.clients.max_body_bytes:,} bytes")

    def _refuse(self, status: int, reason: str) -> None:
        """Answer, and discard whatever else the client sends."""
        if self._parser:
            request = self._reading or Request(perf_counter(), {})
            request.refusal, request.body, request.keep_alive = (status, reason), b"", False
            self._parser = self._reading = None
            self._transport.pause_reading()
            self._accept(request)

    def _accept(self, request: Request) -> None:
        self._unanswered.append(request)
        if len(self._unanswered) == 1 and not self._paused:
            self._handling = True
            self._handler.handle(self, request)
        else:  # pipelined: answers go out in order, so it waits, and so does the client
            self._transport.pause_reading()
            self._paused = True
            if len(self._unanswered) == 1:
                self._loop.call_soon(self._take_next)

    def respond(self, request: Request, status: int, body: bytes, headers: bytes = JSON) -> None:
        """Answer `request`, unless it has had its answer. `headers` are whole lines."""
        if not self._unanswered or self._unanswered[0] is not request:
            return
        self._unanswered.popleft()
        self.job, self._handling = None, False
        self.clients.answers += status == 200
        if self._transport.is_closing():
            return
        last = not request.keep_alive or (self._last_one and not self._unanswered)
        if last:
            headers += b"connection: close\r\n"
        if request_id := request.headers.get(b"x-request-id"):
            headers += b"x-request-id: %b\r\n" % request_id
        head, shown = self.clients.heads[status], b"" if request.method == b"HEAD" else body
        self._since, self._patience = perf_counter(), self.clients.idle_timeout_s
        self._transport.write(
            b"%b%bcontent-length: %d\r\n\r\n%b" % (head, headers, len(body), shown)
        )
        if last:
            self._close_gently()
        elif self._paused:
            self._loop.call_soon(self._take_next)
        if self._has_unsent or (self._holds and not self._unanswered):
            self.count_memory()

    def _take_next(self) -> None:
        if self.closed or self._handling or self._has_unsent:
            return
        if self._unanswered:
            self._handling = True
            self._handler.handle(self, self._unanswered[0])
        else:
            self._paused = False
            self._resume(b"")

    def _resume(self, data: bytes) -> None:
        if not self._transport.is_closing() and not self._paused:
            self._transport.resume_reading()
        self.data_received(data)

    def pause_writing(self) -> None:
        self._paused = self._has_unsent = True

    def resume_writing(self) -> None:
        self._has_unsent, self._since = False, perf_counter()
        self._loop.call_soon(self._take_next)
        self.count_memory()

    def _close_gently(self) -> None:
        """Closing with input unread would reset the connection, and could lose the answer."""
        self._parser = self._reading = None
        self._unanswered.clear()
        self._patience = _LINGER_SECONDS
        if not self._transport.is_closing():
            self._transport.resume_reading()
            self._transport.write_eof()

    def waits_since(self) -> float:
        if self._has_unsent:
            return self._since
        if self._unanswered:
            return math.inf
        return max(self._reading.started, self._since) if self._reading else self._since

    def check_the_time(self, now: float) -> None:
        waited, clients = now - self.waits_since(), self.clients
        if self._has_unsent:
            if waited > clients.idle_timeout_s:
                self.drop()
        elif self._reading:
            if waited > clients.read_timeout_s:
                self._refuse(408, f"the request took over {clients.read_timeout_s:g} s to send")
        elif waited > self._patience:
            self.drop()

    def give_way(self) -> None:
        if self._reading and self._reading.body and not (self._unanswered or self._has_unsent):
            self._refuse(429, _NO_ROOM)
        else:
            self.drop()

    def drop(self) -> None:
        self._transport.abort()

    def retire(self, within: float = 0) -> None:
        """uvicorn is draining: close after the next answer."""
        self._last_one = True

    def shutdown(self) -> None:
        """uvicorn is stopping: close now, unless an answer is owed."""
        self._last_one = True
        if not self._unanswered and not self._reading and self._parser:
            self._transport.close()

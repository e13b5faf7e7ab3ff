"""The optional log of scored requests: when its lines are made, and the thread that writes them."""

import asyncio
import logging
import os
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from .. import segments
from ..errors import ConfigError
from ..inputs.requests import Query
from .batcher import Scores
from .log_capture import Captured
from .log_lines import Entry, LogLines
from .logs import log
from .metrics import Metrics
from .settings import Settings

_BATCH_ROWS, _BATCH_SECONDS = 1000, 0.05
_MOST_WAITING_BYTES, _MOST_SPARE_BYTES, _TIDY_SECONDS = 64 << 20, 8 << 20, 60


class _Lines(NamedTuple):
    served_by: str
    requests: int
    pieces: Iterable[np.ndarray]
    size_bytes: int


class RequestLog:
    """If the disk falls behind, requests go unlogged rather than wait."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        assert settings.request_log is not None
        self._folder, self._sample = settings.request_log, settings.request_log_sample
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make the request log's folder: {error}") from None
        self._metrics, self._retention = metrics, settings.retention_s
        self._entries: defaultdict[LogLines, list[Entry]] = defaultdict(list)
        self._rows = 0
        self._timer: asyncio.TimerHandle | None = None
        self._queue: SimpleQueue[_Lines | None] = SimpleQueue()
        self._offered = self._taken = 0
        """Bytes, each written by one thread."""
        self._spare: deque[Any] = deque(maxlen=2)
        """Buffers that have been written. Fresh memory costs a page fault for every few lines."""
        self._began, self._written, self._failing = 0.0, 0, False
        self._thread = threading.Thread(target=self._run, name="request-log", daemon=True)
        self._thread.start()

    def draws(self) -> bool:
        """Whether the next request is to be logged."""
        return random.random() < self._sample

    def offer(
        self, lines: LogLines, query: Query, scores: Scores, request_id: str, captured: Captured
    ) -> None:
        """Lines cost far less when they are made many at a time."""
        if not (rows := len(query.resolution.batch.keys)):
            return
        self._entries[lines].append((query, scores, request_id, time.time(), captured))
        self._rows += rows
        if self._rows >= _BATCH_ROWS:
            self._flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._flush()

    def _flush(self) -> None:
        by_version, self._entries, self._rows = self._entries, defaultdict(list), 0
        for lines, entries in by_version.items():
            self._make(lines, entries)

    def _make(self, lines: LogLines, entries: list[Entry]) -> None:
        made = None
        try:
            if self._offered - self._taken < _MOST_WAITING_BYTES:
                room = self._spare.pop() if self._spare else np.empty(0, np.uint8)
                made = lines.of(entries, 4 * _MOST_WAITING_BYTES, room)
        except Exception:
            logging.getLogger("crossrank").exception("requests could not be logged")
        if made is None:
            self._metrics.count("request_log_requests", "dropped", len(entries))
            return
        self._offered += made[1]
        self._queue.put(_Lines(lines.served_by, len(entries), *made))

    def close(self) -> None:
        self._flush()
        self._queue.put(None)
        self._thread.join(timeout=5)

    def _run(self) -> None:
        tidied = 0.0
        while True:
            try:
                if time.time() - tidied > min(_TIDY_SECONDS, self._retention):
                    tidied = time.time()
                    segments.delete_older(self._folder, tidied - self._retention)
                lines = self._queue.get(timeout=max(min(_TIDY_SECONDS, self._retention), 1))
            except Empty, OSError:
                continue
            if lines is None:
                return
            self._write(lines)
            self._taken += lines.size_bytes
            del lines

    def _write(self, lines: _Lines) -> None:
        try:
            for text in lines.pieces:
                self._append(lines.served_by, text)
            if len(text) < _MOST_SPARE_BYTES:
                self._spare.append(text.base)
            self._metrics.count("request_log_requests", "written", lines.requests)
            self._failing = False
        except (OSError, MemoryError) as error:
            self._metrics.count("request_log_requests", "failed", lines.requests)
            if not self._failing:
                log("the request log cannot be written", logging.ERROR, cause=str(error))
            self._failing = True

    def _append(self, served_by: str, text: np.ndarray) -> None:
        """Opened each time, so that the file can be moved away; never left with half a line."""
        if segments.is_due(self._began, self._written, now := time.time(), self._retention):
            self._began, self._written = max(now, self._began + 1), 0
        name = f"{served_by}-{os.getpid()}-{segments.segment_name(self._began)}"
        descriptor = segments.open_private(self._folder / name, os.O_WRONLY | os.O_APPEND)
        try:
            if (written := os.write(descriptor, text.data)) < len(text):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
                raise OSError("the disk is full")
            self._written += written
        finally:
            os.close(descriptor)

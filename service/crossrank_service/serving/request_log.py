"""The optional log of scored requests: JSON Lines, one line a candidate, as `score` reads them."""

import logging
import os
import random
import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import msgspec

from ..errors import ConfigError
from ..features.formats import iso
from ..features.values import plain_value
from ..inputs.requests import Query
from ..inputs.resolution import Source
from ..model.predictor import named
from .batcher import Scores
from .logs import log
from .metrics import Metrics
from .servable import Servable
from .settings import Settings

_MAX_WAITING_CANDIDATES = 50_000


class _Entry(NamedTuple):
    when: float
    servable: Servable
    query: Query
    scores: Scores
    request_id: str | None


class RequestLog:
    """A thread writes it. If that falls behind, requests go unlogged rather than wait."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        assert settings.request_log is not None
        self._folder, self._sample = settings.request_log, settings.request_log_sample
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make the request log's folder: {error}") from None
        self._metrics = metrics
        self._entries: SimpleQueue[_Entry | None] = SimpleQueue()
        self._offered = self._taken = 0
        self._failing = False
        self._thread = threading.Thread(target=self._run, name="request-log", daemon=True)
        self._thread.start()

    def samples(self) -> bool:
        return random.random() < self._sample

    def offer(self, servable: Servable, query: Query, scores: Scores, id_: str | None) -> None:
        """`query` must have been traced."""
        if not (rows := len(query.resolution.batch)):
            return
        if self._offered - self._taken > _MAX_WAITING_CANDIDATES:
            self._metrics.count("request_log_requests", "dropped")
            return
        self._offered += rows
        self._entries.put(_Entry(time.time(), servable, query, scores, id_))

    def close(self) -> None:
        self._entries.put(None)
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while entry := self._entries.get():
            version = entry.servable.version
            try:
                self._append(
                    f"{version.name}-{version.precision}-{os.getpid()}.jsonl", _lines(entry)
                )
                self._metrics.count("request_log_requests", "written")
                self._failing = False
            except Exception as error:  # whatever it is, the next entry gets its try
                self._metrics.count("request_log_requests", "failed")
                if not self._failing:
                    log("the request log cannot be written", logging.ERROR, cause=str(error))
                self._failing = True
            self._taken += len(entry.query.resolution.batch)
            del entry, version

    def _append(self, name: str, lines: bytes) -> None:
        """Opened each time, so that the file can be moved away; never left with half a line."""
        descriptor = os.open(self._folder / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if (written := os.write(descriptor, lines)) < len(lines):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
                raise OSError("the disk is full")
        finally:
            os.close(descriptor)


def _lines(entry: _Entry) -> bytes:
    servable, query = entry.servable, entry.query
    version, kept = servable.version, query.resolution.kept
    indices = range(len(query.ids)) if kept is None else kept
    places = servable.signature.places(as_logged=True)
    table = {name: _values(servable, query, place, indices) for name, place in places.items()}
    table["served_index"] = list(indices)
    table |= {f"served_{name}": scores for name, scores in named(entry.scores).items()}
    about = {
        "served_at": entry.when,
        "served_request_id": entry.request_id,
        "served_version": version.name,
        "served_precision": version.precision,
    }
    rows = [
        dict(zip(table, row, strict=True), **about) for row in zip(*table.values(), strict=True)
    ]
    return msgspec.json.Encoder().encode_lines(rows)


def _values(servable: Servable, query: Query, place: int, indices: Sequence[int]) -> list[Any]:
    """One field of each scored candidate, from wherever the resolution took it."""
    types, trace, field = (
        servable.reader.types,
        query.resolution.trace,
        servable.signature.fields[place],
    )
    assert trace is not None

    def from_source(source: int) -> list[Any]:
        if source in (Source.CANDIDATE, Source.ID):
            name = "id" if source == Source.ID else field.name
            sent = types.in_candidates(query.sent, name, len(query.ids))
            return [sent[index] for index in indices]
        if source == Source.SIDE_TABLE:
            table = servable.tables.users if field.context else servable.tables.catalog
            assert table
            return table.values(field, trace.user_of if field.context else trace.item_of)
        shared = field.serve_as
        if source == Source.CONTEXT:
            shared = types.in_context(query.sent, field.name)
        elif field is servable.signature.clock and trace.now:
            shared = iso(trace.now)
        return [shared] * len(indices)

    sources = trace.sources[:, place].tolist()
    values = {source: from_source(source) for source in set(sources)}
    return [plain_value(field, values[source][row]) for row, source in enumerate(sources)]

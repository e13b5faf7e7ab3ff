"""The optional log of scored requests: JSON Lines, one line a candidate, as `score` reads them."""

import logging
import os
import random
import threading
import time
from queue import SimpleQueue
from typing import Any

import msgspec

from ..encoder.packed import NOT_SENT
from ..errors import ConfigError
from ..model import Engine
from ..request.decoder import Query
from .logs import log
from .metrics import Metrics
from .settings import Settings

_MAX_WAITING_CANDIDATES = 50_000
_Entry = tuple[float, Engine, Query, list[float], bytes | None]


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

    def offer(self, engine: Engine, query: Query, scores: list[float], id_: bytes | None) -> None:
        if not scores:
            return
        if self._offered - self._taken > _MAX_WAITING_CANDIDATES:
            self._metrics.count("request_log_requests", "dropped")
            return
        self._offered += len(scores)
        self._entries.put((time.time(), engine, query, scores, id_))

    def close(self) -> None:
        self._entries.put(None)
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while entry := self._entries.get():
            model = entry[1].model
            try:
                self._append(
                    f"{model.version}-{model.precision}-{os.getpid()}.jsonl", _lines(*entry)
                )
                self._metrics.count("request_log_requests", "written")
                self._failing = False
            except Exception as error:  # whatever it is, the next entry gets its try
                self._metrics.count("request_log_requests", "failed")
                if not self._failing:
                    log("the request log cannot be written", logging.ERROR, cause=str(error))
                self._failing = True
            self._taken += len(entry[3])
            del entry, model

    def _append(self, name: str, lines: bytes) -> None:
        """Opened each time, so that the file can be moved away; never left with half a line."""
        descriptor = os.open(self._folder / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if (written := os.write(descriptor, lines)) < len(lines):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
                raise OSError("the disk is full")
        finally:
            os.close(descriptor)


def _lines(
    when: float, engine: Engine, query: Query, scores: list[float], request_id: bytes | None
) -> bytes:
    """Each value as the model got it: from the candidate, the context or the catalogue."""
    model, attributes = engine.model, engine.decoder.schema.attributes
    context, columns = engine.decoder.respelled(query.request)
    stocked = engine.catalog.values(query.keys.cells[:, -1]) if engine.catalog else {}
    table: dict[str, list[Any]] = {}
    for feature in model.manifest.features:
        attribute = attributes[feature.name]
        values = stocked.get(feature.name) or [None] * len(scores)
        if attribute in context:
            values = [context[attribute]] * len(scores)
        is_item = feature.name == model.manifest.config.data.item
        for sent in (is_item and columns.get("id"), columns.get(attribute)):
            if sent:
                pairs = zip(query.scored, values, strict=True)
                values = [value if sent[row] is NOT_SENT else sent[row] for row, value in pairs]
        table[feature.name] = values
    table |= {"served_index": list(query.scored), "served_probability": scores}
    about = {
        "served_at": when,
        "served_request_id": request_id and request_id[:200].decode("latin-1"),
        "served_version": model.version,
        "served_precision": model.precision,
    }
    rows = [
        dict(zip(table, row, strict=True), **about) for row in zip(*table.values(), strict=True)
    ]
    return msgspec.json.Encoder(decimal_format="number").encode_lines(rows)

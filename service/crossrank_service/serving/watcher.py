"""What a worker serves, and the thread that follows `CURRENT` and the side tables."""

import logging
import mmap
import os
import signal
import threading
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..atomic import replace_text, stamp
from ..catalog.cache import TableCache
from ..catalog.encoded import NO_TABLES, TITLES, EncodedTable, EncodedTables
from ..errors import ConfigError, CrossrankError
from ..features.batch import FeatureBatch
from ..model.directory import ModelDirectory
from ..model.manifest import Pause, is_whole, no_pause
from ..model.predictor import Outputs
from ..model.version import ModelVersion
from . import log_lines
from .backoff import Backoff
from .batcher import Predict
from .feed import Feed
from .logs import log
from .metrics import Metrics
from .scratch import Scratch
from .servable import Servable
from .settings import Settings
from .version_copies import VersionCopies

_POLL_SECONDS, _MOST_FAILURES_ALONE = 0.2, 5


class InService(NamedTuple):
    servable: Servable
    predict: Predict
    """Scores one tile, and counts it in the metrics."""


class VersionWatcher:
    def __init__(
        self, settings: Settings, scratch: Sequence[Scratch], metrics: Metrics, feed: Feed | None
    ) -> None:
        """Raises if there is nothing to serve, unless the directory still awaits its first version.

        `scratch` has the folders that one server's workers share; it uses the first.
        """
        self.in_service: InService | None = None
        """Replaced as a whole, by the following thread. Read it once for each request."""
        self._settings, self._scratch, self._metrics, self._feed = settings, scratch, metrics, feed
        self._directory, shared = ModelDirectory(settings.model), scratch[0].path
        self._copies, self._last_good = (
            VersionCopies(settings, shared),
            shared / "last-good-version",
        )
        is_logged = settings.request_log is not None
        self._caches = [
            TableCache("item", settings.catalog, shared, is_logged) if settings.catalog else None,
            TableCache("user", settings.users, shared, is_logged) if settings.users else None,
        ]
        self._refused: Path | None = None
        self._causes: dict[str, str] = {}
        """Why each thing that is wanted is not in service."""
        self._backoff = Backoff()
        self._seen: Hashable = None
        """So the first look is a change, and takes what the start passed over."""
        self._directory.check_usable()
        if (
            settings.model.is_dir()
            and not self._directory.versions()
            and not self._directory.live()
        ):
            log("waiting for a first version", model=settings.model)
        else:
            self._start()

    def _start(self) -> None:
        try:
            self._refresh(self._directory.live(), no_pause)
        except CrossrankError:
            # A worker that replaces a dead one serves what its fellows do, whatever CURRENT says.
            if not self._last_good.exists():
                raise
            self._refresh(self._last_good.read_text(encoding="utf-8"), no_pause)

    def follow(self) -> None:
        threading.Thread(target=self._follow, name="follow", daemon=True).start()

    def _follow(self) -> None:
        while True:
            # Holding the outgoing model over the sleep has it unmapped here, not in a request.
            outgoing = self.in_service
            try:
                self._keep_the_scratch()
                if (state := self._state()) != self._seen:
                    self._backoff.reset()
                    self._seen = state
                    self._update()
                elif self._causes and self._backoff.is_due():
                    self._update()
            except Exception as error:
                self._report("version", error)
            time.sleep(_POLL_SECONDS)
            del outgoing

    def _keep_the_scratch(self) -> None:
        try:
            for each in self._scratch:
                each.keep()
        except ConfigError as error:
            _stop(str(error))
            raise
        self._metrics.restore()

    def _state(self) -> Hashable:
        """Changes with anything that a reload depends on; a half-copied version's files too.

        It is taken between requests, five times a second, so it is a few system calls as a rule.
        """
        tables = (each.settling.settled() for each in self._caches if each)
        refused = sorted(self._refused.glob("*")) if self._refused else []
        files = self._directory.path, self._directory.current, *refused
        return *map(stamp, files), *tables, self._last_good.exists()

    def _update(self) -> None:
        began, name, self._refused = time.monotonic(), None, None
        try:
            self._refresh(name := self._directory.live(), _let_requests_through)
            self._causes.pop("version", None)
        except Exception as error:
            self._refused = self._directory.path / (name or "")
            if self.in_service or name:
                self._report("version", error)
            if self.in_service and name != (served := self.in_service.servable.version.name):
                is_alone = name in self._metrics.versions_served()
                if is_alone and self._backoff.failures >= _MOST_FAILURES_ALONE:
                    _stop(f"its fellows serve {name}, which it cannot open")
                # A side table, or the accepted columns, may have changed all the same.
                with suppress(CrossrankError, OSError):
                    self._refresh(served, _let_requests_through)
        finally:
            self._backoff.failed(time.monotonic() - began)

    def _report(self, what: str, cause: object) -> None:
        """Each try that fails is counted, and each new cause logged."""
        self._metrics.count("model_loads" if what == "version" else "catalog_loads", "failure")
        if self._causes.get(what) != str(cause):
            serving = self.in_service and self.in_service.servable.version.name
            more = "" if what == "version" else "; the last good one serves"
            log(f"{what} refused{more}", logging.ERROR, cause=str(cause), still_serving=serving)
        self._causes[what] = str(cause)

    def _refresh(self, name: str | None, pause: Pause) -> None:
        settings, before = self._settings, self.in_service and self.in_service.servable
        if before and before.version.name == name and is_whole(before.version.folder):
            version = before.version
        else:
            version = self._copies.open(name, name in self._metrics.versions_served(), pause)
            _touch(
                [version.predictor.embeddings.table, *version.predictor.vocabulary.arrays], pause
            )
        pairs = zip(self._caches, before.tables if before else NO_TABLES, strict=True)
        tables = EncodedTables(
            *(self._table(cache, version, old, pause) if cache else None for cache, old in pairs)
        )
        unused = {*self._directory.columns(pause), *map(str.strip, settings.ignore.split(","))}
        wanted = version, tables, unused - {""}, self._directory.versions()
        if not before or wanted != (before.version, before.tables, before.unused, before.versions):
            self._serve(self._prepared(*wanted))
        if not before or before.version is not version:
            self._announce(version)
        if not before or before.version is not version or not self._last_good.exists():
            replace_text(self._last_good, version.name)
        self._copies.keep_only({self._directory.live(), *self._metrics.versions_served()})

    def _prepared(
        self, version: ModelVersion, tables: EncodedTables, unused: set[str], versions: list[str]
    ) -> Servable:
        counts = self._feed.counts_for(version) if self._feed else None
        limit, counter = self._settings.max_candidates, counts.counter if counts else None
        servable = Servable(version, tables, unused, limit, counter, versions)
        servable.warm_up(with_events=bool(counts))
        if self._settings.request_log:
            log_lines.compile_kernels()
        if self._feed and counts:
            self._feed.switch(servable, counts)
        return servable

    def _table(
        self, cache: TableCache, version: ModelVersion, before: EncodedTable | None, pause: Pause
    ) -> EncodedTable:
        (table, refusal), title = cache.open(version, is_start=not before), TITLES[cache.role]
        if refusal:
            self._report(title, refusal)
        else:
            self._causes.pop(title, None)
        if table is not before:
            _touch(table.arrays, pause)
            self._metrics.count("catalog_loads", "success")
            log(
                f"{title} loaded",
                logging.INFO,
                **{f"{cache.role}s": table.size},
                lacks_features=table.lacks,
            )
        return table

    def _serve(self, servable: Servable) -> None:
        metrics, predictor = self._metrics, servable.predictor
        coverage = metrics.feature_counts([each.name for each in servable.signature.features])

        def predict(batch: FeatureBatch) -> Outputs:
            outputs = predictor.predict_tile(batch, coverage)
            metrics.scored(outputs[predictor.label])
            return outputs

        self.in_service = InService(servable, predict)

    def _announce(self, version: ModelVersion) -> None:
        self._metrics.count("model_loads", "success")
        self._metrics.set_model(version.name, version.provider, version.precision)
        synthetic = version.manifest.config.data.synthetic
        log(
            "serving a model trained on synthetic data" if synthetic else "serving",
            version=version.name,
            provider=version.provider,
            precision=version.precision,
            passed_over=version.passed_over,
        )


def _stop(cause: str) -> None:
    """As SIGTERM does, so that this worker is replaced."""
    log("this worker stops", logging.ERROR, cause=cause)
    os.kill(os.getpid(), signal.SIGTERM)


def _let_requests_through() -> None:
    time.sleep(0.0003)


def _touch(arrays: list[np.ndarray], pause: Pause) -> None:
    """Map every page now, or the first requests would each wait for hundreds of page faults."""
    for array in arrays:
        pages = array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE]
        for start in range(0, len(pages), 512):
            pages[start : start + 512].max()
            pause()

"""What a worker serves, and the thread that follows `CURRENT` and the side tables."""

import logging
import mmap
import threading
import time
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..atomic import replace_text, stamp
from ..catalog.cache import TableCache
from ..catalog.encoded import NO_TABLES, TITLES, EncodedTable, EncodedTables
from ..errors import CrossrankError
from ..features.batch import FeatureBatch
from ..model.directory import ModelDirectory
from ..model.manifest import Pause, no_pause
from ..model.predictor import Outputs
from ..model.version import ModelVersion
from . import log_lines
from .batcher import Predict
from .feed import Feed
from .logs import log
from .metrics import Metrics
from .servable import Servable
from .settings import Settings

_POLL_SECONDS = 0.2


class InService(NamedTuple):
    servable: Servable
    predict: Predict
    """Scores one tile, and counts it in the metrics."""


class VersionWatcher:
    def __init__(
        self, settings: Settings, shared: Path, metrics: Metrics, feed: Feed | None
    ) -> None:
        """Raises if there is nothing to serve, unless the directory still awaits its first version.

        `shared` is the folder that the workers of one server share.
        """
        self.in_service: InService | None = None
        """Replaced as a whole, by the following thread. Read it once for each request."""
        self._settings, self._metrics, self._feed = settings, metrics, feed
        self._directory = ModelDirectory(settings.model)
        self._last_good = shared / "last-good-version"
        is_logged = settings.request_log is not None
        self._caches = [
            TableCache("item", settings.catalog, shared, is_logged) if settings.catalog else None,
            TableCache("user", settings.users, shared, is_logged) if settings.users else None,
        ]
        self._refused: Path | None = None
        self._seen: tuple[Hashable, ...] = self._state()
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
            self._seen = (None,)  # so that it is tried again, and watched
            self._refresh(self._last_good.read_text(encoding="utf-8"), no_pause)

    def follow(self) -> None:
        threading.Thread(target=self._follow, name="follow", daemon=True).start()

    def _follow(self) -> None:
        settled = self._seen
        while True:
            # Holding the outgoing model over the sleep has it unmapped here, not in a request.
            outgoing = self.in_service
            try:
                state = self._state()
                # A file that is being written in place is left until it stops changing.
                if state != self._seen and state[-1] == settled[-1]:
                    self._seen = state
                    self._update()
                settled = state
            except Exception as error:
                self._report(error)
            time.sleep(_POLL_SECONDS)
            del outgoing

    def _update(self) -> None:
        version, self._refused = self._directory.live(), None
        try:
            self._refresh(version, _let_requests_through)
        except CrossrankError as error:
            self._refused = self._directory.path / (version or "")
            if self.in_service or version:
                self._report(error)
            if (
                self.in_service
            ):  # a side table, or the accepted columns, may have changed all the same
                self._refresh(self.in_service.servable.version.name, _let_requests_through)

    def _report(self, error: Exception) -> None:
        self._metrics.count("model_loads", "failure")
        serving = self.in_service and self.in_service.servable.version.name
        log("version refused", logging.ERROR, cause=str(error), still_serving=serving)

    def _state(self) -> tuple[Hashable, ...]:
        """Changes with anything that a reload depends on; a half-copied version's files too.

        It is taken between requests, five times a second, so it is a few system calls as a rule.
        """
        tables = tuple(
            each and stamp(each) for each in (self._settings.catalog, self._settings.users)
        )
        refused = sorted(self._refused.glob("*")) if self._refused else []
        return *map(stamp, (self._directory.path, self._directory.current, *refused)), tables

    def _refresh(self, name: str | None, pause: Pause) -> None:
        settings, before = self._settings, self.in_service and self.in_service.servable
        is_new = not before or before.version.name != name
        if before and not is_new:
            version = before.version
        else:
            folder = self._directory.bundle(name)
            version = ModelVersion(folder, settings.provider, settings.precision, pause)
            _touch(
                [version.predictor.embeddings.table, *version.predictor.vocabulary.arrays], pause
            )
        pairs = zip(self._caches, before.tables if before else NO_TABLES, strict=True)
        tables = EncodedTables(
            *(self._table(cache, version, old, pause) if cache else None for cache, old in pairs)
        )
        unused = {*self._directory.columns(pause), *map(str.strip, settings.ignore.split(","))}
        counts = self._feed.counts_for(version) if self._feed else None
        servable = Servable(
            version,
            tables,
            unused - {""},
            settings.max_candidates,
            counts.counter if counts else None,
        )
        servable.warm_up(with_events=bool(counts))
        if settings.request_log:
            log_lines.compile_kernels()
        if self._feed and counts:
            self._feed.switch(servable, counts)
        self._serve(servable)
        if is_new:
            self._announce(version)

    def _table(
        self, cache: TableCache, version: ModelVersion, before: EncodedTable | None, pause: Pause
    ) -> EncodedTable:
        (table, refusal), title = cache.open(version), TITLES[cache.role]
        if refusal:
            self._metrics.count("catalog_loads", "failure")
            log(f"{title} refused; the last good one serves", logging.ERROR, cause=refusal)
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
        replace_text(self._last_good, version.name)
        synthetic = version.manifest.config.data.synthetic
        log(
            "serving a model trained on synthetic data" if synthetic else "serving",
            version=version.name,
            provider=version.provider,
            precision=version.precision,
            passed_over=version.passed_over,
        )


def _let_requests_through() -> None:
    time.sleep(0.0003)


def _touch(arrays: list[np.ndarray], pause: Pause) -> None:
    """Map every page now, or the first requests would each wait for hundreds of page faults."""
    for array in arrays:
        pages = array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE]
        for start in range(0, len(pages), 512):
            pages[start : start + 512].max()
            pause()

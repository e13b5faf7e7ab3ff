"""Making one version ready to serve: its files, its side tables, its counts and its metrics."""

import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..catalog.cache import TableCache
from ..catalog.encoded import NO_TABLES, TITLES, EncodedTable, EncodedTables
from ..features.batch import FeatureBatch
from ..model.directory import ModelDirectory
from ..model.manifest import Pause, is_whole
from ..model.predictor import Outputs
from ..model.rollout import Role
from ..model.version import ModelVersion
from .feed import Feed
from .lineup import InService
from .log_lines import LogLines, compile_kernels
from .logs import log
from .metrics import Metrics
from .servable import Servable
from .settings import Settings
from .version_copies import VersionCopies


class Loader:
    def __init__(
        self,
        settings: Settings,
        shared: Path,
        metrics: Metrics,
        feed: Feed | None,
        refuse_table: Callable[[str, str], None],
    ) -> None:
        """`refuse_table` is told the title of a side table that stays as it was, and why."""
        self._settings, self._metrics, self._feed = settings, metrics, feed
        self._directory, self._refuse_table = ModelDirectory(settings.model), refuse_table
        self._copies, is_logged = VersionCopies(settings, shared), settings.request_log is not None
        self.caches = [
            TableCache("item", settings.catalog, shared, is_logged) if settings.catalog else None,
            TableCache("user", settings.users, shared, is_logged) if settings.users else None,
        ]

    def load(
        self, name: str | None, role: Role, before: InService | None, pause: Pause
    ) -> InService:
        """`before` is that version, if it is in service. It is returned if nothing has changed."""
        old = before and before.servable
        if old and is_whole(old.version.folder):
            version = old.version
        else:
            version = self._copies.open(name, name in self._metrics.versions_served(), pause)
            predictor = version.predictor
            _touch([predictor.embeddings.table, *predictor.vocabulary.arrays], pause)
        pairs = zip(self.caches, old.tables if old else NO_TABLES, strict=True)
        tables = EncodedTables(
            *(self._table(each, version, t, pause) if each else None for each, t in pairs)
        )
        ignored = map(str.strip, self._settings.ignore.split(","))
        unused = {*self._directory.columns(pause), *ignored} - {""}
        wanted = role, version, tables, unused, self._directory.versions()
        if (
            before
            and old
            and wanted == (before.role, old.version, old.tables, old.unused, old.versions)
        ):
            return before
        return self._prepared(*wanted)

    def keep_only(self, names: set[str]) -> None:
        """Delete what was made for any other version."""
        self._copies.keep_only(names)
        for cache in filter(None, self.caches):
            cache.keep_only(names)

    def _table(
        self, cache: TableCache, version: ModelVersion, before: EncodedTable | None, pause: Pause
    ) -> EncodedTable:
        (table, refusal), title = cache.open(version), TITLES[cache.role]
        if refusal:
            self._refuse_table(title, refusal)
        if table is not before:
            _touch(table.arrays, pause)
            self._metrics.count("catalog_loads", "success")
            about = {f"{cache.role}s": table.size, "lacks_features": table.lacks}
            log(f"{title} loaded", version=version.name, **about)  # type: ignore[arg-type]
        return table

    def _prepared(
        self,
        role: Role,
        version: ModelVersion,
        tables: EncodedTables,
        unused: set[str],
        versions: list[str],
    ) -> InService:
        counts = self._feed.counts_for(version) if self._feed else None
        limit, counter = self._settings.max_candidates, counts.counter if counts else None
        servable, lines = Servable(version, tables, unused, limit, counter, versions), None
        servable.warm_up(with_events=bool(counts))
        if self._settings.request_log:
            compile_kernels()
            lines = LogLines(servable, is_shadow=role == "shadow")
        if self._feed and counts:
            self._feed.catch_up(servable, counts, is_live=role == "live")
        metrics, predictor = self._metrics.of_version(version.name), version.predictor
        names = [each.name for each in servable.signature.features]
        coverage = None if role == "shadow" else self._metrics.feature_counts(version.name, names)
        count = metrics.shadow_scored if role == "shadow" else metrics.scored

        def predict(batch: FeatureBatch) -> Outputs:
            outputs = predictor.predict_tile(batch, coverage)
            count(outputs[predictor.label])
            return outputs

        return InService(version.name, role, servable, predict, metrics, counts, lines)


def _touch(arrays: list[np.ndarray], pause: Pause) -> None:
    """Map every page now, or the first requests would each wait for hundreds of page faults."""
    for array in arrays:
        pages = array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE]
        for start in range(0, len(pages), 512):
            pages[start : start + 512].max()
            pause()

"""`evaluate`: a version's metrics on labelled rows, as a whole or by the values of a column."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..catalog.encoded import EncodedTables
from ..errors import ConfigError, DataError
from ..features.feature import Feature
from ..features.keys import MISSING
from ..feedback.replay import replayed
from ..inputs.columns import keys_of, plain_values
from ..inputs.labels import OutcomeReader
from ..inputs.log_table import LogTable
from ..model.config import ConfigSource
from ..model.version import ModelVersion
from ..native.kernel import Doubles, Ints
from ..quality import Outcomes, joined, measure
from ..tables.reader import RowBatch, Source
from .score import ScoredTable

_MOST_SLICES = 1000
MoreReader = Callable[[LogTable], tuple[list[str], Callable[[RowBatch], Ints]]]
"""For a table: the columns that it needs, and what makes a key of each row from them."""


class Labelled(NamedTuple):
    labels: list[str]
    outcomes: Outcomes
    probabilities: Doubles
    """[labels, rows]"""
    groups: Ints | None
    are_counts: bool
    more: Ints


def scored_with_labels(
    version: ModelVersion,
    tables: EncodedTables,
    data: Source,
    negative_keep_rate: float,
    config: ConfigSource,
    more: MoreReader,
) -> Labelled:
    """With the values that the rows logged.

    Counts that they did not log go on from the version's, with the rows' own labels as feedback.
    """
    if not 0 < negative_keep_rate <= 1:
        raise ConfigError(
            f"the negative keep rate is above 0 and at most 1, not {negative_keep_rate}"
        )
    scored = ScoredTable(version, tables, data, config, as_logged=True)
    roles, table = version.manifest.config.data, scored.table
    for_more, read_more = more(table)
    # A file without the log's counts or weights has one row for each impression.
    impressions, weight = (
        name if name in table.columns else None for name in (roles.impressions, roles.weight)
    )
    labels = [name for name in roles.labels if name in table.columns or name == roles.labels[0]]
    new_reader = partial(OutcomeReader, labels, impressions, weight, scored.reading.decimal)
    counts = replayed(
        table,
        scored.signature,
        tables.side_tables,
        new_reader(),
        negative_keep_rate,
        version.folder,
    )
    reader, parts = new_reader(), []
    for rows, outputs in scored.batches([*reader.columns, *table.group_columns, *for_more], counts):
        scores = [outputs[name] for name in labels]
        parts.append((reader.read(rows), scores, table.groups(rows), read_more(rows)))
    reader.check()
    outcomes, *others = zip(*parts, strict=True)
    probabilities, groups, keys = (np.concatenate(each, -1) for each in others)
    by_group = groups if table.has_groups else None
    return Labelled(labels, joined(outcomes), probabilities, by_group, bool(impressions), keys)


class _Slices:
    """Spellings that are one value to the model are one slice."""

    def __init__(self, version: ModelVersion, column: str | None) -> None:
        own = {each.name: each for each in version.manifest.features if each.type == "category"}
        self._feature = own.get(column or "") or Feature(name=column or "", type="category")
        self.names: dict[int, str] = {}

    def reader(self, table: LogTable) -> tuple[list[str], Callable[[RowBatch], Ints]]:
        if not self._feature.name:
            return [], lambda rows: np.zeros(0, np.int64)
        table.require([self._feature.name])
        return [self._feature.name], self._read

    def _read(self, rows: RowBatch) -> Ints:
        keys = keys_of(rows, self._feature)
        distinct, firsts = np.unique(keys, return_index=True)
        values = plain_values(rows.take(firsts[: _MOST_SLICES + 1]), self._feature)
        for key, value in zip(distinct.tolist(), values, strict=False):
            self.names.setdefault(key, "" if key == MISSING else str(value).strip())
        if len(self.names) > _MOST_SLICES:
            raise DataError(
                f"{self._feature.name!r} has over {_MOST_SLICES:,} values; name a coarser column"
            )
        return keys


def evaluate(
    version: ModelVersion,
    tables: EncodedTables,
    data: Source,
    negative_keep_rate: float,
    config: ConfigSource,
    by: str | None = None,
) -> dict[str, Any]:
    slices = _Slices(version, by)
    found = scored_with_labels(version, tables, data, negative_keep_rate, config, slices.reader)

    def of(rows: slice | Ints) -> dict[str, Any]:
        groups = None if found.groups is None else found.groups[rows]
        own = found.outcomes.take(rows), found.probabilities[:, rows]
        return measure(found.labels, *own, negative_keep_rate, groups, found.are_counts)

    if not by:
        return of(slice(None))
    order = np.argsort(found.more, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(found.more[order])) + 1)
    parts = [rows for rows in parts if found.outcomes.weights[rows].any()]
    largest_first = sorted(parts, key=lambda rows: (-len(rows), rows[0]))
    by_value = {slices.names[found.more[rows[0]]]: of(rows) for rows in largest_first}
    return of(slice(None)) | {"slices": by_value}

"""`compare`: versions as they were served, from joined rows; or two on any labelled rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..catalog.builder import SideSources
from ..errors import BundleError, ConfigError, DataError
from ..features.feature import Feature
from ..features.formats import BY_DECIMAL_MARK
from ..features.keys import MISSING
from ..feedback.shadow_scores import as_shadows
from ..inputs.columns import keys_of, numbers_of
from ..inputs.labels import OutcomeReader
from ..inputs.log_table import LogTable
from ..inputs.request_types import REQUEST_ID
from ..intervals import Side, differences
from ..model.config import ConfigSource, Reading
from ..model.directory import ModelDirectory
from ..model.manifest import Manifest
from ..model.version import ModelVersion, PrecisionChoice
from ..native.kernel import Doubles, Ints
from ..quality import Outcomes, auc, joined
from ..tables.arrays import as_text
from ..tables.reader import RowBatch, Source
from .evaluate import scored_with_labels

_VERSION, _PROBABILITY, _TIME = "served_version", "served_probability", "served_at"
_MOST_PERIODS, _ROWS_A_PERIOD = 200, 30


class _Units:
    """Finds each row's unit: its user, or else its request, or else itself."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        signatures = (each.signature for each in manifests)
        self._users = [f for each in signatures for f in each.features if f.name == each.user]
        self.name, self._rows = "row", 0

    def reader(self, table: LogTable) -> tuple[list[str], Callable[[RowBatch], Ints]]:
        user = next((each for each in self._users if each.name in table.columns), None)
        self.name = "user" if user else "request" if table.has_groups else "row"

        def read(rows: RowBatch) -> Ints:
            self._rows += len(rows)
            units = ~np.arange(self._rows - len(rows), self._rows)
            if table.has_groups:
                units = table.groups(rows)
            return (
                np.where((keys := keys_of(rows, user)) == MISSING, units, keys) if user else units
            )

        return [*table.group_columns, *([user.name] if user else [])], read


def compare(
    directory: ModelDirectory,
    data: Source,
    versions: Sequence[str] | None,
    precision: PrecisionChoice,
    negative_keep_rate: float,
    config: ConfigSource,
    sources: SideSources,
) -> dict[str, Any]:
    if versions is not None and (len(versions) != 2 or versions[0] == versions[1]):
        raise ConfigError("name two versions to compare, the base first: --versions A,B")
    if versions is None:
        if negative_keep_rate != 1:
            raise ConfigError("joined rows keep every non-click; a keep rate needs --versions")
        return _as_served(directory, data, config)
    opened = [ModelVersion(directory.bundle(name), precision=precision) for name in versions]
    units, scored = _Units([each.manifest for each in opened]), []
    for version in opened:
        tables = sources.encoded(version.manifest.signature, version.predictor)
        scored.append(
            scored_with_labels(version, tables, data, negative_keep_rate, config, units.reader)
        )
    if not (labels := [name for name in scored[1].labels if name in scored[0].labels]):
        raise DataError(f"{' and '.join(versions)} have no label in common")
    if len({len(each.outcomes.weights) for each in scored}) > 1:
        raise DataError(f"{' and '.join(versions)} read these rows as logs of different shapes")
    by_label = {}
    for label in labels:
        counts = scored[0].outcomes.counts(scored[0].labels.index(label), negative_keep_rate)
        sides = [
            Side(scored[0].more, *counts, s.probabilities[s.labels.index(label)]) for s in scored
        ]
        by_label[label] = {
            "versions": dict(zip(versions, map(_summary, sides), strict=True)),
            "differences": [_difference(versions[0], versions[1], "same rows", *sides)],
        }
    return _report(units.name, by_label)


class _Served(NamedTuple):
    names: list[str]
    outcomes: Outcomes
    units: Ints
    times: Doubles
    versions: np.ndarray
    """[2, rows]: the version that answered, and the shadow's or "", as places among `names`."""
    probabilities: Doubles
    """[labels, 2, rows], likewise."""


def _as_served(directory: ModelDirectory, data: Source, config: ConfigSource) -> dict[str, Any]:
    manifests = [Manifest.read(directory.path / (directory.live() or directory.bundle().name))]
    for name in reversed(directory.versions()):
        with suppress(BundleError):
            manifests.append(Manifest.read(directory.path / name))
    roles = manifests[0].config.data
    layout = Reading().unless(config)  # they are as `join` wrote them, whatever the log was like
    every = list(dict.fromkeys(name for each in manifests for name in each.config.data.labels))
    expected = [name for each in manifests for name in each.columns]
    table = LogTable(data, layout, roles, {*expected, REQUEST_ID, *_served_columns(every)})
    if not {_VERSION, _PROBABILITY} <= set(table.columns):
        raise DataError(
            "these rows are not from `crossrank join`, so they do not say what was served; "
            "name two versions to score them with: --versions A,B"
        )
    labels = [name for name in every if name in table.columns] or [roles.labels[0]]
    units = _Units(manifests)
    served = _read_served(table, labels, units, layout.decimal)
    by_label = {
        label: _of_one_label(served, at, directory.live())
        for at, label in enumerate(labels)
        if not np.isnan(served.probabilities[at, 0]).all()
    }
    return _report(units.name, by_label)


def _served_columns(labels: list[str]) -> list[str]:
    own = [_VERSION, _PROBABILITY, *(f"{_PROBABILITY}_{name}" for name in labels)]
    return [*own, *map(as_shadows, own), _TIME]


def _read_served(table: LogTable, labels: list[str], units: _Units, decimal: str | None) -> _Served:
    reader, (for_units, read_units) = OutcomeReader(labels, None, None), units.reader(table)
    scores = [f"{_PROBABILITY}_{name}" for name in labels]
    known = [name for name in _served_columns(labels) if name in table.columns]
    names, parts = {"": 0}, []

    def numbers(rows: RowBatch, name: str) -> Doubles:
        if name not in known:
            return np.full(len(rows), np.nan)
        return numbers_of(
            rows, Feature(name=name, type="number", format=BY_DECIMAL_MARK[decimal or "."])
        )

    def versions(rows: RowBatch, name: str) -> Ints:
        column = rows.columns.get(name, pa.nulls(len(rows), pa.string()))
        coded = as_text(column).fill_null("").dictionary_encode()
        places = [names.setdefault(v.strip(), len(names)) for v in coded.dictionary.to_pylist()]
        return np.array(places, np.int64).take(np.asarray(coded.indices, np.intp))

    for rows in table.batches([*labels, *for_units, *known]):
        found = np.array([[numbers(rows, n), numbers(rows, as_shadows(n))] for n in scores])
        # A version of one label has only the main probability.
        main = [numbers(rows, _PROBABILITY), numbers(rows, as_shadows(_PROBABILITY))]
        found[0] = np.where(np.isnan(found).all(axis=0), main, found[0])
        if (is_wrong := ((found < 0) | (found > 1)).any(axis=(0, 1))).any():
            raise DataError(
                f"{rows.place(int(is_wrong.argmax()))}: a probability is not from 0 to 1"
            )
        by_role = np.array([versions(rows, _VERSION), versions(rows, as_shadows(_VERSION))])
        parts.append((reader.read(rows), read_units(rows), numbers(rows, _TIME), by_role, found))
    outcomes, *others = zip(*parts, strict=True)
    return _Served(list(names), joined(outcomes), *(np.concatenate(each, -1) for each in others))


def _of_one_label(served: _Served, label: int, live: str | None) -> dict[str, Any]:
    counts, probabilities = served.outcomes.counts(label), served.probabilities[label]
    answered, shadowed = (Side(served.units, *counts, each) for each in probabilities)
    by, shadow = served.versions * ~np.isnan(probabilities)
    rows_of = {name: by == at for at, name in enumerate(served.names) if name and at in by}
    rows_of = dict(sorted(rows_of.items()))
    base = live if live in rows_of else max(rows_of, key=lambda name: rows_of[name].sum())
    found = []
    for name, rows in rows_of.items():
        if name != base:
            pair = rows_of[base or ""], rows
            sides = [answered.take(each) for each in pair]
            alike = _over_the_same_times(sides, [served.times[each] for each in pair])
            found.append(
                _difference(base or "", name, "split" if alike else "periods", *alike or sides)
            )
    for at, name in enumerate(served.names):
        for other, own in rows_of.items():
            if name not in ("", other) and (rows := own & (shadow == at)).any():
                sides = [answered.take(rows), shadowed.take(rows)]
                found.append(_difference(other, name, "shadow", *sides))
    versions = {name: _summary(answered.take(rows)) for name, rows in rows_of.items()}
    return {"versions": versions, "differences": found}


def _over_the_same_times(sides: list[Side], times: list[Doubles]) -> list[Side] | None:
    """Weighted so that both have the same share of their rows from each period; or None if they
    were not served side by side. Or the hour of the day would pass for the canary's doing."""
    if any(np.isnan(each).any() for each in times):
        return sides
    first, last = max(each.min() for each in times), min(each.max() for each in times)
    is_within = [(first <= each) & (each <= last) for each in times]
    if max(each.mean() for each in is_within) < 0.01 or not all(map(np.any, is_within)):
        return None  # at most for the moment that replicas take to follow a promotion
    # Each side's own, as either may be thin while the other is not.
    count = min(int(each.sum()) for each in is_within) // _ROWS_A_PERIOD
    steps = np.linspace(0, 1, min(max(count, 1), _MOST_PERIODS) + 1)[1:-1]
    pairs = zip(times, is_within, strict=True)
    edges = np.sort(np.concatenate([np.quantile(each[within], steps) for each, within in pairs]))
    periods = [edges.searchsorted(each) for each in times]
    sizes = [np.bincount(p, w, len(edges) + 1) for p, w in zip(periods, is_within, strict=True)]
    shared = sizes[0] * sizes[1] / np.maximum(sizes[0] + sizes[1], 1)
    return [
        side.weighted((shared / np.maximum(size, 1))[period] * within)
        for side, size, period, within in zip(sides, sizes, periods, is_within, strict=True)
    ]


def _summary(side: Side) -> dict[str, float]:
    found = {"rows": len(side.units), "units": len(np.unique(side.units)), **side.measures()}
    area = auc(side.positive, side.negative, side.probabilities)
    return found if np.isnan(area) else found | {"auc": area}


def _difference(base: str, version: str, design: str, *sides: Side) -> dict[str, Any]:
    found = differences(*sides)
    if design in ("same rows", "shadow"):
        found.pop("click_rate", None)
    return {
        "version": version,
        "base": base,
        "design": design,
        "rows": len(sides[1].units),
        **found,
    }


def _report(unit: str, by_label: dict[str, Any]) -> dict[str, Any]:
    if not by_label:
        raise DataError(f"no row has a {_PROBABILITY!r}")
    main = next(iter(by_label.values()))
    return {"unit": unit, **main} | ({"labels": by_label} if len(by_label) > 1 else {})

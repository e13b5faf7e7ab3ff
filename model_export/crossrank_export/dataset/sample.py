"""A bounded sample that is spread evenly over a stream of rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossrank_service.features.feature import Feature
from crossrank_service.inputs.columns import keys_of
from crossrank_service.inputs.labels import OutcomeReader
from crossrank_service.model.config import DataConfig
from crossrank_service.native.kernel import Floats, Ints
from crossrank_service.tables.arrays import JSON, as_json, is_list
from crossrank_service.tables.reader import Table

from ..progress import tracked
from .sources import LogFiles

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 120_000, 10_000, 20_000_000
_MOST_ITEMS = 2_000_000


class Sampler:
    """Gives each row a random ticket, and lowers the bar for keeping it as rows pile up."""

    def __init__(self, columns: int) -> None:
        self._limit = min(max(_MOST_CELLS // max(columns, 1), _FEWEST_ROWS), _MOST_ROWS)
        self._bar, self._rows = 1.0, 0
        self._random = np.random.default_rng(0)
        self._kept: list[tuple[np.ndarray, list[pa.Array]]] = []

    @property
    def is_whole(self) -> bool:
        return self._rows <= self._limit

    def add(self, columns: list[pa.Array]) -> None:
        self._rows += len(columns[0])
        self._kept.append(self._thin(self._random.random(len(columns[0])), columns))
        if self._rows * self._bar > 2 * self._limit:
            self._lower_the_bar()

    def columns(self) -> list[pa.Array]:
        """The rows kept, in order. They do not depend on how the stream was cut into batches."""
        self._lower_the_bar()
        return list(map(_joined, zip(*(columns for _, columns in self._kept), strict=True)))

    def _lower_the_bar(self) -> None:
        self._bar = self._limit / max(self._rows, self._limit)
        self._kept = [self._thin(*each) for each in self._kept]

    def _thin(
        self, tickets: np.ndarray, columns: list[pa.Array]
    ) -> tuple[np.ndarray, list[pa.Array]]:
        keep = np.flatnonzero(tickets < self._bar)
        return tickets[keep], columns if len(keep) == len(tickets) else [
            each.take(keep) for each in columns
        ]


class Sample:
    """Some rows from all over a log, with their side tables', for deciding what its columns are."""

    def __init__(self, files: LogFiles, data: DataConfig, names: list[str]) -> None:
        table, side_columns = files.table, files.side_columns
        own = [name for name in names if name not in side_columns]
        keyed_by = {
            role: _as_key((data.item if role == "item" else data.user) or "")
            for role in files.sides
        }
        sampler = Sampler(len(own))
        reader = OutcomeReader(data.labels, data.impressions, data.weight, data.decimal)
        for rows in tracked(
            table.batches([*reader.columns, *table.group_columns, *own]), "Reading"
        ):
            labels, weights = reader.read(rows)
            keys = [keys_of(rows, each) for each in keyed_by.values()]
            counted = [weights, table.groups(rows), *keys, *labels.T]
            sampler.add([*(rows.columns[name] for name in own), *map(pa.array, counted)])
        reader.check()
        columns = sampler.columns()
        weights, self.groups, *rest = (each.to_numpy() for each in columns[len(own) :])
        self.is_whole, self.capped_rows = sampler.is_whole, reader.capped_rows
        self.labels: Floats = np.stack(rest[len(keyed_by) :], axis=1)
        self.mean_weight = float(weights.mean())
        self.columns = dict(zip(own, columns, strict=False))
        """Each has a value for each row, or for the first rows only, if it holds long lists."""
        self.listed_shares = {}
        """For each side table, the share of rows that it has a row for."""
        for (role, key), keys in zip(keyed_by.items(), rest, strict=False):
            wanted = [name for name in names if side_columns.get(name) == role]
            found, self.listed_shares[role] = _looked_up(files.sides[role], key, keys, wanted)
            self.columns |= found


def _as_key(name: str) -> Feature:
    return Feature(name=name, type="category", matching="caseless")


def _looked_up(
    side: Table, key: Feature, keys: Ints, names: list[str]
) -> tuple[dict[str, pa.Array], float]:
    """A side table's columns for these keys, and the share of the keys that it has."""
    listed, parts = [], []
    for rows in side.batches([key.name, *names]):
        own = keys_of(rows, key)
        used = np.flatnonzero(np.isin(own, keys))
        listed.append(own[used])
        parts.append(rows.take(used).columns)
    places = pc.index_in(pa.array(keys), pa.array(np.concatenate(listed)))
    columns = {}
    for name in names:
        column = _joined([part[name] for part in parts])
        items = len(column.flatten()) / max(len(column), 1) if is_list(column) else 0
        columns[name] = column.take(places[: int(_MOST_ITEMS / max(items, 1))])
    return columns, 1 - places.null_count / len(places)


def _joined(pieces: list[pa.Array] | tuple[pa.Array, ...]) -> pa.Array:
    """Files may differ in a column's type; JSON is what they then have in common."""
    if len({piece.type for piece in pieces}) > 1:
        pieces = [pa.ExtensionArray.from_storage(JSON, as_json(piece)) for piece in pieces]
    return pa.concat_arrays(pieces)

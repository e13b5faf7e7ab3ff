"""A table of items or users, encoded ahead for one model version and memory-mapped."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ..features.batch import ItemVectors
from ..features.feature import Feature
from ..inputs.side_table import SideTable, SideTables
from ..native.kernel import Indices

Role = Literal["item", "user"]
TITLES: dict[Role, str] = {"item": "catalogue", "user": "user table"}
AS_READ, SUMMARY = "as-read.arrow", "summary.json"


class EncodedTable:
    """Opens what `builder.build` wrote. The folder may be deleted afterwards."""

    def __init__(self, folder: Path) -> None:
        self.arrays: list[np.ndarray] = []

        def mapped(name: str) -> np.ndarray:
            self.arrays.append(np.load(folder / f"{name}.npy", mmap_mode="r").view(np.ndarray))
            return self.arrays[-1]

        summary = json.loads((folder / SUMMARY).read_bytes())
        self.lacks: list[str] = summary["lacks"]
        """The features of its side that it has no column for."""
        index = mapped("keys"), mapped("buckets"), mapped("places")
        vectors = (
            ItemVectors(mapped("vectors"), mapped("states")) if summary["is_embedded"] else None
        )
        stored, is_bag = (
            np.array(summary["stored"], np.int64),
            np.array(summary["is_bag"], np.bool_),
        )
        self.side_table = SideTable(
            index, summary["supplies"], stored, is_bag, mapped("cells"), mapped("tokens"), vectors
        )
        self.size = len(index[2])
        self._as_read = np.memmap(folder / AS_READ, mode="r")

    def values(self, feature: Feature, places: Indices) -> list[Any]:
        """One feature at these rows, as the file had it. Row 0 has none."""
        import pyarrow as pa  # here, as only a worker that logs requests needs it

        from ..inputs.columns import cell_values

        if feature.name not in self.side_table.supplies:
            return [None] * len(places)
        column = self._table[feature.name]
        # Slices, because `take` would first join the whole column's chunks.
        cells = [
            column[at - 1 : at].chunk(0) if at else pa.nulls(1, column.type)
            for at in places.tolist()
        ]
        return cell_values(pa.concat_arrays(cells), feature)

    @cached_property
    def _table(self) -> Any:
        import pyarrow as pa

        return pa.ipc.open_file(pa.py_buffer(self._as_read)).read_all()


class EncodedTables(NamedTuple):
    catalog: EncodedTable | None = None
    users: EncodedTable | None = None

    @property
    def side_tables(self) -> SideTables:
        return SideTables(*(each.side_table if each else None for each in self))


NO_TABLES = EncodedTables()

"""An item catalogue, encoded ahead for one model version and memory-mapped."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..features.batch import ItemVectors
from ..features.feature import Feature
from ..inputs.resolution import SideTable
from ..native.kernel import Indices

ITEMS, SUMMARY = "items.arrow", "summary.json"


class Catalog:
    """Opens what `builder.build` wrote. The folder may be deleted afterwards."""

    def __init__(self, folder: Path) -> None:
        def mapped(name: str) -> np.ndarray:
            return np.load(folder / f"{name}.npy", mmap_mode="r").view(np.ndarray)  # type: ignore[no-any-return]

        summary = json.loads((folder / SUMMARY).read_bytes())
        self.lacks: list[str] = summary["lacks"]
        """The candidate features that it has no column for."""
        index = mapped("keys"), mapped("buckets"), mapped("places")
        vectors = ItemVectors(mapped("vectors"), mapped("states"))
        self.side_table = SideTable(*index, vectors, summary["supplies"])
        self.size = len(self.side_table.places)
        self.arrays: list[np.ndarray] = [*vectors, *index]
        self._as_read = np.memmap(folder / ITEMS, mode="r")

    def values(self, feature: Feature, item_of: Indices) -> list[Any]:
        """One feature of these items, as the file had it. Item 0 has none."""
        import pyarrow as pa  # here, as only a worker that logs requests needs it

        from ..inputs.columns import cell_values

        if feature.name not in self.side_table.supplies:
            return [None] * len(item_of)
        column = self._table[feature.name]
        # Slices, because `take` would first join the whole column's chunks.
        cells = [
            column[at - 1 : at].chunk(0) if at else pa.nulls(1, column.type)
            for at in item_of.tolist()
        ]
        return cell_values(pa.concat_arrays(cells), feature)

    @cached_property
    def _table(self) -> Any:
        import pyarrow as pa

        return pa.ipc.open_file(pa.py_buffer(self._as_read)).read_all()

"""An item catalogue, encoded ahead for one model version and memory-mapped."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .encoder.jit import Indices, Ints, kernel
from .encoder.keys import ABSENT, MISSING
from .encoder.vocabulary import approach, find
from .scorer import Stock

ITEMS, SUMMARY = "items.arrow", "summary.json"


@kernel
def _locate(cells: Ints, item: int, keys: Ints, buckets: Indices, places: Indices) -> int:
    approach(cells[:, item], keys, buckets, 0, 0, len(places))
    lacking = 0
    for row in range(len(cells)):
        key = cells[row, item]
        at = find(key, keys, buckets, 0, 0, len(places)) if key > MISSING else -1
        if at >= 0:
            cells[row, item], cells[row, -1] = ABSENT, places[at]
        lacking += at < 0
    return lacking


class Catalog:
    """Opens what `catalog_builder.build` wrote. The folder may be deleted afterwards."""

    def __init__(self, folder: Path) -> None:
        def mapped(name: str) -> np.ndarray:
            return np.load(folder / f"{name}.npy", mmap_mode="r").view(np.ndarray)  # type: ignore[no-any-return]

        summary = json.loads((folder / SUMMARY).read_bytes())
        self._item: int = summary["item"]
        self.supplies: list[str] = summary["supplies"]
        self.lacks: list[str] = summary["lacks"]
        """The candidate features that it has no column for."""
        self.stock = Stock(mapped("vectors"), mapped("states"))
        self._as_read = np.memmap(folder / ITEMS, mode="r")
        self._index = mapped("keys"), mapped("buckets"), mapped("places")
        self.items = len(self._index[2])
        self.arrays: list[np.ndarray] = [*self.stock, *self._index]

    def locate(self, cells: Ints) -> list[int]:
        """Point each row at its item, and return the rows whose item is not here."""
        if not _locate(cells, self._item, *self._index):
            return []
        return np.flatnonzero(cells[:, -1] == 0).tolist()

    def values(self, places: Ints) -> dict[str, list[Any]]:
        """The features of the items at these rows of the stock, as the file had them."""
        rows: list[dict[str, Any]] = [
            self._table.slice(place - 1, 1).to_pylist()[0] if place else {} for place in places
        ]
        return {name: [row.get(name) for row in rows] for name in self.supplies}

    @cached_property
    def _table(self) -> Any:
        import pyarrow as pa  # here, as only a worker that logs requests needs it

        return pa.ipc.open_file(pa.py_buffer(self._as_read)).read_all().select(self.supplies)

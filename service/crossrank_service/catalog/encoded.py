"""A table of items or users, encoded ahead for one model version and memory-mapped."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..features.batch import ItemProducts, ItemVectors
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
        kinds = (
            each
            for each in (ItemVectors, ItemProducts)
            if (folder / f"{each._fields[0]}.npy").exists()
        )
        vectors = next((kind._make(map(mapped, kind._fields)) for kind in kinds), None)
        stored, is_bag = (
            np.array(summary["stored"], np.int64),
            np.array(summary["is_bag"], np.bool_),
        )
        self.side_table = SideTable(
            index, summary["supplies"], stored, is_bag, mapped("cells"), mapped("tokens"), vectors
        )
        self.size = len(index[2])
        self.logged: list[str] = summary["logged"]
        """The features that it has as JSON too, if it was built for a request log."""
        self._json, self._json_ends = (
            np.load(folder / f"{name}.npy", mmap_mode="r").view(np.ndarray)
            for name in ("json", "json-ends")
        )

    def json_cells(self, places: Indices) -> bytes:
        """These rows' `logged` values, one to a line."""
        text, ends = self._json.data, self._json_ends
        spans = zip(ends[places].tolist(), ends[places + 1].tolist(), strict=True)
        return b"".join([text[start:end] for start, end in spans])


class EncodedTables(NamedTuple):
    catalog: EncodedTable | None = None
    users: EncodedTable | None = None

    @property
    def side_tables(self) -> SideTables:
        return SideTables(*(each.side_table if each else None for each in self))


NO_TABLES = EncodedTables()

"""A side table, as resolving reads it: items' or users' keys, by the key of the item or user."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..features.batch import Items, own_tokens
from ..features.index import find
from ..features.keys import ABSENT
from ..native.kernel import Indices, Ints, Mask, kernel


class SideTable(NamedTuple):
    """Its side is the candidate features, or the context's. Row 0 is no row, and all missing."""

    index: tuple[Ints, Indices, Indices]  # type: ignore[assignment]
    """The `sorted_index` of its items or users, and the row of each."""
    supplies: Collection[str]
    stored: Ints
    """Which features of its side it has as keys. It has the others as `vectors`."""
    is_bag: Mask
    cells: Ints
    """[1 + rows, stored]"""
    tokens: Ints
    vectors: Items | None

    def locate(self, keys: Ints, column: int) -> Indices:
        """Each row's row here, by its key at `column`."""
        places = np.empty(len(keys), np.int32)
        _locate(keys, column, *self.index, places)
        return places

    def fill(self, keys: Ints, places: Indices, tokens: Ints) -> Ints:
        """Put its keys where `keys`, [rows, its side], has none. Returns `tokens` with theirs."""
        if not len(self.stored):
            return tokens
        cells = self.cells.take(places, axis=0)
        if len(self.tokens):
            tokens = np.concatenate(
                [tokens, own_tokens(cells, self.is_bag, self.tokens, len(tokens))]
            )
        _put(cells, self.stored, keys)
        return tokens


class SideTables(NamedTuple):
    catalog: SideTable | None = None
    users: SideTable | None = None


NO_SIDE_TABLES = SideTables()


@kernel
def _locate(
    of_rows: Ints, column: int, keys: Ints, buckets: Indices, places: Indices, out: Indices
) -> None:
    for row in range(len(out)):
        at = find(of_rows[row, column], keys, buckets, len(places))
        out[row] = places[at] if at >= 0 else 0


@kernel
def _put(cells: Ints, stored: Ints, keys: Ints) -> None:
    """`cells` has the rows of `keys`, and a column for each of its columns that `stored` lists."""
    for row in range(len(keys)):
        for at in range(len(stored)):
            if keys[row, stored[at]] == ABSENT:
                keys[row, stored[at]] = cells[row, at]

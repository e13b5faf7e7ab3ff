"""The one resolution: where each feature's value comes from. The first that has one wins.

1. `serve_as`, unless rows are taken as they were logged.
2. The candidate or the context. To give a feature in both is an error.
3. For the item, the candidate's `id`.
4. The item's row of the side table.
5. Nowhere: the value is missing.

A candidate whose item the side table lacks, and that brings no features either, is left out.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..errors import RequestError
from ..features.batch import NO_ROWS, FeatureBatch, ItemVectors
from ..features.feature import Feature
from ..features.index import find, prefetch_key
from ..features.keys import ABSENT, MISSING, key_span
from ..native.kernel import Indices, Ints, kernel

# A feature's row of the plan. The last row has the columns of the item and of the `id`.
_FIXED, _IS_BAG, _IS_EXPECTED = range(3)
_LEFT_OUT = -1
_KEY, _INDEX = np.dtype(np.int64), np.dtype(np.int32)  # quicker to allocate by than their classes


class Source(IntEnum):
    SERVE_AS, CANDIDATE, CONTEXT, ID, SIDE_TABLE, NOWHERE = range(6)


class Given(msgspec.Struct, gc=False):
    """The keys that an input brings, before anything is settled."""

    cells: Ints
    """[1 + rows, features + 1]: the context's row, then each candidate's; `ABSENT` where nothing
    was given. The last column has each `id`, unless that is a feature with a column of its own."""
    tokens: Ints
    """Read-only."""


class SideTable(NamedTuple):
    """What resolving needs of a side table."""

    keys: Ints
    buckets: Indices
    """With `keys`, the `sorted_index` of its items."""
    places: Indices
    """Each key's row in `items`."""
    items: ItemVectors
    supplies: Collection[str]


class Resolution(msgspec.Struct, gc=False):
    batch: FeatureBatch
    absent: Sequence[str]
    """The features that no row has from anywhere."""
    kept: list[int] | None
    """Which candidate each row of `batch` is, if any was left out."""
    sources: NDArray[np.uint8] | None
    """[rows of `batch`, features]: each value's `Source`, if that was asked for."""


@kernel
def _pick(cells: Ints, plan: Ints, row: int, feature: int, is_listed: bool) -> tuple[int, Source]:
    """One cell's key and source: the order of precedence is written here, and only here."""
    if plan[feature, _FIXED]:
        return plan[feature, _FIXED], Source.SERVE_AS
    if cells[row, feature] != ABSENT:
        return cells[row, feature], Source.CANDIDATE
    if feature == plan[-1, 0] and cells[row, plan[-1, 1]] != ABSENT:
        return cells[row, plan[-1, 1]], Source.ID
    if cells[0, feature] != ABSENT:
        return cells[0, feature], Source.CONTEXT
    return (ABSENT, Source.SIDE_TABLE) if is_listed else (MISSING, Source.NOWHERE)


@kernel
def _is_given(cells: Ints, plan: Ints, feature: int) -> bool:
    """Whether any candidate has this feature itself."""
    second = plan[-1, 1] if feature == plan[-1, 0] else feature
    for row in range(1, len(cells)):
        if cells[row, feature] != ABSENT or cells[row, second] != ABSENT:
            return True
    return False


@kernel
def _locate(
    cells: Ints, plan: Ints, split: int, keys: Ints, buckets: Indices, places: Indices, out: Indices
) -> int:
    """Fill `out`, [rows], with each one's row in the side table, or 0, or `_LEFT_OUT`.

    Returns how many are left out.
    """
    item, left_out = plan[-1, 0], 0
    for row in range(1, len(cells)):
        prefetch_key(_pick(cells, plan, row, item, False)[0], keys, buckets, len(places))
    for row in range(1, len(cells)):
        key, source = _pick(cells, plan, row, item, False)
        at = find(key, keys, buckets, len(places))
        out[row - 1] = places[at] if at >= 0 else 0
        if at < 0 and (source == Source.CANDIDATE or source == Source.ID):
            brought = 0
            for feature in range(split, len(plan) - 1):
                brought += feature != item and cells[row, feature] != ABSENT
            out[row - 1] = 0 if brought else _LEFT_OUT
            left_out += not brought
    return left_out


@kernel
def _is_same(a: int, b: int, is_bag: int, tokens: Ints) -> bool:
    if a == b or not is_bag:
        return a == b
    (start, end), (other, other_end) = key_span(a), key_span(b)
    same = end - start == other_end - other
    for offset in range(end - start if same else 0):
        same &= tokens[start + offset] == tokens[other + offset]
    return same


@kernel
def _resolve(
    cells: Ints,
    tokens: Ints,
    plan: Ints,
    item_of: Indices,
    contexts: Ints,
    context_of: Indices,
    keys: Ints,
) -> int:
    """Fill the last three, which have a row for each candidate, as `FeatureBatch` defines them.

    `item_of` has one too, or is empty. Returns twice the number of contexts, plus 1 if a feature
    may be absent; or the complement of a feature that is given in both places.
    """
    split, found, some_absent = contexts.shape[1], 0, False
    shared = True  # whether every context feature is the same for all rows
    for feature in range(len(plan) - 1):
        is_given = not plan[feature, _FIXED] and _is_given(cells, plan, feature)
        if is_given and cells[0, feature] != ABSENT:
            return ~feature
        some_absent |= plan[feature, _IS_EXPECTED] and not is_given and cells[0, feature] == ABSENT
        shared &= feature >= split or not is_given
    for row in range(len(keys)):
        is_new = row == 0
        for feature in range(split if is_new or not shared else 0):
            key = contexts[found, feature] = _pick(cells, plan, 1 + row, feature, False)[0]
            above = contexts[max(found - 1, 0), feature]
            is_new = is_new or not _is_same(key, above, plan[feature, _IS_BAG], tokens)
        found += is_new
        context_of[row] = found - 1
        is_listed = len(item_of) > 0 and item_of[row] > 0
        for feature in range(split, len(plan) - 1):
            keys[row, feature - split] = _pick(cells, plan, 1 + row, feature, is_listed)[0]
        if is_listed:
            keys[row, plan[-1, 0] - split] = ABSENT  # its vector is in the side table too
    return 2 * found + some_absent


@kernel
def _trace(cells: Ints, plan: Ints, split: int, item_of: Indices, out: NDArray[np.uint8]) -> None:
    """`out` is [rows, features]; `item_of` is [rows], or empty."""
    for row in range(len(out)):
        is_listed = len(item_of) > 0 and item_of[row] > 0
        for feature in range(out.shape[1]):
            source = _pick(cells, plan, 1 + row, feature, is_listed and feature >= split)[1]
            out[row, feature] = source.value


def id_column(features: Sequence[Feature]) -> int:
    """Where `Given.cells` has each `id`."""
    names = [each.name if each.serve_as is None else None for each in features]
    return names.index("id") if "id" in names else len(features)


class Resolver:
    def __init__(
        self,
        features: Sequence[Feature],
        fixed: Mapping[int, int],
        item: str | None = None,
        side_table: SideTable | None = None,
    ) -> None:
        """`fixed` has the key of each `serve_as` that applies, by its feature's place."""
        self._names = [feature.name for feature in features]
        self._split = sum(feature.context for feature in features)
        self._width = len(features) - self._split
        self._is_bag = np.array([feature.is_bag for feature in features])
        self._side_table = side_table
        self._items = side_table.items if side_table else None
        supplied = side_table.supplies if side_table else ()
        plan = [
            (fixed.get(at, 0), each.is_bag, at not in fixed and each.name not in supplied)
            for at, each in enumerate(features)
        ]
        self._item = self._names.index(item) if item in self._names else -1
        self._plan = np.array([*plan, (self._item, id_column(features), 0)], np.int64)

    def resolve(self, given: Given, with_sources: bool = False) -> Resolution:
        cells, plan, split = given.cells, self._plan, self._split
        rows, item_of, kept, table = len(cells) - 1, NO_ROWS, None, self._side_table
        if table is not None:
            item_of = np.empty(rows, _INDEX)
            if _locate(cells, plan, split, table.keys, table.buckets, table.places, item_of):
                is_kept = item_of != _LEFT_OUT
                cells, item_of = cells[np.r_[True, is_kept]], item_of[is_kept]
                kept, rows = np.flatnonzero(is_kept).tolist(), len(item_of)
            item_of.setflags(write=False)
        contexts, keys = np.empty((rows, split), _KEY), np.empty((rows, self._width), _KEY)
        context_of = np.empty(rows, _INDEX)
        outcome = _resolve(cells, given.tokens, plan, item_of, contexts, context_of, keys)
        if outcome < 0:
            raise RequestError(
                f"context.{self._names[~outcome]}: the candidates have this feature too; "
                "give it in one place"
            )
        if outcome >> 1 < rows:
            contexts = contexts[: outcome >> 1]
        batch = FeatureBatch(
            self._is_bag, contexts, context_of, keys, given.tokens, self._items, item_of
        )
        sources = None
        if with_sources:
            sources = np.empty((rows, len(self._names)), np.uint8)
            _trace(cells, plan, split, item_of, sources)
        return Resolution(batch, self._absent(given.cells) if outcome & 1 else (), kept, sources)

    def _absent(self, cells: Ints) -> list[str]:
        is_given = np.any(cells, axis=0)
        if self._item >= 0:
            is_given[self._item] |= is_given[self._plan[-1, 1]]
        expected = self._plan[:-1, _IS_EXPECTED].tolist()
        found = zip(self._names, expected, list(is_given), strict=False)
        return [name for name, wanted, there in found if wanted and not there and len(cells) > 1]

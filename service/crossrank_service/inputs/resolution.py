"""The one resolution: where each feature's value comes from. The first that has one wins.

1. `serve_as`, unless rows are taken as they were logged.
2. The candidate or the context. To give a feature in both is an error.
3. For the item, the candidate's `id`.
4. The item's or the user's row of a side table.
5. For the row's time, this machine's clock, if the log's zone is known.
6. Nowhere: the value is missing.

What depends on the row's time is then computed from it (`clock.py`), and the counts are read as of
that time. The item is looked for in the context (`matches.py`). In a request, a candidate whose
item the catalogue lacks, and that brings no features either, is left out.
"""

import time
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..errors import RequestError
from ..features.batch import NO_ROWS, FeatureBatch
from ..features.index import find, prefetch_bucket, prefetch_key
from ..features.keys import ABSENT, MISSING, canonical_number_key, key_span
from ..native.kernel import Indices, Ints, kernel
from ..native.memory import address, prefetch
from .clock import Clock
from .matches import Matches
from .side_table import NO_SIDE_TABLES, SideTables
from .signature import Signature

# The plan has a row for each column of `Given.cells`, and then one of roles.
_FIXED, _IS_BAG, _IS_EXPECTED, _ELSE = range(4)
_ROLES = -1
_ITEM, _ID, _IS_EMBEDDED = range(3)
_LEFT_OUT = -1
_KEY, _INDEX = np.dtype(np.int64), np.dtype(np.int32)  # quicker to allocate by than their classes
_NO_TIMES = np.zeros(0, np.int64)


class Source(IntEnum):
    SERVE_AS, CANDIDATE, CONTEXT, ID, SIDE_TABLE, NOWHERE = range(6)


class CountSource(Protocol):
    def fill(
        self, times: Ints, contexts: Ints, context_of: Indices, keys: Ints, tokens: Ints
    ) -> bool:
        """Write the counted features, which are all missing, into the arrays of a batch.

        Returns False if, for want of recent feedback, it left them so in every row.
        """


class Given(msgspec.Struct, gc=False):
    """The keys that an input brings, before anything is settled."""

    cells: Ints
    """[1 + rows, `Signature.fields`]: the context's row, then each candidate's. `ABSENT` stands
    where nothing was given."""
    tokens: Ints
    """Read-only."""


class Trace(msgspec.Struct, gc=False):
    """Where each row's values came from."""

    sources: NDArray[np.uint8]
    """[rows, `Signature.fields`], of `Source`."""
    item_of: Indices
    user_of: Indices
    """Each row's row of each side table, or 0."""
    now: float | None
    """The time of rows whose own is from `NOWHERE`."""


class Resolution(msgspec.Struct, gc=False):
    batch: FeatureBatch
    absent: Sequence[str]
    """What no row has from anywhere."""
    kept: list[int] | None
    """Which candidate each row of `batch` is, if any was left out."""
    trace: Trace | None
    times: Ints
    """The key of each row's time, if any feature depends on it."""


@kernel
def _pick(cells: Ints, plan: Ints, row: int, field: int, is_listed: bool) -> tuple[int, Source]:
    """One cell's key and source: the order of precedence is written here, and only here."""
    if plan[field, _FIXED]:
        return plan[field, _FIXED], Source.SERVE_AS
    if cells[row, field] != ABSENT:
        return cells[row, field], Source.CANDIDATE
    if field == plan[_ROLES, _ITEM] and cells[row, plan[_ROLES, _ID]] != ABSENT:
        return cells[row, plan[_ROLES, _ID]], Source.ID
    if cells[0, field] != ABSENT:
        return cells[0, field], Source.CONTEXT
    if is_listed or plan[field, _ELSE] == ABSENT:
        return ABSENT, Source.SIDE_TABLE
    return MISSING, Source.NOWHERE


@kernel
def _is_given(cells: Ints, plan: Ints, field: int) -> bool:
    """Whether any candidate has this field itself."""
    second = plan[_ROLES, _ID] if field == plan[_ROLES, _ITEM] else field
    for row in range(1, len(cells)):
        if cells[row, field] != ABSENT or cells[row, second] != ABSENT:
            return True
    return False


@kernel
def _locate_items(
    cells: Ints, plan: Ints, split: int, keys: Ints, buckets: Indices, places: Indices, out: Indices
) -> int:
    """Fill `out`, [rows], with each one's row in the catalogue, or 0, or `_LEFT_OUT`.

    Returns how many are left out.
    """
    item, left_out = plan[_ROLES, _ITEM], 0
    for row in range(1, len(cells)):
        prefetch_bucket(_pick(cells, plan, row, item, False)[0], buckets, len(places))
    for row in range(1, len(cells)):
        near = prefetch_key(_pick(cells, plan, row, item, False)[0], keys, buckets, len(places))
        prefetch(address(places) + 4 * near)
    for row in range(1, len(cells)):
        key, source = _pick(cells, plan, row, item, False)
        at = find(key, keys, buckets, len(places))
        out[row - 1] = places[at] if at >= 0 else 0
        if at < 0 and (source == Source.CANDIDATE or source == Source.ID):
            brought = 0
            for feature in range(split, cells.shape[1] - 2):
                brought += feature != item and cells[row, feature] != ABSENT
            out[row - 1] = 0 if brought else _LEFT_OUT
            left_out += not brought
    return left_out


@kernel
def _row_times(cells: Ints, plan: Ints, now: float, out: Ints) -> None:
    """Fill `out`, [rows], with the key of each one's time. `now` is NaN if it is not to be used."""
    for row in range(len(out)):
        key, source = _pick(cells, plan, 1 + row, cells.shape[1] - 1, False)
        out[row] = canonical_number_key(now) if source == Source.NOWHERE and now == now else key


@kernel
def _is_same(a: int, b: int, is_bag: int, tokens: Ints) -> bool:
    if a == b or not is_bag or min(a, b) <= MISSING:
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
    times: Ints,
    contexts: Ints,
    context_of: Indices,
    keys: Ints,
) -> int:
    """Fill the last three, which have a row for each candidate, as `FeatureBatch` defines them.

    `item_of` and `times` have one too, or are empty. Returns twice the number of contexts, plus 1
    if a field may be absent; or the complement of a field that is given in both places.
    """
    split, found, some_absent = contexts.shape[1], 0, False
    shared = True  # whether every context feature is the same for all rows
    for field in range(cells.shape[1]):
        is_given = not plan[field, _FIXED] and _is_given(cells, plan, field)
        if is_given and cells[0, field] != ABSENT and field != cells.shape[1] - 2:
            return ~field
        some_absent |= plan[field, _IS_EXPECTED] and not is_given and cells[0, field] == ABSENT
        shared &= field >= split or not is_given
    for row in range(len(keys)):
        is_new = row == 0 or (len(times) > 0 and times[row] != times[row - 1])
        for feature in range(split if is_new or not shared else 0):
            key = contexts[found, feature] = _pick(cells, plan, 1 + row, feature, False)[0]
            above = contexts[max(found - 1, 0), feature]
            is_new = is_new or not _is_same(key, above, plan[feature, _IS_BAG], tokens)
        found += is_new
        context_of[row] = found - 1
        is_listed = len(item_of) > 0 and item_of[row] > 0
        for feature in range(keys.shape[1]):
            keys[row, feature] = _pick(cells, plan, 1 + row, split + feature, is_listed)[0]
        if is_listed and plan[_ROLES, _IS_EMBEDDED]:
            keys[row, plan[_ROLES, _ITEM] - split] = ABSENT  # its vector is in the catalogue too
    return 2 * found + some_absent


@kernel
def _trace(cells: Ints, plan: Ints, split: int, item_of: Indices, out: NDArray[np.uint8]) -> None:
    """`out` is [rows, fields]; `item_of` is [rows], or empty."""
    for row in range(len(out)):
        is_listed = len(item_of) > 0 and item_of[row] > 0
        for field in range(out.shape[1]):
            of_item = is_listed and split <= field < out.shape[1] - 2
            out[row, field] = _pick(cells, plan, 1 + row, field, of_item)[1].value


class Resolver:
    def __init__(
        self,
        signature: Signature,
        fixed: Mapping[int, int],
        side_tables: SideTables = NO_SIDE_TABLES,
        as_logged: bool = False,
        leaves_out: bool = True,
        counts: CountSource | None = None,
    ) -> None:
        """`fixed` has the key of each `serve_as` that applies, by its feature's place.

        A counted feature must be fixed or given. `counts` then has the last word.
        """
        features, self._names = signature.features, [each.name for each in signature.fields]
        self._split = split = sum(feature.context for feature in features)
        self._width = len(features) - split
        self._is_bag = np.array([feature.is_bag for feature in features])
        self._catalog, self._users = side_tables
        self._vectors = self._catalog.vectors if self._catalog else None
        self._clock = Clock(signature) if signature.clock else None
        has_matches = any(each.item_in for each in features)
        self._matches = Matches(features, signature.item or "") if has_matches else None
        self._has_now = bool(signature.clock and signature.clock.timezone and not as_logged)
        self._leaves_out, self._counts = leaves_out, counts if signature.counting else None

        places = signature.places(as_logged)
        self._item = places.get(signature.item or "", -1)
        self._user = places.get(signature.user or "", -1)
        supplied = {name for each in side_tables if each for name in each.supplies}
        supplied = supplied - {signature.user} | ({self._names[-1]} if self._has_now else set())
        expected = {at for name, at in places.items() if name not in supplied}
        plan = [
            (
                fixed.get(at, 0),
                each.is_bag,
                at in expected,
                ABSENT if self._users and at < split else MISSING,
            )
            for at, each in enumerate(signature.fields)
        ]
        roles = self._item, signature.id_place, self._vectors is not None, 0
        self._plan = np.array([*plan, roles], np.int64)

    def resolve(self, given: Given, traced: bool = False) -> Resolution:
        cells, tokens, plan, split = given.cells, given.tokens, self._plan, self._split
        item_of, user_of, kept, times, now = NO_ROWS, NO_ROWS, None, _NO_TIMES, None
        if self._catalog is not None:
            cells, item_of, kept = self._locate_items(cells)
        rows = len(cells) - 1
        if self._clock is not None:
            times, now = np.empty(rows, _KEY), round(time.time(), 3) if self._has_now else None
            _row_times(cells, plan, np.nan if now is None else now, times)
        contexts, keys = np.empty((rows, split), _KEY), np.empty((rows, self._width), _KEY)
        context_of = np.empty(rows, _INDEX)
        outcome = _resolve(cells, tokens, plan, item_of, times, contexts, context_of, keys)
        if outcome < 0:
            raise RequestError(
                f"context.{self._names[~outcome]}: the candidates have this feature too; "
                "give it in one place"
            )
        if outcome >> 1 < rows:
            contexts = contexts[: outcome >> 1]
        if self._users is not None:
            user_of = self._users.locate(contexts, self._user)
            tokens = self._users.fill(contexts, user_of, tokens)
        if self._catalog is not None:
            tokens = self._catalog.fill(keys, item_of, tokens)
        if self._clock is not None:
            self._clock.derive(times, contexts, context_of, keys)
        if self._matches is not None:
            self._matches.derive(contexts, context_of, keys, tokens)
        absent = self._absent(given.cells) if outcome & 1 and len(given.cells) > 1 else ()
        if self._counts and not self._counts.fill(times, contexts, context_of, keys, tokens):
            absent = [*absent, "counts"]

        vectors, trace = self._vectors, None
        batch = FeatureBatch(
            self._is_bag,
            contexts,
            context_of,
            keys,
            tokens,
            vectors,
            item_of if vectors else NO_ROWS,
        )
        if traced:
            trace = Trace(
                np.empty(cells[1:].shape, np.uint8),
                item_of,
                user_of[context_of] if self._users else NO_ROWS,
                now,
            )
            _trace(cells, plan, split, item_of, trace.sources)
        return Resolution(batch, absent, kept, trace, times)

    def _locate_items(self, cells: Ints) -> tuple[Ints, Indices, list[int] | None]:
        assert self._catalog
        item_of, kept = np.empty(len(cells) - 1, _INDEX), None
        if _locate_items(cells, self._plan, self._split, *self._catalog.index, item_of):
            is_kept = item_of != _LEFT_OUT
            if self._leaves_out:
                cells, item_of = cells[np.r_[True, is_kept]], item_of[is_kept]
                kept = np.flatnonzero(is_kept).tolist()
            else:
                item_of[~is_kept] = 0
        item_of.setflags(write=False)
        return cells, item_of, kept

    def _absent(self, cells: Ints) -> Sequence[str]:
        is_given = np.any(cells, axis=0)
        if self._item >= 0:
            is_given[self._item] |= is_given[self._plan[_ROLES, _ID]]
        lacking = (self._plan[:_ROLES, _IS_EXPECTED] > is_given).nonzero()[0].tolist()
        return [self._names[at] for at in lacking]

"""Keys to codes: which rows of its embedding table a value stands for.

A code is an `index` and an `amount`:

| amount        | The value's vector                                          |
|---------------|-------------------------------------------------------------|
| 0             | row `index`                                                 |
| under 1       | rows `index` and `index + 1`, blended (a number)            |
| 1 or more     | the sum of `amount` rows, listed in `rows` from `index` on, |
|               | over the root of `amount`: as large as one row, on average  |

A vector's `amount` is its length, and `rows` has the float32 bits of a weight for each of its
table's rows from `FIRST_ROW` on, in place of their numbers.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..native.kernel import Floats, Indices, Ints, kernel
from ..native.memory import float_of
from .batch import FeatureBatch, count_tokens
from .feature import Feature
from .index import bucket_count, find, prefetch_bucket, prefetch_key, sorted_index
from .keys import ABSENT, CATEGORY, KINDS, MISSING, NUMBER, VECTOR, key_number, key_span

NO_ROW, MISSING_ROW, UNKNOWN_ROW, FIRST_ROW = -1, 0, 1, 2
_CACHED_KEYS = 256
"""A vocabulary no larger stays in the CPU's cache unaided."""
_FARTHEST = 8.0
"""A vector's element counts as no more than this many standard deviations from its centre."""
# A feature's row of the plan. The last two say where its part of each array starts.
_KIND, _SIZE, _FIRST_KEY, _FIRST_BUCKET = range(4)


class Codes(NamedTuple):
    index: Indices  # type: ignore[assignment]
    """[rows, features]; `NO_ROW` for an absent value."""
    amount: Floats
    """[rows, features]"""
    rows: Indices

    def take(self, which: slice | Ints | Indices) -> Codes:
        return Codes(self.index[which], self.amount[which], self.rows)

    def padded(self, column: int) -> Ints:
        """A list or text feature's table rows, [rows, longest], padded with -1."""
        index, count = self.index[:, column, None], self.amount[:, column, None].astype(np.int64)
        place = np.arange(count.max(initial=1))
        listed = np.append(self.rows, 0).take(index + place, mode="clip")
        return np.where(place < np.maximum(count, 1), np.where(count > 0, listed, index), -1)

    def weights(self, column: int, length: int) -> Floats:
        """A vector feature's share of each row of its table, [rows, 2 + length]."""
        index, is_there = self.index[:, column], self.amount[:, column] > 0
        weights = np.zeros((len(index), FIRST_ROW + length), np.float32)
        listed = self.rows[index[is_there, None] + np.arange(length)].view(np.float32)
        weights[is_there, FIRST_ROW:] = listed / np.float32(length**0.5)
        weights[~is_there, index[~is_there]] = 1
        return weights

    def states(self) -> NDArray[np.uint8]:
        """[rows, features]: `MISSING_ROW`, `UNKNOWN_ROW`, or `FIRST_ROW` for a known value."""
        states = np.where(self.amount > 0, FIRST_ROW, np.minimum(self.index, FIRST_ROW))
        return states.astype(np.uint8)


@kernel
def _between_knots(key: int, knots: Ints, size: int) -> tuple[int, float]:
    """The last of `size` knots, at least one, that a number reaches, and its way to the next."""
    x, low, left = math.asinh(key_number(key)), 0, size
    while left > 1:
        half = left >> 1
        low += half * (float_of(knots[low + half]) <= x)
        left -= half
    below = float_of(knots[low])
    if x <= below or low == size - 1:
        return low, 0.0
    return low, min((x - below) / (float_of(knots[low + 1]) - below), 0.9999999)


@kernel
def _look_up(
    keys: Ints,
    tokens: Ints,
    plan: Ints,
    all_known: Ints,
    all_buckets: Indices,
    index: Indices,
    amount: Floats,
    rows: Indices,
) -> int:
    """Fill the codes of `keys`, which has a column for each row of `plan`, as `index` and `amount`
    do. `rows` has room for every token that `keys` names; the number used is returned."""
    used = 0
    for feature in range(len(plan)):
        buckets = all_buckets[plan[feature, _FIRST_BUCKET] :]
        for row in range(len(keys) if plan[feature, _SIZE] > _CACHED_KEYS else 0):
            prefetch_bucket(keys[row, feature], buckets, plan[feature, _SIZE])
    for feature in range(len(plan)):
        kind, size = plan[feature, _KIND], plan[feature, _SIZE]
        known = all_known[plan[feature, _FIRST_KEY] :]
        buckets = all_buckets[plan[feature, _FIRST_BUCKET] :]
        for row in range(len(keys) if kind == CATEGORY and size > _CACHED_KEYS else 0):
            prefetch_key(keys[row, feature], known, buckets, size)
        for row in range(len(keys)):
            key, share = keys[row, feature], 0.0
            if ABSENT <= key <= MISSING:
                at = NO_ROW if key == ABSENT else MISSING_ROW
            elif kind == CATEGORY:
                at = FIRST_ROW + find(key, known, buckets, size)
            elif kind == NUMBER:
                at, share = _between_knots(key, known, size)
                at += FIRST_ROW
            elif kind == VECTOR:
                first, last = key_span(key)
                at, share = used, last - first
                for each in range(
                    last - first
                ):  # `known` has each element's centre, then its scale
                    offset = float_of(tokens[first + each]) - float_of(known[each])
                    weight = offset * float_of(known[last - first + each])
                    rows[used] = np.float32(min(max(weight, -_FARTHEST), _FARTHEST)).view(np.int32)
                    used += 1
            else:
                at = used
                first, last = key_span(key)
                for token in range(first, last):
                    found = find(tokens[token], known, buckets, size)
                    rows[used] = FIRST_ROW + found
                    used += found >= 0
                share = used - at
                at = at if share else UNKNOWN_ROW
            index[row, feature], amount[row, feature] = at, share
    return used


class Vocabulary:
    """Every feature's sorted keys (for a number, its knots), end to end."""

    def __init__(self, features: Sequence[Feature], keys: Ints, buckets: Indices) -> None:
        self.features = features
        self._keys, self._buckets = keys.view(np.ndarray), buckets.view(np.ndarray)
        self._keys.flags.writeable = self._buckets.flags.writeable = False
        self.arrays: list[np.ndarray] = [self._keys, self._buckets]
        plan, start, first_bucket = [], 0, 0
        for feature in features:
            size = feature.known + len(feature.knots)
            plan.append((KINDS[feature.type], size, start, first_bucket))
            start += size + 1
            first_bucket += bucket_count(feature.known)
        self._plan = np.array(plan, np.int64)
        self._is_bag = np.array([feature.is_bag for feature in features])

    @classmethod
    def build(cls, features: Sequence[Feature], known: Sequence[Ints]) -> Self:
        """`known` has each feature's sorted keys; a number has none."""
        keys, buckets = [], []
        for feature, hashes in zip(features, known, strict=True):
            ended, starts = sorted_index(hashes)
            keys += [np.array(feature.knots, np.float64).view(np.int64), ended]
            buckets.append(starts)
        return cls(features, np.concatenate(keys), np.concatenate(buckets))

    @classmethod
    def load(
        cls, features: Sequence[Feature], folder: Path, mode: Literal["r"] | None = "r"
    ) -> Self:
        keys = np.load(folder / "vocabulary.npy", mode)
        return cls(features, keys, np.load(folder / "vocabulary-index.npy", mode))

    def save(self, folder: Path) -> None:
        np.save(folder / "vocabulary.npy", self._keys)
        np.save(folder / "vocabulary-index.npy", self._buckets)

    def known(self, column: int) -> Ints:
        start = self._plan[column, _FIRST_KEY]
        return self._keys[start : start + self.features[column].known]

    def look_up(self, keys: Ints, tokens: Ints, columns: slice = slice(None)) -> Codes:
        """`keys` is [rows, the features at `columns`]."""
        index, amount = np.empty(keys.shape, np.int32), np.empty(keys.shape, np.float32)
        rows = np.empty(count_tokens(keys, self._is_bag[columns]) if len(tokens) else 0, np.int32)
        plan = self._plan[columns]
        used = _look_up(keys, tokens, plan, self._keys, self._buckets, index, amount, rows)
        return Codes(index, amount, rows[:used])

    def codes(self, batch: FeatureBatch) -> Codes:
        """Of every feature, for each row."""
        keys = batch.by_row()
        keys.setflags(write=False)  # as a batch's are, so that one compiled kernel serves both
        return self.look_up(keys, batch.tokens)

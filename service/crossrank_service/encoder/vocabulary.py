"""Keys to codes: which rows of its embedding table a value stands for.

A code is an `index` and an `amount`:

| amount        | The value's vector                                          |
|---------------|-------------------------------------------------------------|
| 0             | row `index`                                                 |
| under 1       | rows `index` and `index + 1`, blended (a number)            |
| 1 or more     | the sum of `amount` rows, listed in `rows` from `index` on, |
|               | over the root of `amount`: as large as one row, on average  |
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .feature import Feature
from .jit import Floats, Indices, Ints, address, float_of, kernel, prefetch, word_at
from .keys import ABSENT, CATEGORY, KINDS, LIST, MISSING, NUMBER, bag_span, key_number

NO_ROW, MISSING_ROW, UNKNOWN_ROW, FIRST_ROW = -1, 0, 1, 2
_END = np.iinfo(np.int64).max
_BUCKETS_PER_KEY = 2


class Codes(NamedTuple):
    index: Indices  # type: ignore[assignment]
    amount: Floats
    rows: Indices

    def take(self, which: slice | Ints) -> "Codes":
        return Codes(self.index[which], self.amount[which], self.rows)

    def padded(self, column: int) -> Ints:
        """A list or text feature's table rows, [rows, longest], padded with -1."""
        index, count = self.index[:, column, None], self.amount[:, column, None].astype(np.int64)
        place = np.arange(max(count.max(), 1))
        listed = np.append(self.rows, 0).take(index + place, mode="clip")
        return np.where(place < np.maximum(count, 1), np.where(count > 0, listed, index), -1)


def sorted_index(keys: Ints) -> tuple[Ints, Indices]:
    """Sorted hashes with an end mark, and for each equal slice of the hash range its first key.

    Hashes are uniform, so a search starts at most a key or two early. Unlike a dictionary, the
    two arrays are memory-mapped: workers share them, and loading ten million costs nothing.
    """
    buckets = _BUCKETS_PER_KEY * len(keys) + 1
    counts = np.bincount(((keys - 2) >> 31) * buckets >> 31, minlength=buckets)
    return np.append(keys, _END), (np.cumsum(counts) - counts).astype(np.int32)


@kernel
def _bucket(key: int, size: int) -> int:
    return (max(key - 2, 0) >> 31) * (_BUCKETS_PER_KEY * size + 1) >> 31


@kernel
def approach(
    keys_wanted: Ints, keys: Ints, buckets: Indices, start: int, first_bucket: int, size: int
) -> None:
    """Fetch what `find` will read. With no branch to mispredict, these cache misses overlap."""
    for row in range(len(keys_wanted)):
        prefetch(
            address(keys) + 8 * (start + buckets[first_bucket + _bucket(keys_wanted[row], size)])
        )


@kernel
def find(key: int, keys: Ints, buckets: Indices, start: int, first_bucket: int, size: int) -> int:
    """The place of `key` among the `size` keys from `start`, or -1."""
    at = start + buckets[first_bucket + _bucket(key, size)]
    at += keys[at] < key  # without a branch: this is the step that would be mispredicted
    while keys[at] < key:
        at += 1
    return at - start if keys[at] == key else -1


@kernel
def _between_knots(key: int, knots: Ints, start: int, size: int) -> tuple[int, float]:
    x, low = math.asinh(key_number(key)), start
    left = size
    while left > 1:
        half = left >> 1
        low += half * (float_of(knots[low + half]) <= x)
        left -= half
    below = float_of(knots[low])
    if x <= below or low == start + size - 1:
        return low - start, 0.0
    return low - start, min((x - below) / (float_of(knots[low + 1]) - below), 0.9999999)


@kernel
def _count_tokens(cells: Ints, plan: Ints) -> int:
    total = 0
    for feature in range(len(plan)):
        for row in range(len(cells) if plan[feature, 1] >= LIST else 0):
            start, end = bag_span(cells[row, plan[feature, 0]])
            total += (end - start) >> 3
    return total


@kernel
def _look_up(
    cells: Ints,
    plan: Ints,
    keys: Ints,
    buckets: Indices,
    index: Indices,
    amount: Floats,
    rows: Indices,
) -> int:
    used = 0
    for feature in range(len(plan)):
        column, kind, size = plan[feature, 0], plan[feature, 1], plan[feature, 2]
        start, first_bucket = plan[feature, 3], plan[feature, 4]
        if kind == CATEGORY:
            approach(cells[:, column], keys, buckets, start, first_bucket, size)
        for row in range(len(cells)):
            key, share = cells[row, column], 0.0
            if ABSENT <= key <= MISSING:
                at = NO_ROW if key == ABSENT else MISSING_ROW
            elif kind == CATEGORY:
                at = FIRST_ROW + find(key, keys, buckets, start, first_bucket, size)
            elif kind == NUMBER:
                at, share = _between_knots(key, keys, start, size)
                at += FIRST_ROW
            else:
                at = used
                first, last = bag_span(key)
                for token in range(first, last, 8):
                    found = find(word_at(token), keys, buckets, start, first_bucket, size)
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
        for column, feature in enumerate(features):
            size = feature.rows - FIRST_ROW
            plan.append((column, KINDS[feature.type], size, start, first_bucket))
            start += size + 1
            first_bucket += _BUCKETS_PER_KEY * feature.known + 1
        self._plan = np.array(plan, np.int64)
        self._has_bags = any(feature.is_bag for feature in features)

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
    def load(cls, features: Sequence[Feature], folder: Path) -> Self:
        keys = np.load(folder / "vocabulary.npy", mmap_mode="r")
        return cls(features, keys, np.load(folder / "vocabulary-index.npy", mmap_mode="r"))

    def save(self, folder: Path) -> None:
        np.save(folder / "vocabulary.npy", self._keys)
        np.save(folder / "vocabulary-index.npy", self._buckets)

    def known(self, column: int) -> Ints:
        start = self._plan[column, 3]
        return self._keys[start : start + self.features[column].known]

    def look_up(self, cells: Ints, columns: slice = slice(None)) -> Codes:
        plan = self._plan[columns]
        index = np.empty((len(cells), len(plan)), np.int32)
        amount = np.empty(index.shape, np.float32)
        rows = np.empty(_count_tokens(cells, plan) if self._has_bags else 0, np.int32)
        used = _look_up(cells, plan, self._keys, self._buckets, index, amount, rows)
        return Codes(index, amount, rows[:used])

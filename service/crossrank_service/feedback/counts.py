"""`Counts`: the decayed counts of every key, and the candidates whose events they already hold.

All of it is one array of words, so that a version's file, the copy that a machine's workers map,
and a snapshot are the same thing: a header, then the two tables.
"""

import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from ..native.kernel import Doubles
from .decay import FEED_FIELDS, HELD_UNTIL, LATEST, WHOLE_UNTIL
from .table import FULL, WAYS, Table, copy_keys

COUNTS_FILE = "counts.bin"
DEFAULT_MEMORY_MB = 2048

# The header, in words: these for the keys' table and again for the ids', the feed, and a cursor.
_BUCKETS, _WIDTH, _USED = range(3)
_FEED, _CURSOR, _HEADER = 8, 16, 32
_ID_WIDTH, _SHARES = 2, (0.75, 0.25)
"""Each table's share of the memory."""
_FEWEST_BUCKETS = 16

Allocate = Callable[[int], Doubles]
"""Gives so many words, all zero."""


class Counts:
    def __init__(self, words: Doubles) -> None:
        self.words = words
        self.feed = words[_FEED : _FEED + FEED_FIELDS]
        self.cursor = words[_CURSOR:_HEADER]
        """For whoever feeds it from a store. It starts as zeros."""
        tables, at = [], _HEADER
        for header in words[:6].reshape(2, 3):
            slots, width = int(header[_BUCKETS]) * WAYS, int(header[_WIDTH])
            keys, values = words[at : at + slots], words[at + slots : at + slots * (1 + width)]
            tables.append(Table(keys.view(np.int64), values.reshape(slots, width), header[_USED:]))
            at += slots * (1 + width)
        self.keys, self.ids = tables
        self.shapes = [(len(each.hashes) // WAYS, each.slots.shape[1]) for each in tables]
        """Each table's buckets and width."""

    @classmethod
    def empty(cls, width: int) -> Self:
        counts = cls._sized([(_FEWEST_BUCKETS, width), (_FEWEST_BUCKETS, _ID_WIDTH)], np.zeros)
        counts.feed[:] = -np.inf
        return counts

    @classmethod
    def _sized(cls, shapes: list[tuple[int, int]], allocate: Allocate) -> Self:
        words = allocate(_HEADER + sum(size * WAYS * (1 + width) for size, width in shapes))
        words[:6].reshape(2, 3)[:, :_USED] = shapes
        return cls(words)

    @classmethod
    def open(cls, path: Path, shared: bool = False) -> Self:
        """Unless `shared`, changes stay in this process, which copies only the pages it changes."""
        return cls(mapped(path, shared))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(self.words.data)

    def end_log(self) -> None:
        """What has been added is a whole log, so no event up to its end is to be added again."""
        self.feed[HELD_UNTIL] = self.feed[WHOLE_UNTIL] = self.feed[LATEST]

    def most_keys(self, limit: int) -> int:
        return WAYS * _most_buckets(limit, _SHARES[0], self.keys.slots.shape[1])

    def shapes_for(self, keys: int, ids: int, limit: int) -> list[tuple[int, int]]:
        """As `shapes`, to have room for so many more of each, within `limit` bytes."""
        shapes = []
        for table, more, share in zip((self.keys, self.ids), (keys, ids), _SHARES, strict=True):
            size, width = len(table.hashes) // WAYS, table.slots.shape[1]
            most = _most_buckets(limit, share, width)
            if (wanted := (table.used[0] + more) / (FULL * WAYS)) > size or size > most:
                size = most  # halved, so that the last step doubles it as the others do
                while size // 2 >= max(wanted, _FEWEST_BUCKETS):
                    size //= 2
            shapes.append((size, width))
        return shapes

    def with_room(self, keys: int, ids: int, limit: int, allocate: Allocate = np.zeros) -> Self:
        """Itself, or else a copy with room for so many more, within `limit` bytes."""
        if self.shapes_for(keys, ids, limit) == self.shapes:
            return self
        # A table that would soon need a copy of its own grows in this one.
        tables, soon = (
            (self.keys, self.ids),
            [int(each.used[0]) // 2 for each in (self.keys, self.ids)],
        )
        other = self._sized(self.shapes_for(max(keys, soon[0]), max(ids, soon[1]), limit), allocate)
        other.words[_FEED:_HEADER] = self.words[_FEED:_HEADER]
        for old, new in zip(tables, (other.keys, other.ids), strict=True):
            if len(old.hashes) == len(new.hashes):
                new.hashes[:], new.slots[:], new.used[:] = old
            else:
                copy_keys(old, new)
        return other


def _most_buckets(limit: int, share: float, width: int) -> int:
    return max(int((limit - 8 * _HEADER) * share) // (8 * WAYS * (1 + width)), 1)


def mapped(path: Path, shared: bool) -> Doubles:
    """A shared file has its pages mapped at once, or requests would wait for their faults."""
    flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0) if shared else mmap.MAP_PRIVATE
    with path.open("r+b" if shared else "rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, flags), np.float64)

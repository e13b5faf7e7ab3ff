"""A hash table in flat arrays, which one process writes while others read it without a lock.

A key may lie in either of two buckets, and goes into the emptier. Up to `FULL`, both are full for
less than one key in a hundred million. When they are, the key of least worth makes way, so a table
that may not grow forgets what matters least. A slot is never emptied, so a bucket has no holes.

This layout is part of the bundle format.
"""

import math
from typing import NamedTuple

from ..native.kernel import Doubles, Ints, kernel
from ..native.memory import address, fence, prefetch

WAYS, FULL = 8, 0.6
"""Slots in a bucket, whose keys fill one cache line; and the load at which a table should grow."""


class Table(NamedTuple):
    hashes: Ints
    """[buckets * WAYS]: positive 62-bit hashes, or 0 in an empty slot."""
    slots: Doubles
    """[buckets * WAYS, width]. Column 0 is a key's worth, and every column starts at -inf."""
    used: Doubles
    """[1]: how many slots are."""


@kernel
def _bucket(keys: Ints, key: int, choice: int) -> int:
    """The first slot of one of a key's two buckets."""
    return ((key >> 31 * choice & 0x7FFFFFFF) * (len(keys) // WAYS) >> 31) * WAYS


@kernel
def prefetch_buckets(keys: Ints, key: int) -> None:
    for choice in range(2):
        prefetch(address(keys) + 8 * _bucket(keys, key, choice))


@kernel
def slot_of(keys: Ints, key: int) -> int:
    """Or -1."""
    found = -1
    for choice in range(2):
        first = _bucket(keys, key, choice)
        for slot in range(first, first + WAYS):
            found = slot if keys[slot] == key else found
    return found


@kernel
def _room_for(table: Table, key: int) -> int:
    """An empty slot of the key's emptier bucket, or else the slot of least worth in the two."""
    keys, least = table.hashes, _bucket(table.hashes, key, 0)
    for way in range(WAYS):
        for choice in range(2):
            empty = _bucket(keys, key, choice) + way
            if keys[empty] == 0:
                return empty
    for choice in range(2):
        for slot in range(_bucket(keys, key, choice), _bucket(keys, key, choice) + WAYS):
            least = slot if table.slots[slot, 0] < table.slots[least, 0] else least
    return least


@kernel
def prefetch_slot(table: Table, key: int) -> None:
    """The one that `claim` will give, once `prefetch_buckets` has had time."""
    slot = slot_of(table.hashes, key)
    prefetch(address(table.slots[slot if slot >= 0 else _room_for(table, key)]))


@kernel
def claim(table: Table, key: int) -> int:
    """The key's slot, which it is given if it has none."""
    slot = slot_of(table.hashes, key)
    if slot < 0:
        slot = _room_for(table, key)
        table.used[0] += not table.hashes[slot]
        # In this order, a reader that finds its key before and after reading has that key's values.
        table.hashes[slot] = -1
        fence()
        for column in range(table.slots.shape[1]):
            table.slots[slot, column] = -math.inf
        fence()
        table.hashes[slot] = key
    return slot


@kernel
def copy_keys(source: Table, target: Table) -> None:
    """To a table of the same width that no one reads yet."""
    for old in range(len(source.hashes)):
        key = source.hashes[old]
        if key > 0:
            slot = _room_for(target, key)
            if not target.hashes[slot] or target.slots[slot, 0] < source.slots[old, 0]:
                target.used[0] += not target.hashes[slot]
                target.hashes[slot] = key
                for column in range(source.slots.shape[1]):
                    target.slots[slot, column] = source.slots[old, column]

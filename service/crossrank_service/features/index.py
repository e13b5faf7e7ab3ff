"""Finding a key among sorted keys.

Hashes are uniform, so a table of where each equal slice of their range begins lets a search start
at most a key or two early. Unlike a dictionary, both arrays are memory-mapped: workers share them,
and loading ten million keys costs nothing.
"""

import numpy as np

from ..native.kernel import Indices, Ints, kernel
from ..native.memory import address, prefetch

_END = np.iinfo(np.int64).max
_BUCKETS_PER_KEY = 2


def bucket_count(size: int) -> int:
    return _BUCKETS_PER_KEY * size + 1


def sorted_index(keys: Ints) -> tuple[Ints, Indices]:
    """Sorted hashes with an end mark that stops every search, and each bucket's first key."""
    buckets = bucket_count(len(keys))
    counts = np.bincount(((keys - 2) >> 31) * buckets >> 31, minlength=buckets)
    return np.append(keys, _END), (np.cumsum(counts) - counts).astype(np.int32)


@kernel
def _bucket(key: int, size: int) -> int:
    """In bounds for any hash, as those have 62 bits, and for the keys that stand for no value."""
    return (max(key - 2, 0) >> 31) * (_BUCKETS_PER_KEY * size + 1) >> 31


@kernel
def prefetch_bucket(key: int, buckets: Indices, size: int) -> None:
    """Fetch what `prefetch_key` will read. With a loop for each step, the cache misses overlap."""
    prefetch(address(buckets) + 4 * _bucket(key, size))


@kernel
def prefetch_key(key: int, keys: Ints, buckets: Indices, size: int) -> int:
    """Fetch what `find` will read, and return where that is."""
    at: int = buckets[_bucket(key, size)]
    prefetch(address(keys) + 8 * at)
    return at


@kernel
def find(key: int, keys: Ints, buckets: Indices, size: int) -> int:
    """The place of `key`, or -1. The arrays begin with a `sorted_index` of `size` keys."""
    at: int = buckets[_bucket(key, size)]
    at += keys[at] < key  # without a branch: this is the step that would be mispredicted
    while keys[at] < key:
        at += 1
    return at if keys[at] == key else -1

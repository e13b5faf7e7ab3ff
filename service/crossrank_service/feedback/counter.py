"""`Counter`: one model's counts. Requests read them as features, and events add to them."""

import hashlib
import math
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ..features.counted import Counting
from ..features.keys import MISSING, key_number
from ..inputs.signature import Signature
from ..native.kernel import Doubles, Indices, Ints, kernel
from ..native.memory import address, prefetch
from .counts import COUNTS_FILE, DEFAULT_MEMORY_MB, Counts
from .decay import HELD_UNTIL, add_to_feed, add_to_key, is_live, read_key, slot_width
from .keys import NO_KEY, hash_keys, key_parts
from .table import Table, claim, prefetch_buckets, prefetch_slot, slot_of

_NOTHING = Counting(keys=(), half_lives=(), priors=(), delay=0, stale_after=math.inf)
# A slot of the ids' table: when it was last named, and a bit for each kind of event that it has had
# with, above those, the tag of the version that predicted it.
_TIME, _FLAGS = range(2)
_TAG_SHIFT = 17
_AHEAD = 8


class Events(NamedTuple):
    """One row for each candidate of each event."""

    times: Doubles
    kinds: Ints
    """0 for an impression, or 1 + the place of a label."""
    hashes: Ints
    """[rows, keys]"""
    ids: Ints
    """As `candidate_ids` gives them."""
    tags: Ints
    """For an impression that came with its probabilities, 32 bits for their version; or 0."""


class Counter:
    """Any threads may read, while one adds. A model that counts nothing has only the ids."""

    def __init__(self, signature: Signature, counts: Counts | None = None) -> None:
        self.counting = counting = signature.counting or _NOTHING
        self.parts = key_parts(signature.features, counting.keys)
        self.counts = counts or Counts.empty(
            slot_width(len(counting.half_lives), len(signature.labels))
        )
        self.per = 1 / np.array(counting.half_lives, np.float64)
        self.priors = np.array(counting.priors, np.float64)
        places = list(signature.counted.values())
        self._firsts = np.array(places[:: len(places) // len(counting.keys)] if places else [], int)
        by_name = {each.name: each for each in signature.features}
        rules = [
            [(name, by_name[name].type, by_name[name].matching) for name in key]
            for key in counting.keys
        ]
        meaning = repr((rules, counting.half_lives, list(signature.labels)))
        self.name = hashlib.sha256(meaning.encode()).hexdigest()[:16]
        """The same for all models whose counts mean the same, and so can share them."""

    @classmethod
    def of_version(cls, signature: Signature, folder: Path, mapped: bool = True) -> Self:
        """With the counts as the version's log ended. `mapped` is as for a `ModelVersion`."""
        if not signature.counting:
            return cls(signature)
        file = folder / COUNTS_FILE
        return cls(signature, Counts.open(file) if mapped else Counts(np.fromfile(file)))

    def fill(
        self, times: Ints, contexts: Ints, context_of: Indices, keys: Ints, tokens: Ints
    ) -> bool:
        """As `resolution.CountSource`."""
        counts, scratch = self.counts, np.empty((2, len(keys), len(self._firsts)), np.int64)
        return _fill(
            times, contexts, context_of, keys, tokens, self.parts, self._firsts, scratch,
            *counts.keys, counts.feed, self.per, self.priors, self.counting.stale_after,
        )  # fmt: skip

    def make_room(self, rows: int) -> None:
        """In this process's own memory."""
        self.counts = self.counts.with_room(rows * len(self._firsts), rows, DEFAULT_MEMORY_MB << 20)

    def add(self, events: Events) -> tuple[Ints, Ints]:
        """Count those that are new, once there is room for them.

        Returns, for each row, 1 if it was new; and what it makes known of a prediction's outcome:
        the tag, with a bit below it for each kind of event that is now to be set against it.
        """
        counts, out = self.counts, np.zeros((2, len(events.ids)), np.int64)
        stale_after = self.counting.stale_after
        _add(events, counts.keys, counts.ids, counts.feed, self.per, stale_after, out[0], out[1])
        return out[0], out[1]

    def remember(self, ids: Ints, times: Doubles, kinds: Ints) -> None:
        """These candidates of a log have been counted, with a bit in `kinds` for each event."""
        self.counts = self.counts.with_room(0, len(ids), DEFAULT_MEMORY_MB << 20)
        _remember(self.counts.ids, ids, times, kinds)


def outcomes_by_tag(outcomes: Ints, kind: int) -> Ints:
    """The tag of each of `Counter.add`'s outcomes that has this kind of event."""
    return outcomes[outcomes >> kind & 1 > 0] >> _TAG_SHIFT


@kernel
def _fill(
    times: Ints,
    contexts: Ints,
    context_of: Indices,
    keys: Ints,
    tokens: Ints,
    parts: Ints,
    firsts: Ints,
    scratch: Ints,
    table_keys: Ints,
    values: Doubles,
    used: Doubles,
    feed: Doubles,
    per: Doubles,
    priors: Doubles,
    stale_after: float,
) -> bool:
    """`firsts` has the place of each key's first feature, and `scratch` is [2, rows, keys].

    A large table's slots are far apart, so each step is taken for all rows before the next.
    """
    table, hashes, slots = Table(table_keys, values, used), scratch[0], scratch[1]
    split, any_live = contexts.shape[1], False
    hash_keys(contexts, context_of, keys, tokens, parts, hashes)
    for step in range(3):
        for row in range(len(keys)):
            time = math.nan if times[row] == MISSING else key_number(times[row])
            if step == 2 and not is_live(feed, time, stale_after, priors[0]):
                continue
            any_live |= step == 2
            is_first = row == 0 or context_of[row] != context_of[row - 1]
            for number in range(len(firsts)):
                key, first = hashes[row, number], firsts[number]
                if first < split and not is_first:
                    continue
                if step == 0:
                    prefetch_buckets(table_keys, key)
                elif step == 1:
                    slots[row, number] = slot = slot_of(table_keys, key)
                    prefetch(address(values[max(slot, 0)]))
                else:
                    out = (
                        contexts[context_of[row], first:]
                        if first < split
                        else keys[row, first - split :]
                    )
                    read_key(table, key, slots[row, number], time, per, priors, out)
    return any_live or not len(keys)


@kernel
def _add(
    events: Events,
    table: Table,
    ids: Table,
    feed: Doubles,
    per: Doubles,
    stale_after: float,
    is_new: Ints,
    outcomes: Ints,
) -> None:
    """The last two have a zero for each row."""
    for row in range(len(is_new)):
        if row + _AHEAD < len(is_new):
            prefetch_buckets(ids.hashes, events.ids[row + _AHEAD])
            for key in events.hashes[row + _AHEAD]:
                prefetch_buckets(table.hashes, key)
        if row + _AHEAD // 2 < len(is_new):
            prefetch_slot(ids, events.ids[row + _AHEAD // 2])
            for key in events.hashes[row + _AHEAD // 2]:
                prefetch_slot(table, key)
        time, kind = events.times[row], events.kinds[row]
        if time <= feed[HELD_UNTIL]:
            continue
        seen = ids.slots[claim(ids, events.ids[row])]
        flags = int(max(seen[_FLAGS], 0))
        if flags >> kind & 1:
            continue
        flags |= 1 << kind | events.tags[row] << _TAG_SHIFT
        seen[_TIME], seen[_FLAGS], is_new[row] = max(seen[_TIME], time), flags, 1
        if flags >> _TAG_SHIFT:  # an impression brings the clicks that came before it
            outcomes[row] = flags >> _TAG_SHIFT << _TAG_SHIFT | 1 << kind if kind else flags
        add_to_feed(feed, time, kind, 1.0, stale_after)
        for key in events.hashes[row]:
            if key != NO_KEY:
                add_to_key(table, key, time, kind, 1.0, per)


@kernel
def _remember(table: Table, ids: Ints, times: Doubles, kinds: Ints) -> None:
    for row in range(len(ids)):
        seen = table.slots[claim(table, ids[row])]
        seen[_TIME], seen[_FLAGS] = times[row], int(max(seen[_FLAGS], 0)) | kinds[row]

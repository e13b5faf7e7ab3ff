"""A log's own rows as feedback: each row gets the counts that a server would have had for it.

The rows' times, keys and outcomes are sorted by time, counted in that order, and their features
sorted back into the order of the files. So memory holds the counts, and not the log.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..features.keys import MISSING, key_numbers
from ..features.times import DAY
from ..inputs.columns import ColumnReader
from ..inputs.labels import OutcomeReader
from ..inputs.log_table import LogTable
from ..inputs.side_table import SideTables
from ..inputs.signature import Signature
from ..native.kernel import Doubles, Ints, kernel
from ..tables.reader import RowBatch
from .counter import Counter
from .counts import COUNTS_FILE, DEFAULT_MEMORY_MB, Counts
from .decay import HELD_UNTIL, LATEST, add_to_feed, add_to_key, is_live, read_key
from .keys import NO_KEY, candidate_ids, hashes_of, key_parts
from .sorting import Sorter
from .table import Table, slot_of

_CHUNK_ROWS = 8192
_REMEMBERED_ROWS = 500_000
"""A click may follow its row by hours, and so come after the log's end. The last rows' ids are
kept, so that a server knows such a click for one that the log holds."""

Attach = Callable[[RowBatch], RowBatch]


class Replayed(NamedTuple):
    """The counts of one table's rows."""

    names: Sequence[str]
    features: Sorter

    def cursor(self) -> Attach:
        """Takes the table's batches in order, and gives each with its counts as more columns."""
        chunks, left = self.features.chunks(_CHUNK_ROWS), np.empty(0, self.features.dtype)

        def attach(rows: RowBatch) -> RowBatch:
            nonlocal left
            parts = [left]
            while sum(map(len, parts)) < len(rows):
                if (more := next(chunks, None)) is None:
                    raise DataError(f"{rows.place(0)}: the file grew while it was being read")
                parts.append(more)
            own, left = np.split(np.concatenate(parts), [len(rows)])
            numbers = key_numbers(np.ascontiguousarray(own["keys"].T))
            columns = (pa.array(each, from_pandas=True) for each in numbers)
            return replace(rows, columns=rows.columns | dict(zip(self.names, columns, strict=True)))

        return attach


class History:
    """The events that some tables' rows stand for."""

    def __init__(self, keys: Sequence[Sequence[str]], labels: Sequence[str]) -> None:
        self._keys, self._labels, self._ends = keys, labels, [0]
        fields = [("time", "f8"), ("row", "i8"), ("id", "i8"), ("hashes", "i8", (len(keys),))]
        self._rows = Sorter(np.dtype([*fields, ("weights", "f8", (1 + len(labels),))]), "time")
        self.totals = np.zeros(1 + len(labels))
        """Of impressions, and of each label."""

    def add(
        self,
        table: LogTable,
        signature: Signature,
        side_tables: SideTables,
        outcomes: OutcomeReader,
        negative_keep_rate: float,
    ) -> None:
        """`outcomes` reads the main label, and those of the others that the table has."""
        assert signature.clock
        reader = ColumnReader(signature, side_tables, as_logged=True)
        parts = key_parts(signature.features, self._keys)
        item = reader.places.get(signature.item or "")
        wanted = {signature.clock.name, signature.item, signature.user}.union(*self._keys)
        names = [name for name in table.columns if name in wanted]
        for rows in table.batches([*outcomes.columns, *table.request_columns, *names]):
            resolution, read = reader.resolve(rows), outcomes.read(rows)
            records = np.zeros(len(rows), self._rows.dtype)
            records["time"] = np.nan_to_num(key_numbers(resolution.times), nan=-np.inf)
            records["row"] = len(self._rows) + np.arange(len(rows))
            records["hashes"] = hashes = hashes_of(resolution.batch, parts)
            if (requests := table.requests(rows)) is not None:
                items = requests if item is None else resolution.batch.by_row()[:, item]
                records["id"] = candidate_ids(requests, hashes, items)
            for at, name in enumerate(outcomes.labels):
                positive, negative = read.counts(at, negative_keep_rate)
                records["weights"][:, 1 + self._labels.index(name)] = positive
                records["weights"][:, 0] += (positive + negative) * (at == 0)
            # One mistyped year would otherwise be the log's end, and no later event would count.
            records["weights"][~np.isfinite(records["time"]) | (records["time"] > _tomorrow())] = 0
            self.totals += records["weights"].sum(axis=0)
            self._rows.add(records)
        self._ends.append(len(self._rows))

    def times(self) -> Iterator[Doubles]:
        """Of the rows that count, in order."""
        chunks = self._rows.chunks(_CHUNK_ROWS)
        return (each["time"][each["weights"][:, 0] > 0] for each in chunks)

    def replay(self, signature: Signature, start: Counts | None) -> tuple[list[Replayed], Counts]:
        """Each table's counts, and the counts as the last row leaves them.

        They go on from `start`. Rows from before its end would find their own labels there, so
        those are counted from nothing.
        """
        counter, names = Counter(signature), list(signature.counted)
        dtype = np.dtype([("row", "i8"), ("keys", "i8", (len(names),))])
        found = [Replayed(names, Sorter(dtype, "row")) for _ in self._ends[1:]]
        events, waiting = self._rows.chunks(_CHUNK_ROWS), np.empty(0, self._rows.dtype)

        timing = counter.counting.delay, counter.counting.stale_after

        def advance(rows: np.ndarray, until: float) -> Ints:
            """The features of `rows`, with every event that a row at `until` would see added."""
            nonlocal waiting
            out, done = np.full((len(rows), len(names)), MISSING), 0
            while True:
                counter.counts = counts = counter.counts.with_room(
                    waiting["hashes"].size, 0, DEFAULT_MEMORY_MB << 20
                )
                more = None if len(waiting) else next(events, None)
                if more is not None:
                    waiting = more
                    continue
                read, added = _replay(
                    rows[done:], waiting, until, counts.keys, counts.feed,
                    counter.per, counter.priors, *timing, out[done:],
                )  # fmt: skip
                is_last = added < len(waiting) or not len(waiting)
                done, waiting = done + read, waiting[added:]
                if is_last:
                    return out

        for chunk in self._rows.chunks(_CHUNK_ROWS):
            cut = np.searchsorted(chunk["time"], start.feed[HELD_UNTIL], "right") if start else 0
            for is_after, rows in enumerate(np.split(chunk, [cut])):
                if start and is_after and len(rows):
                    counter.counts, start = start, None
                if len(rows):
                    records = np.empty(len(rows), dtype)
                    records["row"], records["keys"] = rows["row"], advance(rows, rows["time"][-1])
                    table_of = np.searchsorted(self._ends, rows["row"], "right") - 1
                    for at, each in enumerate(found):
                        each.features.add(records[table_of == at])
        counter.counts = start or counter.counts
        advance(waiting[:0], math.inf)
        self._remember_the_last(counter)
        counter.counts.end_log()
        return found, counter.counts

    def _remember_the_last(self, counter: Counter) -> None:
        left, ids = len(self._rows), counter.counts.ids
        ids.hashes[:] = ids.used[:] = 0  # those of an earlier log are from before this one's end
        for chunk in self._rows.chunks(_CHUNK_ROWS):
            left -= len(chunk)
            is_late = chunk["time"] > counter.counts.feed[LATEST] - DAY
            if left < _REMEMBERED_ROWS and len(rows := chunk[is_late & (chunk["id"] > 0)]):
                kinds = (rows["weights"] > 0) @ (1 << np.arange(1 + len(self._labels)))
                counter.remember(rows["id"].copy(), rows["time"].copy(), kinds)


def _tomorrow() -> float:
    return time.time() + DAY


@kernel
def _replay(
    rows: np.ndarray,
    events: np.ndarray,
    until: float,
    table: Table,
    feed: Doubles,
    per: Doubles,
    priors: Doubles,
    delay: float,
    stale_after: float,
    out: Ints,
) -> tuple[int, int]:
    """Go through both in order of time, and return how many of each were taken.

    It stops where `events` run out, unless there were none. `out` is [rows, counted features].
    """
    added, width = 0, len(per) * (1 + 2 * len(priors)) + 2
    for row in range(len(rows) + 1):
        now = rows[row]["time"] if row < len(rows) else until
        while added < len(events):
            event = events[added]
            if not (event["time"] <= now - delay and event["time"] < now):
                break
            for kind in range(1 + len(priors) if event["time"] > feed[HELD_UNTIL] else 0):
                weight = event["weights"][kind]
                if weight > 0:
                    add_to_feed(feed, event["time"], kind, weight, stale_after)
                    for key in event["hashes"]:
                        if key != NO_KEY:
                            add_to_key(table, key, event["time"], kind, weight, per)
            added += 1
        if row == len(rows) or 0 < added == len(events):
            return row, added
        if now > -math.inf and is_live(feed, now, stale_after, priors[0]):
            for number, key in enumerate(rows[row]["hashes"]):
                slot = slot_of(table.hashes, key)
                read_key(table, key, slot, now, per, priors, out[row, number * width :])
    return len(rows), added


def replayed(
    table: LogTable,
    signature: Signature,
    side_tables: SideTables,
    outcomes: OutcomeReader,
    negative_keep_rate: float,
    version: Path,
) -> Replayed | None:
    """A labelled table's counts, going on from a version's; None if it has them, or needs none."""
    if not signature.counting or signature.counted.keys() <= set(table.columns):
        return None
    history = History(signature.counting.keys, signature.labels)
    history.add(table, signature, side_tables, outcomes, negative_keep_rate)
    return history.replay(signature, Counts.open(version / COUNTS_FILE))[0][0]

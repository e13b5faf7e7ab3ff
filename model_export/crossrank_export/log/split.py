"""Which rows of a log are for validation."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from crossrank_service.bundle.config import DataConfig
from crossrank_service.encoder.columns import as_numbers, group_keys, located
from crossrank_service.encoder.feature import Feature
from crossrank_service.encoder.hashing import mix
from crossrank_service.encoder.jit import Floats, Ints, kernel, shift_right, word_at
from crossrank_service.encoder.keys import Keys, bag_span
from crossrank_service.errors import DataError
from crossrank_service.tables.reader import Batch, Table

Mask = NDArray[np.bool_]
Split = Callable[[Batch, Keys, Floats], Mask]
"""Takes a log's batches in order, each with its keys and labels. Make a new one for each pass."""

_ONE_IN = 10
_REMEMBERED_ROWS = 1 << 22


def make_split(
    table: Table, data: DataConfig, features: Sequence[Feature], time_formats: list[str]
) -> Callable[[], Split]:
    group = data.group
    if data.time and (latest := _latest(table, data.time, group, time_formats)):
        return lambda: latest
    if group:
        return lambda: lambda batch, *_: group_keys(batch, group) % _ONE_IN == 0
    return lambda: _by_content(features)


def _latest(table: Table, time: str, group: str | None, formats: list[str]) -> Split | None:
    """The latest tenth of the rows, a group going by its last. None if they all tie."""

    def times_of(batch: Batch) -> NDArray[np.float64]:
        with located(batch, time) as column:
            times = as_numbers(column, formats)
        if np.isnan(times).any():
            place = batch.place(int(np.isnan(times).argmax()))
            raise DataError(f"{place}, column {time!r}: the time is missing")
        return times

    read = [
        (times_of(batch), group_keys(batch, group) if group else np.zeros(0, np.int64))
        for batch in table.batches([time, group or time])
    ]
    times, groups = map(np.concatenate, zip(*read, strict=True))
    if group:
        groups, member = np.unique(groups, return_inverse=True)
        last = np.full(len(groups), -np.inf)
        np.maximum.at(last, member, times)
        times = last[member]
    start = np.quantile(times, 1 - 1 / _ONE_IN, method="higher")
    if (times >= start).mean() > 0.5 and times.max() > start:
        start = np.nextafter(start, np.inf)
    if times.min() >= start:
        return None
    if group:
        chosen = groups[last >= start]
        return lambda batch, *_: _among(group_keys(batch, group), chosen)
    return lambda batch, *_: times_of(batch) >= start


def _among(keys: Ints, sorted_keys: Ints) -> Mask:
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys  # type: ignore[no-any-return]


def _by_content(features: Sequence[Feature]) -> Split:
    is_bag = np.array([feature.is_bag for feature in features])
    seen = np.zeros((_REMEMBERED_ROWS, 2), np.int64)

    def split(_: Batch, keys: Keys, labels: Floats) -> Mask:
        chosen = np.empty(len(labels), np.bool_)
        _hash_rows(keys.cells, is_bag, labels, seen, chosen)
        return chosen

    return split


@kernel
def _hash_rows(cells: Ints, is_bag: Mask, labels: Floats, seen: Ints, chosen: Mask) -> None:
    """A row's values decide, and how many equal rows came before it.

    Without that count, a log of few distinct rows would send whole combinations to validation.
    """
    for row in range(len(cells)):
        content = int(labels[row]) + 1
        for feature in range(len(is_bag)):
            start, end = bag_span(cells[row, feature]) if is_bag[feature] else (0, 0)
            content = mix(content + (end - start if is_bag[feature] else cells[row, feature]))
            for token in range(start, end, 8):
                content = mix(content + word_at(token))
        slot = content & (_REMEMBERED_ROWS - 1)
        seen[slot, 1] = seen[slot, 1] + 1 if seen[slot, 0] == content else 0
        seen[slot, 0] = content
        chosen[row] = shift_right(mix(content + seen[slot, 1]), 1) % _ONE_IN == 0

"""Which rows of a log are for validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from crossrank_service.errors import DataError
from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.hashing import mix
from crossrank_service.features.keys import key_span
from crossrank_service.inputs.columns import ColumnReader, numbers_of
from crossrank_service.inputs.labels import group_keys
from crossrank_service.native.kernel import Doubles, Floats, Ints, Mask, kernel
from crossrank_service.native.memory import shift_right
from crossrank_service.tables.reader import RowBatch, Table

_ONE_IN = 10
_REMEMBERED_ROWS = 1 << 22


class Split(NamedTuple):
    """Make a new one for each pass over the log."""

    choose: Callable[[RowBatch, FeatureBatch, Floats], Mask]
    """Takes the log's batches in order, each with its features and labels."""
    columns: Sequence[str] = ()
    """What it reads, besides the features and the group."""


def all_for(validation: bool) -> Callable[[], Split]:
    return lambda: Split(lambda rows, *_: np.full(len(rows), validation))


def make_split(
    table: Table, group: str | None, time: Feature | None, hashed: Sequence[Feature] | None
) -> Callable[[], Split]:
    """Without a time or a group, the values of `hashed` decide, or else those of the features."""
    if time and (latest := _latest(table, time, group)):
        return lambda: latest
    if group:
        return lambda: Split(lambda rows, *_: group_keys(rows, group) % _ONE_IN == 0)
    return lambda: _by_content(hashed)


def inherited(
    hashed: Sequence[Feature], features: Sequence[Feature], table: Table
) -> list[Feature] | None:
    """The features that split the live version's log, if they can split this one.

    The same rows are then held out, so that neither version has seen those that compare them.
    """
    found = in_formats_of(features, hashed)
    numbers = {each.name for each in features if each.type == "number"}
    if all(each.name in (numbers if each.type == "number" else table.columns) for each in found):
        return found
    return None


def in_formats_of(features: Sequence[Feature], others: Sequence[Feature]) -> list[Feature]:
    """`others`, to read the files that `features` do."""
    formats = {each.name: each.format for each in features if each.type == "number"}
    return [
        each.model_copy(update={"format": formats.get(each.name, each.format)})
        if each.type == "number"
        else each
        for each in others
    ]


def _latest(table: Table, time: Feature, group: str | None) -> Split | None:
    """The latest tenth of the rows, a group going by its last. None if they all tie."""

    def times_of(rows: RowBatch) -> Doubles:
        times = numbers_of(rows, time)
        if np.isnan(times).any():
            place = rows.place(int(np.isnan(times).argmax()))
            raise DataError(f"{place}, column {time.name!r}: the time is missing")
        return times

    read = [
        (times_of(rows), group_keys(rows, group) if group else np.zeros(0, np.int64))
        for rows in table.batches([time.name, group or time.name])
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
        return Split(lambda rows, *_: _among(group_keys(rows, group), chosen))
    return Split(lambda rows, *_: times_of(rows) >= start, [time.name])


def _among(keys: Ints, sorted_keys: Ints) -> Mask:
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys  # type: ignore[no-any-return]


def _by_content(hashed: Sequence[Feature] | None) -> Split:
    reader = ColumnReader(hashed, as_logged=True) if hashed else None
    seen = np.zeros((_REMEMBERED_ROWS, 2), np.int64)

    def choose(rows: RowBatch, features: FeatureBatch, labels: Floats) -> Mask:
        batch, chosen = reader.read(rows) if reader else features, np.empty(len(labels), np.bool_)
        _hash_rows(batch.by_row(), batch.is_bag, batch.tokens, labels, seen, chosen)
        return chosen

    return Split(choose, [each.name for each in hashed or ()])


@kernel
def _hash_rows(
    keys: Ints, is_bag: Mask, tokens: Ints, labels: Floats, seen: Ints, chosen: Mask
) -> None:
    """A row's values decide, and how many equal rows came before it.

    Without that count, a log of few distinct rows would send whole combinations to validation.
    `keys` is [rows, features]. A change here would move rows that live versions were trained on.
    """
    for row in range(len(keys)):
        content = int(labels[row]) + 1
        for feature in range(len(is_bag)):
            start, end = key_span(keys[row, feature]) if is_bag[feature] else (0, 0)
            content = mix(content + (8 * (end - start) if is_bag[feature] else keys[row, feature]))
            for token in range(start, end):
                content = mix(content + tokens[token])
        slot = content & (_REMEMBERED_ROWS - 1)
        seen[slot, 1] = seen[slot, 1] + 1 if seen[slot, 0] == content else 0
        seen[slot, 0] = content
        chosen[row] = shift_right(mix(content + seen[slot, 1]), 1) % _ONE_IN == 0

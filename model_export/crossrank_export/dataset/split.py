"""Which rows of a log are for validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from crossrank_service.features.batch import FeatureBatch
from crossrank_service.features.feature import Feature
from crossrank_service.features.hashing import mix
from crossrank_service.features.keys import MISSING, key_span
from crossrank_service.features.values import LARGEST
from crossrank_service.inputs.columns import ColumnReader, numbers_of
from crossrank_service.inputs.log_table import LogTable
from crossrank_service.inputs.signature import Signature
from crossrank_service.native.kernel import Doubles, Ints, Mask, kernel
from crossrank_service.native.memory import shift_right
from crossrank_service.quality import Outcomes
from crossrank_service.tables.reader import RowBatch, Table

_ONE_IN = 10
_REMEMBERED_ROWS = 1 << 22


class Split(NamedTuple):
    """Make a new one for each pass over the log."""

    divide: Callable[[RowBatch, FeatureBatch, Outcomes], tuple[Outcomes, Outcomes]]
    """Takes the log's batches in order. Gives each row's part in training and validation."""
    columns: Sequence[str] = ()
    """What it reads, besides the features and the group."""


def _whole_rows(is_valid: Callable[[RowBatch], Mask], columns: Sequence[str] = ()) -> Split:
    return Split(lambda rows, _, outcomes: _parted(outcomes, is_valid(rows)), columns)


def _parted(outcomes: Outcomes, is_valid: Mask) -> tuple[Outcomes, Outcomes]:
    labels, weights = outcomes
    return Outcomes(labels, weights * ~is_valid), Outcomes(labels, weights * is_valid)


def all_for(validation: bool) -> Callable[[], Split]:
    return lambda: _whole_rows(lambda rows: np.full(len(rows), validation))


def make_split(
    table: LogTable, time: Feature | None, hashed: Signature | None, are_counts: bool = False
) -> Callable[[], Split]:
    """Without a time or a group, the values of `hashed` decide, or else those of the features."""
    if time and (latest := _latest(table, time)):
        return lambda: latest
    if table.has_groups:
        return lambda: _whole_rows(lambda rows: table.groups(rows) % _ONE_IN == 0)
    return lambda: _by_content(hashed, are_counts)


def inherited(
    hashed: Sequence[Feature], signature: Signature, table: Table
) -> list[Feature] | None:
    """The features that split the live version's log, if they can split this one.

    The same rows are then held out, so that neither version has seen those that compare them.
    """
    found = list(in_formats_of(signature, Signature(hashed)).features)
    types = {each.name: each.type for each in signature.features if each.name in table.columns}
    is_read = (
        types.get(each.name) == each.type
        if each.is_numeric or each.length
        else each.name in table.columns
        for each in found
    )
    return found if all(is_read) else None


def in_formats_of(signature: Signature, other: Signature) -> Signature:
    """`other`, to read the files that `signature` does."""
    formats = {each.name: each.format for each in signature.fields if each.is_numeric}

    def anew(feature: Feature) -> Feature:
        is_shared = feature.is_numeric and feature.name in formats
        return (
            feature.model_copy(update={"format": formats[feature.name]}) if is_shared else feature
        )

    return other.mapped(anew)


def _latest(table: LogTable, time: Feature) -> Split | None:
    """The latest tenth of the rows, a group going by its last. None if they all tie.

    A row without a time is for training.
    """

    def times_of(rows: RowBatch) -> Doubles:
        return np.nan_to_num(numbers_of(rows, time), nan=-LARGEST)

    read = [
        (times_of(rows), table.groups(rows)[: None if table.has_groups else 0])
        for rows in table.batches([time.name, *table.group_columns])
    ]
    times, groups = map(np.concatenate, zip(*read, strict=True))
    if table.has_groups:
        groups, member = np.unique(groups, return_inverse=True)
        last = np.full(len(groups), -np.inf)
        np.maximum.at(last, member, times)
        times = last[member]
    start = np.quantile(times, 1 - 1 / _ONE_IN, method="higher")
    if (times >= start).mean() > 0.5 and times.max() > start:
        start = np.nextafter(start, np.inf)
    if (times >= start).mean() > 0.5:
        return None
    if table.has_groups:
        chosen = groups[last >= start]
        return _whole_rows(lambda rows: among(table.groups(rows), chosen))
    return _whole_rows(lambda rows: times_of(rows) >= start, [time.name])


def among(keys: np.ndarray, sorted_keys: np.ndarray) -> Mask:
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys  # type: ignore[no-any-return]


def _by_content(hashed: Signature | None, are_counts: bool) -> Split:
    reader = ColumnReader(hashed, as_logged=True) if hashed else None
    seen = np.zeros((_REMEMBERED_ROWS, 2), np.int64)

    def divide(
        rows: RowBatch, features: FeatureBatch, outcomes: Outcomes
    ) -> tuple[Outcomes, Outcomes]:
        hashes = row_hashes(
            reader.read(rows) if reader else features, outcomes.labels[:, 0].astype(np.int64) + 1
        )
        _number_repeats(hashes, seen)
        return (
            _thinned(outcomes, hashes) if are_counts else _parted(outcomes, hashes % _ONE_IN == 0)
        )

    return Split(divide, [each.name for each in hashed.features] if hashed else ())


def _thinned(outcomes: Outcomes, hashes: Ints) -> tuple[Outcomes, Outcomes]:
    """Each impression goes its own way, as it would if it had a row of its own."""
    shown = outcomes.weights
    # Ad platforms may count a fraction of a conversion, which is rounded up by that chance.
    counts = np.floor(outcomes.labels * shown[:, None] + (hashes[:, None] % 97 + 1) / 98)
    counts = np.minimum(counts, shown[:, None])

    def held_out(some: Doubles, draw: int) -> Doubles:
        chance = ((hashes >> 20 * draw) % (1 << 20) + 0.5) / (1 << 20)
        return np.nan_to_num(binom.ppf(chance, some, 1 / _ONE_IN))  # type: ignore[no-any-return]

    clicks = held_out(counts[:, 0], 0)
    size = clicks + held_out(shown - counts[:, 0], 1)
    others = (held_out(each, 2).clip(each - (shown - size), size) for each in counts.T[1:])
    valid = np.stack([clicks, *others], axis=1)

    def part(counted: Doubles, weights: Doubles) -> Outcomes:
        return Outcomes(
            (counted / np.maximum(weights, 1)[:, None]).clip(0, 1).astype(np.float32), weights
        )

    return part(counts - valid, shown - size), part(valid, size)


def row_hashes(batch: FeatureBatch, seeds: Ints, without: Sequence[int] = ()) -> Ints:
    """A hash of each row's values. A change would move rows that live versions were trained on."""
    hashes, keys = seeds.copy(), batch.by_row()
    keys[:, list(without)] = MISSING
    _hash_rows(keys, batch.is_bag, batch.tokens, hashes)
    return hashes


@kernel
def _hash_rows(keys: Ints, is_bag: Mask, tokens: Ints, hashes: Ints) -> None:
    """`keys` is [rows, features], and `hashes` [rows]."""
    for row in range(len(keys)):
        content = hashes[row]
        for feature in range(len(is_bag)):
            start, end = key_span(keys[row, feature]) if is_bag[feature] else (0, 0)
            content = mix(content + (8 * (end - start) if is_bag[feature] else keys[row, feature]))
            for token in range(start, end):
                content = mix(content + tokens[token])
        hashes[row] = content


@kernel
def _number_repeats(hashes: Ints, seen: Ints) -> None:
    """Mix into each hash how many equal rows came before it, and make it positive.

    Without that count, a log of few distinct rows would send whole combinations to validation.
    """
    for row in range(len(hashes)):
        content = hashes[row]
        slot = content & (_REMEMBERED_ROWS - 1)
        seen[slot, 1] = seen[slot, 1] + 1 if seen[slot, 0] == content else 0
        seen[slot, 0] = content
        hashes[row] = shift_right(mix(content + seen[slot, 1]), 1)

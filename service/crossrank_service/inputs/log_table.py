"""A log's files as one row for each candidate, whatever shape they were saved in."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from ..features.feature import BOOLEANS, Feature
from ..features.keys import MISSING
from ..native.kernel import Ints
from ..tables.arrays import as_text, is_list
from ..tables.layout import Layout
from ..tables.reader import RowBatch, Source, Table
from .columns import keys_of, plain_values
from .request_types import REQUEST_ID, as_id

_TOTAL = re.compile(
    r"\s*(grand |sub)?totals?\s*(:.*|[-\u2013\u2014] .*|\(.*)?", re.IGNORECASE | re.DOTALL
)
_MOST_TOTALS, _TOTALS_COLUMNS = 50, 4
_PEEKED_ROWS, _CANDIDATES_A_REQUEST = 200, 16
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Roles(Protocol):
    """The part of a config's `[data]` that gives a log its shape."""

    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def item(self) -> str | None: ...
    @property
    def group(self) -> str | None: ...
    @property
    def impressions(self) -> str | None: ...
    @property
    def per_request(self) -> bool: ...


class LogTable(Table):
    """A report's `Total` rows are dropped. A row that lists items becomes one for each."""

    def __init__(
        self, source: Source, layout: Layout, roles: Roles, expect: Collection[str]
    ) -> None:
        super().__init__(source, layout, expect)
        self._roles, self.per_request, self._has_totals = (
            roles,
            False,
            roles.impressions is not None,
        )
        self.totals: list[str] = []
        """Where the last pass found `Total` rows."""
        self._labels = [name for name in roles.labels if name in self.columns]
        self.per_request = roles.item in self.columns and self._lists_items(roles.item or "")
        self.is_joined = REQUEST_ID in self.columns
        self._group = next(
            (each for each in (roles.group, REQUEST_ID) if each in self.columns), None
        )
        self.has_groups = bool(self._group or self.per_request)

    def _lists_items(self, item: str) -> bool:
        head = self.head(_PEEKED_ROWS, [item, *self._labels[:1]]).columns
        shown = as_text(head[item]).drop_null().to_pylist()
        if is_list(head[item]) or (shown and all(each[:1] + each[-1:] == "[]" for each in shown)):
            looks_so = True
        else:
            looks_so = any("|" in each for each in shown) and bool(
                self._labels or self._roles.per_request
            )
        labels = {each for name in self._labels[:1] for each in as_text(head[name]).to_pylist()}
        are_flags = all(
            str(each).strip().removesuffix(".0") in {*BOOLEANS, "-1"} for each in labels
        )
        return looks_so and not (labels and are_flags) and not self._has_totals

    def types(self) -> dict[str, pa.DataType]:
        types = super().types()
        if self.per_request and self._roles.item:
            shown = types[self._roles.item]
            types[self._roles.item] = (
                shown.value_type if isinstance(shown, pa.ListType) else pa.string()
            )
            types |= dict.fromkeys(self._labels, pa.int8())
        return types

    def batches(
        self, columns: Sequence[str] | None = None, rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Where the log has groups, each batch has their keys."""
        names = list(self.columns if columns is None else columns)
        rows, self.totals, requests = rows or self.batch_rows(len(names)), [], 0
        item = self._roles.item if self.per_request else None
        also = [*self.columns[: _TOTALS_COLUMNS * self._has_totals], *filter(None, [item])]
        for batch in super().batches(
            [*names, *also], max(rows // _CANDIDATES_A_REQUEST, 1) if item else rows
        ):
            batch = self._without_totals(batch) if self._has_totals else batch
            if item:
                numbered = np.arange(requests, requests + len(batch), dtype=np.uint64) * _SPREAD
                requests += len(batch)
                batch = self._by_candidate(
                    replace(batch, groups=(numbered >> np.uint64(8)).astype(np.int64)), item
                )
            if len(batch):
                yield replace(batch, columns={name: batch.columns[name] for name in names})

    @property
    def group_columns(self) -> list[str]:
        return [self._group] if self._group else []

    def groups(self, rows: RowBatch) -> Ints:
        """A key for each row's group, or 0 without groups. The rows must have `group_columns`."""
        if not self._group:
            return np.zeros(len(rows), np.int64) if rows.groups is None else rows.groups
        keys = keys_of(rows, as_id(self._group))
        if (keys == MISSING).any():
            raise DataError(
                f"{rows.place(int(keys.argmin()))}, column {self._group!r}: the group is missing"
            )
        return keys

    @property
    def request_columns(self) -> list[str]:
        return [REQUEST_ID] if self.is_joined else self.group_columns

    def requests(self, rows: RowBatch) -> Ints | None:
        """The key of each row's request id, if the log has one. It reads `request_columns`."""
        return next((keys_of(rows, as_id(name)) for name in self.request_columns), None)

    def _without_totals(self, batch: RowBatch) -> RowBatch:
        """They end a file, so a keyword such as `total` further up is an ordinary row."""
        tail = [
            as_text(batch.columns[name][-_MOST_TOTALS:]).to_pylist()
            for name in self.columns[:_TOTALS_COLUMNS]
        ]
        end = len(batch)
        for cells in reversed(list(zip(*tail, strict=True))):
            first = next((each for each in cells if each and each.strip(" -")), "")
            if not _TOTAL.fullmatch(first):
                break
            end -= 1
        self.totals += map(batch.place, range(end, len(batch)))
        return batch.take(np.arange(end)) if end < len(batch) else batch

    def _by_candidate(self, batch: RowBatch, item: str) -> RowBatch:
        shown, request_of = _flattened(batch, item)
        rows = batch.take(request_of, without={item, *self._labels})
        rows.columns[item] = shown
        wanted = [name for name in self._labels if name in batch.columns]
        pairs = _pairs(rows, item, request_of) if wanted else request_of
        for name in wanted:
            clicked, clicked_in = _flattened(batch, name)
            events = batch.take(clicked_in, without=batch.columns)
            events.columns[name] = clicked
            rows.columns[name] = pa.array(
                np.isin(pairs, _pairs(events, name, clicked_in)), pa.bool_()
            ).cast(pa.int8())
        return rows


def _flattened(batch: RowBatch, name: str) -> tuple[pa.Array, Ints]:
    """The items of a column of lists, and the row of each."""
    lists = batch.columns[name]
    if not is_list(lists):
        rows = plain_values(batch, Feature(name=name, type="list"))
        items = [
            [part for each in row or () for part in each.split("|") if part.strip()] for row in rows
        ]
        lists = pa.array(items, pa.list_(pa.string()))
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lists.flatten(), np.arange(len(lists)).repeat(sizes)


def _pairs(rows: RowBatch, name: str, request_of: Ints) -> Ints:
    """A hash of each id together with its request."""
    keys = keys_of(rows, Feature(name=name, type="category"))
    return keys ^ (request_of.astype(np.uint64) * _SPREAD).view(np.int64)

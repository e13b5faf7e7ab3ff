"""The request log's lines: one for each candidate, with its features as the model got them.

Values go to JSON in a few calls of msgspec, as cells (`log_capture.py`). A value that a request's
candidates share is encoded once, and a side table's are encoded ahead. A kernel then puts each line
together from the cells that the resolution's trace names.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..features.formats import iso
from ..features.keys import key_numbers
from ..feedback.logged import SHADOW_PREFIX
from ..inputs.request_types import REQUEST_ID
from ..inputs.requests import Query
from ..inputs.resolution import Source
from ..model.predictor import named
from ..native.kernel import Ints, kernel
from ..native.memory import address, set_word, word_at
from .batcher import Scores
from .log_capture import Capture, Captured, Layout, encode_cells
from .ranking import ordered
from .servable import Servable

Entry = tuple[Query, Scores, str, float, Captured]
"""A traced query, its scores, its request's id, when it was answered, and what it brought."""
_Bytes = NDArray[np.uint8]
_INDEX, _PADDING_BYTES = attrgetter("index"), 16
_PIECE_BYTES = 4 << 20
_PADDING = bytes(_PADDING_BYTES)


class _Cells:
    """Tables of cells, end to end, and where each column of the log finds its own."""

    def __init__(self, columns: dict[str, int], layouts: int, rows: int) -> None:
        self._columns, self.texts, self.count = columns, [b"null\n"], 1
        self.plan = np.zeros((layouts, len(columns), len(Source), 2), np.int64)
        """For each `Layout`, column and source: its place in a table's row, and which table."""
        self.starts = [np.zeros(rows, np.int64)]
        """For each table, [rows]: the cell at which each row's begin."""

    def add(
        self, text: bytes, names: Sequence[str], source: Source, row_of: Ints, height: int
    ) -> None:
        """A table of `height` rows, with a column for each of `names`."""
        self.starts.append(self.count + row_of * len(names))
        for layout in range(len(self.plan)):
            self.point(layout, names, source, len(self.starts) - 1)
        self.texts.append(text)
        self.count += height * len(names)

    def point(self, layout: int, names: Sequence[str | None], source: Source, table: int) -> None:
        plan = self.plan.data
        for place, name in enumerate(names):
            if (column := self._columns.get(name or "")) is not None:
                plan[layout, column, source, 0], plan[layout, column, source, 1] = place, table


class LogLines:
    def __init__(self, servable: Servable, is_shadow: bool = False) -> None:
        self.servable, signature, version = servable, servable.signature, servable.version
        self.served_by = SHADOW_PREFIX * is_shadow + f"{version.name}-{version.precision}"
        """How its files' names begin."""
        self._places, self.capture = signature.places(True), Capture(servable)
        split, counted = sum(each.context for each in signature.features), signature.counted
        self._counted = [
            {name: at for name, at in counted.items() if at < split},
            {name: at - split for name, at in counted.items() if at >= split},
        ]
        self._fixed = {
            each.name: each.serve_as for each in signature.features if each.serve_as is not None
        } | {"served_version": version.name, "served_precision": version.precision}
        marks = {"served_shadow": True} if is_shadow else {}
        self._fixed |= marks
        self._scores = [f"served_{name}" for name in named(dict.fromkeys(signature.labels))]
        own = ["served_id", "served_bid", "served_index", "served_rank", *self._scores]
        names = [*self._places, *counted, *filter(None, [self.capture.group]), *own]
        names += ["served_at", REQUEST_ID, "served_version", "served_precision", *marks]
        self._columns = {name: at for at, name in enumerate(dict.fromkeys(names))}
        heads = [b"," + msgspec.json.encode(name) + b":" for name in self._columns]
        self._heads = np.frombuffer(b"{" + b"".join(heads)[1:] + _PADDING, np.uint8)
        self._head_ends = np.cumsum([0, *map(len, heads)])

    def of(
        self, entries: Sequence[Entry], most_bytes: int, room: _Bytes
    ) -> tuple[Iterable[_Bytes], int] | None:
        """The lines, in pieces that are written over `room` if they fit there; and their size.

        A long context beside many rows makes a small request's lines huge. Those are made only as
        they are asked for, each piece over the last. Past `most_bytes` there are none.
        """
        queries = [entry[0] for entry in entries]
        traces: list[Any] = [query.resolution.trace for query in queries]
        sources = np.concatenate([trace.sources for trace in traces])
        sources = np.ascontiguousarray(sources[:, list(self._places.values())])
        sizes = np.array([len(trace.sources) for trace in traces])
        numbers: dict[Layout, int] = {}
        layout_of = np.array([numbers.setdefault(entry[4][0], len(numbers)) for entry in entries])
        entry_of = np.arange(len(entries)).repeat(sizes)
        cells = _Cells(self._columns, len(numbers), len(sources))
        # A column that is no feature has the first source, whichever table it is in.
        fixed = encode_cells(self._fixed.values())
        cells.add(fixed, list(self._fixed), Source(0), cells.starts[0], 1)
        self._add_requests(cells, entries, entry_of)
        self._add_captured(cells, entries, list(numbers), layout_of, sizes)
        self._add_results(cells, entries, entry_of)
        self._add_counts(cells, queries, entry_of)
        for table, rows in zip(self.servable.tables, ("item_of", "user_of"), strict=True):
            if table:
                places = np.concatenate(list(map(attrgetter(rows), traces)))
                distinct, row_of = np.unique(places, return_inverse=True)
                names = table.logged
                cells.add(
                    table.json_cells(distinct), names, Source.SIDE_TABLE, row_of, len(distinct)
                )

        text = np.frombuffer(b"".join([b"\n", *cells.texts, _PADDING]), np.uint8)
        breaks, layouts = np.flatnonzero(text == ord("\n")), layout_of[entry_of]
        starts, heads = np.array(cells.starts), (self._heads, self._head_ends)

        def join(rows: slice, out: _Bytes) -> int:
            own = sources[rows], layouts[rows], cells.plan, np.ascontiguousarray(starts[:, rows])
            return _join_cells(text, breaks, *own, *heads, out)

        def pieces(step: int, out: _Bytes) -> Iterator[_Bytes]:
            for first in range(0, len(sources), step):
                while (size := join(slice(first, first + step), out)) + _PADDING_BYTES > len(out):
                    out = np.empty(size + size // 4 + _PADDING_BYTES, np.uint8)
                yield out[:size]

        if (size := join(slice(None), room)) > most_bytes:
            return None
        if size + _PADDING_BYTES <= len(room):
            return [room[:size]], size
        return pieces(max(len(sources) * _PIECE_BYTES // size, 1), room), size

    def _add_requests(self, cells: _Cells, entries: Sequence[Entry], entry_of: Ints) -> None:
        stamps = encode_cells(chain.from_iterable([entry[2:4] for entry in entries]))
        cells.add(stamps, [REQUEST_ID, "served_at"], Source(0), entry_of, len(entries))
        if group := self.capture.group:  # the request is the group, unless one was sent
            cells.plan[:, self._columns[group]] = cells.plan[:, self._columns[REQUEST_ID]]
        if (clock := self.servable.signature.clock) and clock.timezone:
            nows = [entry[0].resolution.trace.now for entry in entries]  # type: ignore[union-attr]
            spelled = {now: iso(now) for now in set(nows) if now}
            text = encode_cells(map(spelled.get, nows))
            cells.add(text, [clock.name], Source.NOWHERE, entry_of, len(entries))

    def _add_captured(
        self,
        cells: _Cells,
        entries: Sequence[Entry],
        layouts: list[Layout],
        layout_of: Ints,
        sizes: Ints,
    ) -> None:
        shared, widths = np.array([list(map(len, each)) for each in layouts])[layout_of].T
        ends = cells.count + np.cumsum(shared + widths * sizes)
        firsts, rows_left = (
            ends - widths * sizes,
            sizes.cumsum().repeat(sizes) - np.arange(sizes.sum()),
        )
        cells.starts += [
            (firsts - shared).repeat(sizes),
            ends.repeat(sizes) - rows_left * widths.repeat(sizes),
        ]
        cells.texts += [entry[4][1] for entry in entries]
        cells.count = int(ends[-1])
        group, table = self.capture.group, len(cells.starts) - 2
        others = {"id": "served_id", "bid": "served_bid", group: group}
        for at, (context, candidate) in enumerate(layouts):
            cells.point(at, context, Source.CONTEXT, table)
            cells.point(at, [name if name == group else None for name in context], Source(0), table)
            cells.point(at, candidate, Source.CANDIDATE, table + 1)
            cells.point(at, list(map(others.get, candidate)), Source(0), table + 1)
        if item := self.servable.signature.item:
            cells.plan[:, self._columns[item], Source.ID] = cells.plan[
                :, self._columns["served_id"], 0
            ]

    def _add_results(self, cells: _Cells, entries: Sequence[Entry], entry_of: Ints) -> None:
        rankings = [
            query.ranked or ordered(self.servable, query, scores) for query, scores, *_ in entries
        ]
        rows = np.arange(len(entry_of))
        indices = np.fromiter(map(_INDEX, chain.from_iterable(rankings)), np.int64, len(rows))
        order = np.argsort(entry_of << 32 | indices)
        ranks = order - np.searchsorted(entry_of, entry_of)
        places = np.stack([indices[order], ranks], axis=1).ravel().tolist()
        cells.add(encode_cells(places), ["served_index", "served_rank"], Source(0), rows, len(rows))
        labels = self.servable.signature.labels
        for name, label in zip(self._scores, [labels[0], *labels], strict=False):
            scores = chain.from_iterable([entry[1][label] for entry in entries])
            cells.add(encode_cells(scores), [name], Source(0), rows, len(rows))

    def _add_counts(self, cells: _Cells, queries: Sequence[Query], entry_of: Ints) -> None:
        batches = [query.resolution.batch for query in queries] if any(self._counted) else []
        for counted, side in zip(self._counted, ("contexts", "keys"), strict=True):
            if counted:
                parts, row_of = list(map(attrgetter(side), batches)), np.arange(len(entry_of))
                if side == "contexts":
                    starts = np.cumsum([0, *map(len, parts)])
                    row_of = (
                        np.concatenate([each.context_of for each in batches]) + starts[entry_of]
                    )
                numbers = key_numbers(np.concatenate(parts)[:, min(counted.values()) :])
                text = encode_cells(numbers.ravel().tolist())  # NaN is written as null
                cells.add(text, list(counted), Source(0), row_of, len(numbers))


@kernel
def _copy(to: int, start: int, size: int) -> None:
    """In whole words, so both buffers need `_PADDING` at their ends."""
    set_word(to, word_at(start))
    set_word(to + 8, word_at(start + 8))
    at = 16
    while at < size:
        set_word(to + at, word_at(start + at))
        at += 8


@kernel
def _join_cells(
    text: _Bytes,
    breaks: Ints,
    sources: _Bytes,
    layout_of: Ints,
    plan: Ints,
    starts: Ints,
    heads: _Bytes,
    head_ends: Ints,
    out: _Bytes,
) -> int:
    """Write the lines to `out`, as far as they fit with `_PADDING`, and return their size.

    Cell n of `text` lies between `breaks` n and n + 1. `plan` and `starts` are as `_Cells` has
    them. `sources` is [rows, the first columns], and `layout_of` [rows]. The names are in `heads`.
    """
    size = 0
    for row in range(len(sources)):
        own = plan[layout_of[row]]
        for column in range(len(own)):
            source = np.int64(sources[row, column]) if column < sources.shape[1] else 0
            cell = own[column, source, 0] + starts[own[column, source, 1], row]
            head, value = (
                head_ends[column + 1] - head_ends[column],
                breaks[cell + 1] - breaks[cell] - 1,
            )
            if size + head + value + 2 + _PADDING_BYTES <= len(out):
                _copy(address(out) + size, address(heads) + head_ends[column], head)
                _copy(address(out) + size + head, address(text) + breaks[cell] + 1, value)
            size += head + value
        if size + 2 <= len(out):
            out[size], out[size + 1] = ord("}"), ord("\n")
        size += 2
    return size


def compile_kernels() -> None:
    text, numbers = np.frombuffer(b"", np.uint8), np.zeros(0, np.int64)
    sources, plan = np.zeros((0, 0), np.uint8), np.zeros((0, 0, 0, 0), np.int64)
    _join_cells(
        text, numbers, sources, numbers, plan, plan.reshape(0, 0), text, numbers, text.copy()
    )

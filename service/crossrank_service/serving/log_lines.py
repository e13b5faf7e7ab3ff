"""The request log's lines: one for each candidate, with its features as the model got them.

Values go to JSON in a few calls of msgspec, one to a line, as *cells*. A value that a request's
candidates share is encoded once, and a side table's are encoded ahead. A kernel then puts each line
together from the cells that the resolution's trace names.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from ..features.formats import iso
from ..features.keys import key_numbers
from ..inputs.request_types import REQUEST_ID
from ..inputs.requests import Query
from ..inputs.resolution import Source
from ..model.predictor import named
from ..native.kernel import Ints, kernel
from ..native.memory import address, set_word, word_at
from .batcher import Scores
from .ranking import ordered
from .servable import Servable

Entry = tuple[Query, Scores, str, float]
"""A traced query, its scores, its request's id and when it was answered."""
_Bytes = NDArray[np.uint8]
_encode = msgspec.json.Encoder(enc_hook=lambda unset: None).encode_lines
_INDEX, _PADDING_BYTES = attrgetter("index"), 16
_PADDING = bytes(_PADDING_BYTES)


class _Cells:
    """Tables of cells, end to end, and where each column of the log finds its own."""

    def __init__(self, columns: dict[str, int], rows: int) -> None:
        self._columns, self.texts, self._count = columns, [b"null\n"], 1
        self.plan = np.zeros((len(columns), len(Source), 2), np.int64)
        """For each column and source, its cell in a table's first row, and which table that is."""
        self.offsets = [np.zeros(rows, np.int64)]
        """For each table, [rows]: how many cells on from its first row each row's are."""

    def add(
        self, text: bytes, names: Sequence[str], source: Source, row_of: Ints, height: int
    ) -> None:
        """A table of `height` rows, with a column for each of `names`."""
        plan = self.plan.data
        for cell, name in enumerate(names, self._count):
            plan[self._columns[name], source, 0] = cell
            plan[self._columns[name], source, 1] = len(self.offsets)
        self.offsets.append(row_of * len(names))
        self.texts.append(text)
        self._count += height * len(names)


class LogLines:
    def __init__(self, servable: Servable) -> None:
        self.servable, signature = servable, servable.signature
        self._places, self._attributes = signature.places(True), servable.reader.types.attributes
        self._names = np.array(list(self._places), object)
        split, counted = sum(each.context for each in signature.features), signature.counted
        self._counted = [
            {name: at for name, at in counted.items() if at < split},
            {name: at - split for name, at in counted.items() if at >= split},
        ]
        group = servable.version.manifest.config.data.group
        self._group = group if group in self._attributes and group not in self._places else None
        self._fixed = {
            each.name: each.serve_as for each in signature.features if each.serve_as is not None
        } | {
            "served_version": servable.version.name,
            "served_precision": servable.version.precision,
        }
        self._scores = [f"served_{name}" for name in named(dict.fromkeys(signature.labels))]
        own = ["served_id", "served_bid", "served_index", "served_rank", *self._scores]
        names = [*self._places, *counted, *filter(None, [self._group]), *own]
        names += ["served_at", REQUEST_ID, "served_version", "served_precision"]
        self._columns = {name: at for at, name in enumerate(dict.fromkeys(names))}
        heads = [b"," + msgspec.json.encode(name) + b":" for name in self._columns]
        self._heads = np.frombuffer(b"{" + b"".join(heads)[1:] + _PADDING, np.uint8)
        self._head_ends = np.cumsum([0, *map(len, heads)])

    def of(self, entries: Sequence[Entry], most_bytes: int, room: _Bytes) -> _Bytes | None:
        """Written over `room`, if they fit there.

        None if they would be over `most_bytes`, as a long context beside many rows can be.
        """
        queries = [entry[0] for entry in entries]
        traces: list[Any] = [query.resolution.trace for query in queries]
        sources = np.concatenate([trace.sources for trace in traces])
        sources = np.ascontiguousarray(sources[:, list(self._places.values())])
        used = np.bitwise_or.reduce(1 << sources, axis=0)
        sizes = np.array([len(trace.sources) for trace in traces])
        entry_of, cells = np.arange(len(entries)).repeat(sizes), _Cells(self._columns, len(sources))

        def given_by(source: Source) -> list[str]:
            return self._names[used >> source & 1 > 0].tolist()  # type: ignore[no-any-return]

        # A column that is no feature has the first source, whichever table it is in.
        cells.add(_encode(self._fixed.values()), list(self._fixed), Source(0), cells.offsets[0], 1)
        self._add_requests(cells, entries, given_by(Source.CONTEXT), entry_of)
        self._add_candidates(cells, queries, given_by(Source.CANDIDATE), entries, entry_of)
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
        layout = np.flatnonzero(text == ord("\n")), sources, cells.plan, np.array(cells.offsets)
        if (size := _join_cells(text, *layout, self._heads, self._head_ends, room)) > most_bytes:
            return None
        if size + len(_PADDING) > len(room):
            room = np.empty(size + size // 4 + len(_PADDING), np.uint8)
            _join_cells(text, *layout, self._heads, self._head_ends, room)
        return room[:size]

    def _getter(self, names: Iterable[str]) -> Any:
        """Gives a tuple, also for one name, which it then has twice."""
        return attrgetter(*(self._attributes[name] for name in names))

    def _add_requests(
        self, cells: _Cells, entries: Sequence[Entry], names: list[str], entry_of: Ints
    ) -> None:
        if names:
            values = map(self._getter(names), [entry[0].sent.context for entry in entries])
            flat = chain.from_iterable(values) if len(names) > 1 else values
            cells.add(_encode(flat), names, Source.CONTEXT, entry_of, len(entries))
        stamps = chain.from_iterable([entry[2:] for entry in entries])
        cells.add(_encode(stamps), [REQUEST_ID, "served_at"], Source(0), entry_of, len(entries))
        if (clock := self.servable.signature.clock) and clock.timezone:
            nows = [entry[0].resolution.trace.now for entry in entries]  # type: ignore[union-attr]
            spelled = {now: iso(now) for now in set(nows) if now}
            text = _encode(map(spelled.get, nows))
            cells.add(text, [clock.name], Source.NOWHERE, entry_of, len(entries))

    def _add_candidates(
        self,
        cells: _Cells,
        queries: Sequence[Query],
        names: list[str],
        entries: Sequence[Entry],
        entry_of: Ints,
    ) -> None:
        objects: list[Any] = []
        for query in queries:
            sent, kept = query.sent.candidates, query.resolution.kept
            sent = sent if type(sent) is list else self.servable.reader.types.as_objects(sent)
            objects += sent if kept is None else [sent[row] for row in kept]
        rows = np.arange(len(objects))
        if names:
            values = map(self._getter(names), objects)
            flat = chain.from_iterable(values) if len(names) > 1 else values
            cells.add(_encode(flat), names, Source.CANDIDATE, rows, len(rows))
        for name in ("id", "bid"):
            sent = list(map(attrgetter(name), objects))
            if sent.count(UNSET) < len(sent):
                cells.add(_encode(sent), [f"served_{name}"], Source(0), rows, len(rows))
        if item := self.servable.signature.item:
            cells.plan[self._columns[item], Source.ID] = cells.plan[self._columns["served_id"], 0]
        if self._group:  # as sent, or else the request is the group
            get = self._getter([self._group])
            shared = [get(query.sent.context) for query in queries]
            groups = [
                entry[2] if each is UNSET else each
                for entry, each in zip(entries, shared, strict=True)
            ]
            own = list(map(get, objects))
            if own.count(UNSET) < len(own):
                pairs = zip(own, entry_of.tolist(), strict=True)
                groups, entry_of = (
                    [groups[at] if each is UNSET else each for each, at in pairs],
                    rows,
                )
            cells.add(_encode(groups), [self._group], Source(0), entry_of, len(groups))

    def _add_results(self, cells: _Cells, entries: Sequence[Entry], entry_of: Ints) -> None:
        rankings = [
            query.ranked or ordered(self.servable, query, scores) for query, scores, _, _ in entries
        ]
        rows = np.arange(len(entry_of))
        indices = np.fromiter(map(_INDEX, chain.from_iterable(rankings)), np.int64, len(rows))
        order = np.argsort(entry_of << 32 | indices)
        ranks = order - np.searchsorted(entry_of, entry_of)
        places = np.stack([indices[order], ranks], axis=1).ravel().tolist()
        cells.add(_encode(places), ["served_index", "served_rank"], Source(0), rows, len(rows))
        labels = self.servable.signature.labels
        for name, label in zip(self._scores, [labels[0], *labels], strict=False):
            scores = chain.from_iterable([entry[1][label] for entry in entries])
            cells.add(_encode(scores), [name], Source(0), rows, len(rows))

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
                text = _encode(numbers.ravel().tolist())  # NaN is written as null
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
    plan: Ints,
    offsets: Ints,
    heads: _Bytes,
    head_ends: Ints,
    out: _Bytes,
) -> int:
    """Write the lines to `out`, as far as they fit with `_PADDING`, and return their size.

    Cell n of `text` lies between `breaks` n and n + 1. `plan` and `offsets` are as `_Cells` has
    them. `sources` is [rows, the first columns]. Each column's name is in `heads`.
    """
    size = 0
    for row in range(len(sources)):
        for column in range(len(plan)):
            source = np.int64(sources[row, column]) if column < sources.shape[1] else 0
            cell = plan[column, source, 0] + offsets[plan[column, source, 1], row]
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
    sources, plan = np.zeros((0, 0), np.uint8), np.zeros((0, 0, 0), np.int64)
    _join_cells(text, numbers, sources, plan, plan.reshape(0, 0), text, numbers, text.copy())

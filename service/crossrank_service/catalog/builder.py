"""Reads a table of items or users, and encodes it for one model's features."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..features.batch import own_tokens
from ..features.feature import Feature
from ..features.index import sorted_index
from ..features.keys import MISSING
from ..inputs.columns import ColumnReader, plain_values
from ..inputs.signature import Signature
from ..model.predictor import Predictor
from ..native.kernel import Ints
from ..tables.arrays import conformed
from ..tables.reader import RowBatch, Source, Table
from .encoded import AS_READ, SUMMARY, TITLES, EncodedTable, EncodedTables, Role


class SideSources(NamedTuple):
    catalog: Source | None = None
    users: Source | None = None

    def by_role(self) -> dict[Role, Source]:
        pairs: list[tuple[Role, Source | None]] = [("item", self.catalog), ("user", self.users)]
        return {role: source for role, source in pairs if source is not None}

    def encoded(self, signature: Signature, predictor: Predictor | None = None) -> EncodedTables:
        tables = {}
        for role, source in self.by_role().items():
            with TemporaryDirectory(prefix="crossrank-") as folder:
                build(source, role, signature, predictor, Path(folder))
                tables[role] = EncodedTable(Path(folder))
        return EncodedTables(tables.get("item"), tables.get("user"))


NO_SOURCES = SideSources()


def open_side_table(source: Source, role: Role, key: str | None, expect: list[str]) -> Table:
    if key is None:
        raise DataError(
            f"a {TITLES[role]} is keyed by the model's {role}: train with `--{role} COLUMN`"
        )
    table = Table(source, expect=[key, *expect])
    table.require([key])
    return table


def build(
    source: Source,
    role: Role,
    signature: Signature,
    predictor: Predictor | None,
    folder: Path,
    as_json: bool = False,
) -> None:
    """With `predictor`, items are embedded ahead. What other features are derived from is kept as
    keys too, as are times, whose ages go on growing. A request log needs the rows `as_json`."""
    side = [each for each in signature.features if each.context == (role == "user")]
    side = [each for each in side if not each.counted]
    key_names = [*signature.key_names, *(signature.item for each in side if each.item_in)]
    names, key = [each.name for each in side], signature.item if role == "item" else signature.user
    table = open_side_table(source, role, key, names)
    predictor = predictor if role == "item" and predictor and not predictor.is_on_device else None
    stored = [
        at
        for at, each in enumerate(side)
        if each.type == "time" or each.name in key_names or not predictor
    ]
    is_bag = np.array([side[at].is_bag for at in stored], np.bool_)
    # With no clock and no context, a batch's keys are just the table's.
    reader = ColumnReader(
        Signature([each.model_copy(update={"context": False, "item_in": None}) for each in side]),
        as_logged=True,
    )
    inputs = signature.places(as_logged=True)
    logged = [
        each for each in side if as_json and each.name in inputs and each.name in table.columns
    ]
    schema, ids, token_count = pa.schema(table.types()), [], 0
    with ExitStack() as stack:

        @cache
        def out(name: str) -> _ArrayFile:
            return stack.enter_context(closing(_ArrayFile(folder / f"{name}.npy")))

        as_read = stack.enter_context(
            pa.ipc.new_file(stack.enter_context((folder / AS_READ).open("wb")), schema)
        )
        out("json-ends").append(np.zeros(1, np.int64))
        no_row = RowBatch({}, "", np.zeros(1))
        for rows in chain([no_row], table.batches(rows=8192)):
            batch = reader.read(rows)
            if rows is not no_row:
                ids.append(batch.keys[:, names.index(key or "")].copy())
                if (ids[-1] == MISSING).any():
                    raise DataError(f"{rows.place(int(ids[-1].argmin()))}: {key!r} is missing")
                as_read.write(pa.record_batch(conformed(rows.columns, schema)))
            cells = np.ascontiguousarray(batch.keys[:, stored])
            token_count = out("tokens").append(own_tokens(cells, is_bag, batch.tokens, token_count))
            out("cells").append(cells)
            text, ends = _as_json(rows, logged)
            out("json-ends").append(ends + out("json").append(text) - len(text))
            if predictor:
                for name, array in predictor.item_vectors(batch)._asdict().items():
                    out(name).append(array)
    _write_index(folder, np.concatenate(ids), f"the {TITLES[role]}", key)
    supplies = [name for name in names if name in table.columns]
    wanted = signature.places()
    summary = {
        "supplies": supplies,
        "lacks": [name for name in names if name in wanted and name not in supplies],
        "logged": [each.name for each in logged],
        "stored": stored,
        "is_bag": is_bag.tolist(),
    }
    (folder / SUMMARY).write_text(json.dumps(summary))


def _as_json(rows: RowBatch, features: Sequence[Feature]) -> tuple[np.ndarray, Ints]:
    """Each row's values, as a client would send them, one to a line; and where each row ends."""
    if not features:
        return np.zeros(0, np.uint8), np.zeros(len(rows), np.int64)
    columns = [plain_values(rows, each) if rows.columns else [None] for each in features]
    lines = msgspec.json.Encoder().encode_lines(chain.from_iterable(zip(*columns, strict=True)))
    text = np.frombuffer(lines, np.uint8)
    return text, np.flatnonzero(text == ord("\n"))[len(features) - 1 :: len(features)] + 1


def _write_index(folder: Path, ids: Ints, title: str, key: str | None) -> None:
    order = np.argsort(ids, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(ids[order]) == 0)):
        first, second = order[repeats[0] : repeats[0] + 2] + 1
        raise DataError(f"{title}'s rows {first} and {second} have the same {key!r}")
    keys, buckets = sorted_index(ids[order])
    np.save(folder / "keys", keys)
    np.save(folder / "buckets", buckets)
    np.save(folder / "places", (order + 1).astype(np.int32))


class _ArrayFile:
    """A `.npy` file that is written in pieces, as a table may be larger than memory."""

    def __init__(self, path: Path) -> None:
        self._file, self._rows = path.open("wb"), 0
        self._header: dict[str, Any] = {}

    def append(self, array: np.ndarray) -> int:
        """Returns how many rows it now has."""
        if not self._header:
            self._header = dict(np.lib.format.header_data_from_array_1_0(array))
            np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.write(array.tobytes())
        self._rows += len(array)
        return self._rows

    def close(self) -> None:
        with self._file:
            if self._header:  # NumPy leaves room in a header for a longer first axis
                self._file.seek(0)
                shape = self._rows, *self._header["shape"][1:]
                np.lib.format.write_array_header_1_0(self._file, self._header | {"shape": shape})

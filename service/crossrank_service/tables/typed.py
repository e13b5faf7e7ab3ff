"""Parquet files and in-memory tables, which bring their own types."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with pa.OSFile(str(path)) as file:
            self.names: list[str] = pq.read_schema(file).names

    def read(self, positions: Sequence[int], rows: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        names, first = [self.names[position] for position in positions], 1
        with pa.OSFile(str(self._path)) as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 18)
            for batch in parquet.iter_batches(rows, columns=names):
                yield pa.table(batch.select(names)), np.arange(first, first + len(batch))
                first += len(batch)


class Frame:
    """A pandas, Polars or Arrow table."""

    def __init__(self, frame: Any) -> None:
        self._table = _from_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)
        self.names: list[str] = self._table.column_names

    def read(self, positions: Sequence[int], rows: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        yield self._table.select(positions), np.arange(1, len(self._table) + 1)


def _from_pandas(frame: Any) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    columns = [_from_series(series) for _, series in frame.items()]
    return pa.table(columns, [str(name) for name in frame.columns])


def _from_series(series: Any) -> pa.Array:
    # Arrow would coerce some mixtures: True among floats to 1.0, a string among lists to letters.
    if series.dtype != object or len(set(map(type, series.dropna()))) <= 1:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            array = pa.array(series, from_pandas=True)
            if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
                return array
    if hasattr(series, "cat"):
        # Spelt from the categories, since a missing cell would turn (0, 2] into (0.0, 2.0].
        names = pa.array([_spell(each) for each in series.cat.categories], pa.string())
        return names.take(pa.array(series.cat.codes, mask=series.isna().to_numpy()))
    cells = zip(series, series.isna(), strict=True)
    return pa.array([None if null else _spell(cell) for cell, null in cells], pa.string())


def _spell(cell: object) -> str:
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def plain(column: pa.ChunkedArray) -> pa.Array:
    """One array, with dictionaries decoded and a single kind of string and of list."""
    # Two casts, since Arrow cannot decode a dictionary of string views.
    for decode in (False, True):
        column = column.cast(_plain_type(column.type, decode))
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _plain_type(kind: pa.DataType, decode: bool) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        values = _plain_type(kind.value_type, decode)
        return values if decode else pa.dictionary(kind.index_type, values)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_plain_type(kind.value_type, decode))
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind

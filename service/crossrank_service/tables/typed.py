"""Parquet files and in-memory tables, which bring their own types."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .arrays import json_column
from .cells import json_value
from .files import open_binary


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_binary(path) as file:
            schema = pq.ParquetFile(file).schema_arrow
        self.names: list[str] = schema.names
        self.types: list[pa.DataType] = schema.types

    def read(self, positions: Sequence[int], rows: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        names, first = [self.names[position] for position in positions], 1
        with open_binary(self._path) as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 18)
            for batch in parquet.iter_batches(rows, columns=names):
                batch.validate(full=True)  # kernels trust strings to be UTF-8
                yield pa.table(batch.select(names)), np.arange(first, first + len(batch))
                first += len(batch)


class Frame:
    """A pandas, Polars or Arrow table."""

    def __init__(self, frame: Any) -> None:
        self._table = _from_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)
        self._table.validate(full=True)
        self.names: list[str] = self._table.column_names
        self.types: list[pa.DataType] = self._table.schema.types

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
        names = json_column(map(_as_json, series.cat.categories))
        return names.take(pa.array(series.cat.codes, mask=series.isna().to_numpy()))
    cells = zip(series, series.isna(), strict=True)
    return json_column(None if null else _as_json(cell) for cell, null in cells)


def _as_json(cell: object) -> bytes:
    value = json_value(cell)
    # JSON has no infinity, but a number feature reads it as text.
    return msgspec.json.encode(str(value) if value in (np.inf, -np.inf) else value)

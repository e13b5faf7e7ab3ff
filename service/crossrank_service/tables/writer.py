"""Streaming batches of columns to a file that appears whole or not at all."""

import gzip
import uuid
from collections.abc import Iterable
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import DataError

_Batches = Iterable[dict[str, pa.Array]]
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".jsonl", ".ndjson", ".parquet")
_CONTROLS = "".join(map(chr, range(32)))
_encode = msgspec.json.Encoder(enc_hook=str).encode


def write_table(path: Path, batches: _Batches) -> None:
    """Writes CSV, TSV, JSON Lines or Parquet, as the suffix says; `.gz` after it compresses."""
    name = path.name.lower()
    suffix, zipped = Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")
    if suffix not in _SUFFIXES:
        raise DataError(f"{path}: end the name in one of {', '.join(_SUFFIXES)}, and .gz if wanted")
    if not path.parent.is_dir():
        raise DataError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise DataError(f"cannot write {path}: it is a folder")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if suffix == ".parquet":
            _write_parquet(partial, batches, zipped)
        else:
            _write_text(partial, batches, zipped, _DELIMITERS.get(suffix))
        partial.replace(path)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"cannot write {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def _write_parquet(path: Path, batches: _Batches, zipped: bool) -> None:
    """The first batch fixes the types."""
    with path.open("wb") as file:
        tables = map(pa.table, batches)
        first = next(tables, pa.table({}))
        with pq.ParquetWriter(
            file, first.schema, compression="gzip" if zipped else "snappy"
        ) as out:
            out.write_table(first)
            for table in tables:
                out.write_table(table.cast(first.schema))


def _write_text(path: Path, batches: _Batches, zipped: bool, delimiter: str | None) -> None:
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw) if zipped else raw as file:
        for index, batch in enumerate(batches):
            if delimiter is None:
                file.write(_json_lines(batch))
                continue
            if index == 0:
                file.write(_delimited_lines([pa.array([name]) for name in batch], delimiter))
            file.write(_delimited_lines(batch.values(), delimiter))


def _delimited_lines(columns: Iterable[pa.Array], delimiter: str) -> bytes:
    """Quotes only the values that need it; Arrow's own writer quotes every string."""
    fields = []
    for column in columns:
        text = _json(column) if pa.types.is_nested(column.type) else column.cast(pa.string())
        if _holds(text, special := f'"\r\n{delimiter}'):
            quoted = _join('"', pc.replace_substring(text, '"', '""'), '"')
            text = pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)
        fields.append(text)
    rows = pc.binary_join_element_wise(*fields, delimiter, null_handling="replace")
    return _contents(_join(rows, "\n"))


def _json_lines(batch: dict[str, pa.Array]) -> bytes:
    pieces = []
    for index, (name, column) in enumerate(batch.items()):
        pieces += [f"{',' if index else '{'}{_encode(name).decode()}:", _json(column)]
    return _contents(
        pc.binary_join_element_wise(
            *pieces, "}\n", "", null_handling="replace", null_replacement="null"
        )
    )


def _json(column: pa.Array) -> pa.Array:
    """Each value's JSON text. Null, NaN and infinity give null."""
    if not pa.types.is_nested(kind := column.type):
        text = column.cast(pa.string())
        if pa.types.is_floating(kind):
            return pc.if_else(pc.is_finite(column.cast(pa.float64())), text, None)
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            return text
        if not _holds(text, '"\\' + _CONTROLS):
            return _join('"', text, '"')
        column = text
    values = column.to_pylist()
    return pa.array([None if each is None else _encode(each) for each in values], pa.string())


def _join(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def _holds(text: pa.Array, characters: str) -> bool:
    """Scans the column as one buffer, so that the usual answer, no, costs next to nothing."""
    contents = _contents(text)
    return any(character in contents for character in characters.encode())


def _contents(text: pa.Array) -> bytes:
    """The values of a string array, end to end."""
    if not len(text):
        return b""
    _, offsets, data = text.buffers()
    bounds = memoryview(offsets).cast("i")
    return bytes(data[bounds[text.offset] : bounds[text.offset + len(text)]])

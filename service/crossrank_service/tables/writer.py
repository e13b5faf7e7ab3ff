"""Streaming batches of columns to a file that appears whole or not at all."""

import gzip
import uuid
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..cores import in_parallel
from ..errors import DataError
from ..storage.addresses import in_a_bucket, spelled
from ..storage.bucket import locate
from ..storage.scratch import scratch_folder
from .arrays import JSON, as_json, as_text, contents, holds, is_numeric, offsets_of

_Batches = Iterable[dict[str, pa.Array]]
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".jsonl", ".ndjson", ".parquet")
_MAY_START_A_FORMULA = np.isin(np.arange(256), list(b"-=+@ \t\r\n\f\xef"))
_FORMULA = r"(?s)^(?:[\t\r]|\s*(?:[-=+@＝＋－＠].|=))"  # noqa: RUF001
_SIGNED_NUMBER = r"^\s*[-+][$€£¥]?[\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)?\s*[%$€£¥]?\s*$"


def write_table(path: Path, batches: _Batches) -> None:
    """Writes CSV, TSV, JSON Lines or Parquet, as the suffix says; `.gz` after it compresses."""
    name = path.name.lower()
    suffix, zipped = Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")
    if suffix not in _SUFFIXES:
        raise DataError(
            f"{spelled(path)}: end the name in one of {', '.join(_SUFFIXES)}, and .gz if wanted"
        )
    if remote := in_a_bucket(path):
        bucket, key = locate(remote)
        with scratch_folder() as folder:
            write_table(folder / path.name, batches)
            bucket.upload(folder / path.name, key)
        return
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
    """Each column has one type in all batches."""
    with path.open("wb") as file:
        tables = (
            pa.table(
                {name: as_text(each) if each.type == JSON else each for name, each in batch.items()}
            )
            for batch in batches
        )
        first = next(tables, pa.table({}))
        with pq.ParquetWriter(
            file, first.schema, compression="gzip" if zipped else "snappy"
        ) as out:
            out.write_table(first)
            for table in tables:
                out.write_table(table)


def _write_text(path: Path, batches: _Batches, zipped: bool, delimiter: str | None) -> None:
    def lines(numbered: tuple[int, dict[str, pa.Array]]) -> list[bytes]:
        index, batch = numbered
        if delimiter is None:
            return [_json_lines(batch)]
        header = [[pa.array([name]) for name in batch]] * (index == 0)
        return [_delimited_lines(each, delimiter) for each in (*header, batch.values())]

    with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw) if zipped else raw as file:
        for parts in in_parallel(lines, enumerate(batches)):
            file.writelines(parts)


def _delimited_lines(columns: Iterable[pa.Array], delimiter: str) -> bytes:
    """Quotes only the values that need it; Arrow's own writer quotes every string."""
    fields = []
    for column in columns:
        text = as_text(column) if is_numeric(column.type) else _kept_as_text(as_text(column))
        if holds(text, special := f'"\r\n{delimiter}'):
            quoted = _join('"', pc.replace_substring(text, '"', '""'), '"')
            text = pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)
        fields.append(text)
    rows = pc.binary_join_element_wise(*fields, delimiter, null_handling="replace")
    return contents(_join(rows, "\n"))


def _json_lines(batch: dict[str, pa.Array]) -> bytes:
    pieces = []
    for index, (name, column) in enumerate(batch.items()):
        pieces += [f"{',' if index else '{'}{msgspec.json.encode(name).decode()}:", as_json(column)]
    return contents(
        pc.binary_join_element_wise(
            *pieces, "}\n", "", null_handling="replace", null_replacement="null"
        )
    )


def _kept_as_text(text: pa.Array) -> pa.Array:
    """With an apostrophe before whatever a spreadsheet would run as a formula, but no number."""
    firsts = np.frombuffer(contents(text) + b"a", np.uint8)[offsets_of(text)]
    if not _MAY_START_A_FORMULA[firsts].any():
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, _join("'", text), text)


def _join(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")

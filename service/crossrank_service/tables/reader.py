"""One table out of files or a data frame, streamed in batches of named columns."""

import re
import shutil
import uuid
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from ..errors import DataError, suggest
from ..storage.addresses import in_a_bucket, spelled
from ..storage.bucket import locate
from ..storage.downloads import download, matching
from ..storage.scratch import process_folder
from . import files
from .arrays import common_type, plain, plain_type
from .delimited import DelimitedFile
from .jsonl import JsonLinesFile
from .layout import Layout
from .names import match
from .typed import Frame, ParquetFile

_INDEX_OR_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_SPARSE_FORMATS = {
    "libffm": r"[-+\d.]+[ \t]+\d+:\d+:[-+\d.]",
    "libsvm": r"[-+\d.]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+\d.e]+\s",
    "Vowpal Wabbit": r"[-+\d.]+ ([-+\d.]+ )*('?\w+ ?)?\|\w* \S",
}
_DOWNLOADED = re.compile(r"/\S*/download-[0-9a-f]{32}/")
_BATCH_ROWS, _BATCH_CELLS = 1 << 16, 1 << 22


class DataFrame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Source = str | Path | Sequence[str | Path] | DataFrame


@dataclass(frozen=True)
class RowBatch:
    """Some rows of one file, in order; never none."""

    columns: dict[str, pa.Array]
    _origin: str
    _numbers: np.ndarray
    groups: np.ndarray | None = None
    """Which request each row is of, where the file had one row for each."""

    def __len__(self) -> int:
        return len(self._numbers)

    def place(self, row: int) -> str:
        """Where the user finds this batch's `row`, such as "clicks.csv, row 1204".

        Text files count as a spreadsheet does: from 1, with titles, the header and blank rows.
        Parquet files and in-memory tables count their rows from 1.
        """
        return f"{self._origin}, row {self._numbers[row]}"

    def take(self, rows: np.ndarray, without: Collection[str] = ()) -> RowBatch:
        columns = {
            name: each.take(rows) for name, each in self.columns.items() if name not in without
        }
        groups = None if self.groups is None else self.groups[rows]
        return RowBatch(columns, self._origin, self._numbers[rows], groups)


class Table:
    """The rows of `source`: strings from CSV, JSON from JSON Lines, and others' own types.

    `expect` holds names that the caller knows. They tell the header from a title above it, and
    a header that differs from one only in case or spacing takes its spelling.
    """

    def __init__(
        self,
        source: Source,
        layout: Layout = Layout(),  # noqa: B008 (frozen)
        expect: Collection[str] = (),
    ) -> None:
        paths: Any = [source] if isinstance(source, str | Path) else source
        self.files: list[Path] = []
        if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
            self._name = "the table"
            with _reading(self._name):
                parts = [_Part(self._name, Frame(source), {}, expect)]
        elif isinstance(paths, Sequence) and all(isinstance(each, str | Path) for each in paths):
            self._name = ", ".join(map(spelled, paths)) or "the list of files"
            with _reading(self._name):
                self.files = [file for path in paths for file in files.find(self._local(path))]
            parts = [_open(file, layout, expect) for file in self.files]
        else:
            raise DataError(
                f"cannot read a {type(source).__name__}; "
                "give a path, a list of paths, or a pandas, Polars or Arrow table"
            )
        self._parts = [part for part in parts if part.reader.names]
        if not self._parts:
            raise DataError(f"{self._name} is empty")
        self.columns: list[str] = list(self._parts[0].columns)

    def _local(self, source: str | Path) -> str | Path:
        """A log is read several times over, so a bucket's is downloaded, for this table's life."""
        if not (remote := in_a_bucket(source)):
            return source
        bucket, key = locate(remote)
        root = process_folder() / f"download-{uuid.uuid4().hex}"
        weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        return download(bucket, key, matching(bucket, key), root)

    def reads(self, place: Path) -> bool:
        """Whether that is one of its files."""
        if in_a_bucket(place):
            return spelled(place) in map(_as_given, self.files)
        return place.exists() and any(map(place.samefile, self.files))

    def require(self, names: Iterable[str]) -> None:
        """Refuses a table in which any file lacks any of `names`."""
        names = list(names)
        for part in self._parts:
            part.spellings(names)

    def types(self) -> dict[str, pa.DataType]:
        """For each column, a type that holds its values from every file."""
        by_part = [part.types(self.columns) for part in self._parts]
        return {
            name: common_type(dict.fromkeys(each[name] for each in by_part))
            for name in self.columns
        }

    @staticmethod
    def batch_rows(values_a_row: int) -> int:
        return max(min(_BATCH_ROWS, _BATCH_CELLS // max(values_a_row, 1)), 1)

    def batches(
        self, columns: Sequence[str] | None = None, rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Every row, in order, at most `rows` at a time. Each call starts afresh."""
        names = list(dict.fromkeys(self.columns if columns is None else columns))
        self.require(names)
        empty = True
        for part in self._parts:
            for batch in part.batches(names, rows or self.batch_rows(len(names))):
                empty = False
                yield batch
        if empty:
            raise DataError(f"{self._name} has no rows")

    def head(self, rows: int, columns: Sequence[str] | None = None) -> RowBatch:
        """About the first `rows` rows of the first file, as one batch."""
        batches: list[RowBatch] = []
        for batch in self.batches(columns, rows):
            if batches and (batch._origin != batches[0]._origin or sum(map(len, batches)) >= rows):
                break
            batches.append(batch)
        first = batches[0]
        joined = {
            name: pa.concat_arrays([each.columns[name] for each in batches])
            for name in first.columns
        }
        groups = None if first.groups is None else np.concatenate([each.groups for each in batches])
        return RowBatch(
            joined, first._origin, np.concatenate([each._numbers for each in batches]), groups
        )


class _Reader(Protocol):
    names: list[str]
    types: list[pa.DataType]

    def read(self, positions: Sequence[int], rows: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """The columns at `positions`, with row numbers, in pieces for which `rows` is a hint."""


class _Part:
    """One file or frame, under the names that the caller uses."""

    def __init__(
        self, name: str, reader: _Reader, constants: dict[str, str | None], expect: Collection[str]
    ) -> None:
        self.name, self.reader = name, reader
        names = [each.strip() for each in reader.names]
        kept = [(each, i) for i, each in enumerate(names) if not _INDEX_OR_UNNAMED.fullmatch(each)]
        for each, count in Counter(each for each, _ in kept).items():
            if count > 1:
                raise DataError(
                    f"{name} has {count} columns named {each!r}. Rename them, or if the file has "
                    "no header, list the names as columns = [...] under [data]"
                )
        found: dict[str, int | str | None] = dict(kept)
        found |= {each: value for each, value in constants.items() if each not in found}
        expected = {spelt: each for each, spelt in match(expect, found).items()}
        self.columns = {expected.get(each, each): origin for each, origin in found.items()}
        """Each column's position in the file, or the value that its folder gives it."""

    def spellings(self, names: list[str]) -> dict[str, str]:
        if self.columns.keys() >= set(names):
            return {name: name for name in names}
        found = match(names, self.columns)
        for name in names:
            if name not in found:
                others = [each for each in self.columns if each not in found.values()]
                hint = suggest(name, others) or (
                    f"; its columns begin {list(self.columns)[:8]}. If they were misread, "
                    "set delimiter, skip or (without a header) columns under [data]"
                )
                raise DataError(f"{self.name} has no column {name!r}{hint}")
        return found

    def _origins(self, names: list[str]) -> dict[str, int | str | None]:
        spelt = self.spellings(names)
        return {name: self.columns[spelt[name]] for name in names}

    def types(self, names: list[str]) -> dict[str, pa.DataType]:
        return {
            name: plain_type(self.reader.types[origin]) if isinstance(origin, int) else pa.string()
            for name, origin in self._origins(names).items()
        }

    def batches(self, names: list[str], rows: int) -> Iterator[RowBatch]:
        origins = self._origins(names)
        positions = [origin for origin in origins.values() if isinstance(origin, int)]
        with _reading(self.name):
            for table, numbers in self.reader.read(positions, rows):
                for start in range(0, len(numbers), rows):
                    stored = map(plain, table.slice(start, rows).columns)
                    some = numbers[start : start + rows]
                    columns = {
                        name: next(stored)
                        if isinstance(origin, int)
                        else pa.repeat(pa.scalar(origin, pa.string()), len(some))
                        for name, origin in origins.items()
                    }
                    yield RowBatch(columns, self.name, some)


def _open(path: Path, layout: Layout, expect: Collection[str]) -> _Part:
    with _reading(str(path)):
        reader = _reader(path, layout, expect)
        return _Part(_as_given(path), reader, files.partitions(path), expect)


def _reader(path: Path, layout: Layout, expect: Collection[str]) -> _Reader:
    magic = files.magic(path)
    if magic == b"PAR1":
        return ParquetFile(path)
    if magic == b"\xd0\xcf\x11\xe0":
        raise DataError(f"{path} is a workbook; save it as CSV")
    with files.open_text(path, layout) as text:
        start = text.read(1024)
    for form, pattern in _SPARSE_FORMATS.items():
        if re.match(pattern, start) and not layout.columns:
            raise DataError(
                f"{path} is in {form} format, which crossrank does not read; "
                "give it the raw columns, as CSV or Parquet"
            )
    is_json = re.match(r'\s*(\[\s*)?\{\s*["}]', start)
    if is_json or {".jsonl", ".ndjson"} & set(path.suffixes):
        return JsonLinesFile(path, layout)
    return DelimitedFile(path, layout, expect)


def _as_given(message: object) -> str:
    """With the addresses of downloaded files, in place of their paths."""
    return _DOWNLOADED.sub("s3://", str(message))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException, msgspec.DecodeError) as error:
        raise DataError(_as_given(f"cannot read {name}: {error}")) from error
    except DataError as error:
        raise DataError(_as_given(error)) from error.__cause__

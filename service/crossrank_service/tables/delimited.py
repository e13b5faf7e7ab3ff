"""CSV and its kin, as text."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..cores import usable_cores
from ..errors import DataError
from . import files
from .dialect import sniff
from .layout import Layout

# The csv module's default of 128 KiB would refuse long values that Arrow reads.
csv.field_size_limit(max(csv.field_size_limit(), 16 << 20))
_DOUBLED, _ESCAPED = r'[^"]|""', r'[^"\\]|\\.'
_PIECE_BYTES = 1 << 20
"""Arrow parses a block in pieces, on every core. A longer row is left to `_parse_irregular`."""


class DelimitedFile:
    def __init__(self, path: Path, layout: Layout, expect: Collection[str]) -> None:
        self._path, self._layout = path, layout
        with files.open_text(path, layout) as text:
            self._dialect = sniff(text, layout, expect)
        self.names, self._in_threads = self._dialect.names, usable_cores() > 1
        self.types = [pa.string()] * len(self.names)
        self._fields = [str(index) for index in range(len(self.names))]
        # Past the index columns, a column without a name has to be empty.
        named = [bool(name.strip()) for name in self.names]
        self._unnamed = [i for i in range(len(named)) if not named[i] and any(named[:i])]

    def read(self, positions: Sequence[int], rows: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        with files.open_text(self._path, self._layout) as text:
            first = 1 + sum(1 for _ in islice(text, self._dialect.lines_above_data))
            for block in map(self._with_doubled_quotes, files.blocks(text)):
                table = None if self._dialect.spaced else self._parse_regular(block)
                if table is None:
                    table = self._parse_irregular(block, text, first)
                numbers = np.arange(first, first + len(table))
                first += len(table)
                if len(blank := _blank_rows(table)):
                    kept = np.delete(np.arange(len(table)), blank)
                    table, numbers = table.take(kept), numbers[kept]
                self._refuse_unnamed_values(table, numbers)
                yield table.select(positions), numbers

    def _is_sound(self, data: bytes, quoted: str) -> bool:
        """Whether each field is bare, or is all one quoted value with such contents."""
        ends = rf"\x{ord(self._dialect.delimiter):02x}\r\n"
        field = f'(?:"(?:{quoted})*"|[^"{ends}][^{ends}]*)?'
        whole = f"(?s)^(?:{field}[{ends}])*{field}$"
        return bool(pc.match_substring_regex(pa.array([data]), whole)[0].as_py())

    def _with_doubled_quotes(self, block: str) -> str:
        """Spark writes a quote inside quotes as `\\"`, and a backslash there as two."""
        if "\\" not in block or '\\"' not in block or not self._is_sound(block.encode(), _ESCAPED):
            return block
        ends = re.escape(self._dialect.delimiter) + r"\r\n"
        unescaped = partial(re.compile(r'\\(["\\])').sub, lambda found: found[1].replace('"', '""'))
        quoted = re.compile(f'(?<![^{ends}])"(?:{_ESCAPED})*+"', re.DOTALL)
        return quoted.sub(lambda found: unescaped(found[0]), block)

    def _parse_regular(self, block: str) -> pa.Table | None:
        """Arrow's reading of a block, if its quotes are sound and its rows are even."""
        delimiter, data = self._dialect.delimiter, block.encode()
        # Arrow would let a quote that is never closed swallow the rows below it.
        if (has_quotes := b'"' in data) and not self._is_sound(data, _DOUBLED):
            return None
        with suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    column_names=self._fields, block_size=_PIECE_BYTES, use_threads=self._in_threads
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self._fields, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        return None

    def _parse_irregular(self, block: str, rest: TextIO, first: int) -> pa.Table:
        """Row by row: names a bad row, and follows a quoted line break past the block's end."""
        lines, width = io.StringIO(block, newline="").readlines(), len(self.names)
        reader = csv.reader(
            chain(lines, rest),
            delimiter=self._dialect.delimiter,
            skipinitialspace=self._dialect.spaced,
            strict=True,
        )
        rows: list[list[str]] = []
        try:
            while reader.line_num < len(lines):
                row = next(reader)
                if len(row) != width and "".join(row).strip():
                    raise DataError(
                        f"{self._path}, row {first + len(rows)}: expected {width} fields, found "
                        f"{len(row)}. Mend the row, or if the columns do not begin "
                        f"{self.names[:3]}, set delimiter, skip or columns under [data]"
                    )
                rows.append(row if len(row) == width else [""] * width)
        except csv.Error as error:
            raise DataError(
                f"{self._path}, row {first + len(rows)}: a quoted value is not closed where its "
                'field ends. Put the whole value in quotes, and write a quote inside it as ""'
            ) from error
        columns = ([cell or None for cell in column] for column in zip(*rows, strict=True))
        return pa.table([pa.array(column, pa.string()) for column in columns], self._fields)

    def _refuse_unnamed_values(self, table: pa.Table, numbers: np.ndarray) -> None:
        for position in self._unnamed:
            if (row := pc.index(_is_blank(table[position]), False).as_py()) >= 0:
                raise DataError(
                    f"{self._path}, row {numbers[row]}: column {position + 1} has a value but no "
                    "name. Name it, or if a title was taken for the header, set skip under [data]"
                )


def _blank_rows(table: pa.Table) -> np.ndarray:
    """Narrowed column by column, so that an ordinary block costs a look at its first column."""
    rows = pc.indices_nonzero(_is_blank(table[0]))
    for column in table.columns[1:]:
        rows = rows.filter(_is_blank(column.take(rows)))
    return np.asarray(rows, dtype=np.int64)


def _is_blank(column: pa.ChunkedArray) -> pa.Array:
    return pc.utf8_is_space(column).fill_null(True).combine_chunks()

"""Finding the delimiter and the header of a delimited file from its first lines."""

import csv
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import TextIO

from .layout import Layout
from .names import match

_DELIMITERS = ",\t;|\x01"
_SAMPLE_LINES = 100


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    """One per field, as spelt in the file; empty if the file holds nothing."""
    lines_above_data: int
    spaced: bool = False
    """Whether a space follows each delimiter, as part of it."""


def sniff(text: TextIO, layout: Layout, expect: Collection[str]) -> Dialect:
    """The reading of `text` that finds the most expected names, then the most even rows."""
    skip = layout.skip or 0
    lines = list(islice(text, skip, skip + _SAMPLE_LINES))
    if any("\0" in line for line in lines[:1]):
        raise UnicodeError("a header holds no NUL")
    delimiters = layout.delimiter or _DELIMITERS
    if lines and (declared := re.fullmatch(r'"?sep=([\t -~])"?\W*', lines[0], re.IGNORECASE)):
        delimiters, lines, skip = layout.delimiter or declared[1], lines[1:], skip + 1

    readings = []
    for delimiter in delimiters:
        rows, ends = _rows(lines, delimiter)
        if not rows:
            continue
        if layout.columns:
            names = list(layout.columns)
            known = [len(match(names, row)) == len(names) for row in rows]
            first = known.index(True) + 1 if any(known) else 0
            if first:
                given = {spelt: name for name, spelt in match(names, rows[first - 1]).items()}
                names = [given.get(cell, cell) for cell in rows[first - 1]]
        else:
            first = 1 + (_header(rows, expect) if layout.skip is None else 0)
            names = rows[first - 1]
        even = sum(len(row) == len(names) > 1 for row in rows[max(first - 1, 0) :])
        if spaced := len(names) > 1 and all(name.startswith(" ") for name in names[1:]):
            names = [name.strip(' "') for name in names]
        merit = (len(match(expect, names)), even, -first, len(names))
        readings.append((merit, Dialect(delimiter, names, skip + ends[first], spaced)))
    if not readings:
        return Dialect(delimiters[0], [], skip)
    return max(readings, key=lambda reading: reading[0])[1]


def _rows(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The rows that are not blank, and the number of lines that the first n of them take."""
    rows, ends = [], [0]
    reader = csv.reader(lines, delimiter=delimiter)
    with suppress(csv.Error):
        for row in reader:
            if _filled(row):
                rows.append(row)
                ends.append(reader.line_num)
    return rows, ends


def _header(rows: list[list[str]], expect: Collection[str]) -> int:
    """The row that holds the most expected names, or else the first that is not a title."""
    merits = [(len(match(expect, row)), _filled(row)) for row in rows]
    found, filled = max(merits)
    best = merits.index((found, filled))
    # One name alone could be a value in the data, unless every row above it is shorter.
    if found > 1 or (found and all(_filled(row) < filled for row in rows[:best])):
        return best
    if mode(map(_filled, rows[len(rows) // 2 :])) == 1:
        return 0
    return next(index for index, row in enumerate(rows) if _filled(row[1:]))


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)

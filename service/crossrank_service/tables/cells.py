"""Any cell of a table, as the JSON value that a request would bring for it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

from ..native.kernel import Doubles, kernel

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_TINY = 1e-13
"""Below this, nine digits need a power of ten that a double does not hold exactly."""


def json_value(cell: Any) -> Any:
    """Null, a boolean, a number, a string, or a list or dictionary of those."""
    if cell is None or type(cell) in (str, int, float, bool):
        return cell
    match cell:
        case Enum():
            return json_value(cell.value)
        case np.floating():
            return widened(np.array([cell])).item()
        case np.datetime64() | np.timedelta64():
            return json_value(cell.astype(f"{cell.dtype.kind}8[us]").item())
        case np.generic():
            return json_value(cell.item())
        case Decimal():
            is_whole = cell.is_finite() and cell.adjusted() < 100 and cell == int(cell)
            return int(cell) if is_whole else float(cell)
        case bytes() | bytearray():
            return _binary_as_text(bytes(cell))
        case datetime() if cell != cell:  # pandas' NaT
            return None
        case datetime() if cell.tzinfo is None and cell.time() == time():
            return cell.date().isoformat()
        case date() | time():
            return cell.isoformat()
        case timedelta():
            return cell.total_seconds()
        case Mapping():
            return {str(name): json_value(each) for name, each in cell.items()}
        case list() | tuple() | set() | frozenset() | range():
            return list(map(json_value, cell))
    if hasattr(cell, "__array__"):
        array = np.asarray(cell)
        if array.dtype.kind in "biuf":
            return (widened(array) if array.dtype.kind == "f" else array).tolist()
        return list(map(json_value, array)) if array.ndim else json_value(array[()])
    for kind in (int, float):
        if isinstance(cell, kind):
            return kind(cell)
    return None if type(cell).__name__ == "NAType" else str(cell)


def _binary_as_text(data: bytes) -> str:
    """Some writers store strings and UUIDs as bare bytes. Other ids are written in hex."""
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode()
    return str(UUID(bytes=data)) if len(data) == 16 else data.hex()


def widened(numbers: np.ndarray) -> Doubles:
    """As doubles, a narrow float being the shortest decimal that it stands for.

    A float32 of 14.2 is 14.199999809..., which no request would ever match.
    """
    wide = numbers.astype(np.float64)
    if numbers.dtype == np.float16 or (numbers.dtype == np.float32 and _shorten(wide.reshape(-1))):
        left = np.abs(wide) < (np.inf if numbers.dtype == np.float16 else _TINY)
        wide[left] = [x if x % 1 == 0 else float(str(x)) for x in numbers[left]]
    return wide


@kernel
def _shorten(numbers: Doubles) -> int:
    """Rewrite widened float32s in place. Returns how many were too small for this."""
    left = 0
    for at in range(len(numbers)):
        x = numbers[at]
        if not abs(x) < 2**24 or x == math.floor(x):
            continue
        if abs(x) < _TINY:
            left += 1
            continue
        # Six digits always survive a float32, and nine always identify one.
        places = 5 - math.floor(math.log10(abs(x)))
        for power in range(max(places, 1), places + 4):
            rounded = np.rint(x * _POWERS_OF_TEN[power]) / _POWERS_OF_TEN[power]
            if np.float32(rounded) == np.float32(x):
                numbers[at] = rounded
                break
    return left

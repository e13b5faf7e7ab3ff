"""Tensors, as the Open Inference Protocol has them, to the columns of an ordinary request."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..errors import RequestError, TooLargeError
from ..features.values import MAX_BAG_BYTES
from ..native.kernel import kernel
from ..tables.cells import widened
from .requests import Query, RequestReader

_DTYPES = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}
_NARROW = ("FP16", "FP32")
_MOST_BINARY_VALUES = 1 << 22


class Tensor(NamedTuple):
    name: str
    shape: list[int]
    """`[rows]`, or `[rows, items]` for a list."""
    datatype: str
    data: list[Any] | None
    """Its values, unless they are in `raw`."""
    raw: np.ndarray


def read_tensors(reader: RequestReader, tensors: Sequence[Tensor], traced: bool) -> Query:
    """A tensor that has a single row, beside others that have more, is the context."""
    _check_shapes(reader, tensors)
    columns: dict[str, list[Any]] = {}
    is_verbatim = reader.signature.features[0].is_verbatim
    for tensor in tensors:
        if tensor.name in columns:
            raise RequestError(f"{_place(tensor)} is given twice")
        field = reader.inputs.get(tensor.name)
        stays_float32 = bool(field and field.length) and tensor.datatype == "FP32"
        columns[tensor.name] = _rows(tensor, is_verbatim or stays_float32)
    context = {}
    if any(len(values) > 1 for values in columns.values()):
        context = {name: columns.pop(name)[0] for name in list(columns) if len(columns[name]) == 1}
    query = reader.from_python({"context": context, "candidates": columns}, traced)
    if query.unknown:
        raise RequestError(f"the catalogue lacks these ids: {query.unknown[:10]}")
    return query


def _place(tensor: Tensor) -> str:
    return f"input {tensor.name[:200]!r}"


def _check_shapes(reader: RequestReader, tensors: Sequence[Tensor]) -> None:
    """Before any value is made, as a byte of a tensor may become fifty."""
    values = size_bytes = 0
    for tensor in tensors:
        rows, width = (*tensor.shape, 1, 1)[:2]
        if rows > (limit := reader.max_candidates):
            raise TooLargeError(f"{_place(tensor)}: {rows:,} rows are over the limit of {limit:,}")
        if width > 1 and (field := reader.inputs.get(tensor.name)):
            items = (math.inf if field.last else MAX_BAG_BYTES) if field.type == "list" else 1
            if width > (most := field.length or items):
                raise RequestError(f"{_place(tensor)}: a row has {width:,} values, over {most:,}")
        if tensor.data is None:
            values, size_bytes = values + rows * width, size_bytes + len(tensor.raw)
    if size_bytes >= values > (limit := max(_MOST_BINARY_VALUES, size_bytes // 4)):
        raise TooLargeError(f"{values:,} values in binary are over the limit of {limit:,}")


def _rows(tensor: Tensor, as_they_are: bool) -> list[Any]:
    """One value for each row; a row of several, or of none, is a list."""
    rows, width = (*tensor.shape, 1, 1)[:2]
    if tensor.datatype != "BYTES" and tensor.datatype not in _DTYPES:
        raise RequestError(f"{_place(tensor)}: the datatype is not BYTES, BOOL or a number's")
    try:
        values = _values(tensor, rows * width, tensor.datatype in _NARROW and not as_they_are)
    except ValueError, TypeError:
        raise RequestError(
            f"{_place(tensor)}: the data is not {tensor.datatype}, in UTF-8 if text"
        ) from None
    _check_count(tensor, len(values))
    if width == 1:
        return values
    return [values[row * width : (row + 1) * width] for row in range(rows)]


def _check_count(tensor: Tensor, found: int) -> None:
    if found != (count := math.prod(tensor.shape)):
        raise RequestError(f"{_place(tensor)}: its shape has {count} values, and its data {found}")


def _values(tensor: Tensor, count: int, is_narrow: bool) -> list[Any]:
    values = tensor.data
    if values is None and tensor.datatype == "BYTES":
        return _strings(tensor.raw, count)
    if values is None:
        numbers = tensor.raw.view(_DTYPES[tensor.datatype])
        _check_count(tensor, len(numbers))
        return (widened(numbers) if is_narrow else numbers).tolist()  # type: ignore[no-any-return]
    if values and len(tensor.shape) == 2 and type(values[0]) is list:
        values = list(chain.from_iterable(values))
    if is_narrow:  # clients write a float32 to JSON with all the digits of a double
        places = [at for at, value in enumerate(values) if type(value) is float]
        sent = np.array([values[at] for at in places])
        with np.errstate(over="ignore"):
            narrow = sent.astype(_DTYPES[tensor.datatype])
        for at, value in zip(
            places, np.where(narrow == sent, widened(narrow), sent).tolist(), strict=True
        ):
            values[at] = value
    return values


@kernel
def _repack(raw: np.ndarray, count: int, out: np.ndarray) -> bool:
    """Rewrite strings with little-endian lengths as a MessagePack array.

    `raw` is a client's, so every length is checked. `out` has room for it, a byte for each string
    that it could hold, and the array's head.
    """
    out[0] = 0xDD
    for byte in range(4):
        out[1 + byte] = count >> 24 - 8 * byte & 255
    at, to = 0, 5
    for _ in range(count):
        if at + 4 > len(raw):
            return False
        size, out[to] = 0, 0xDB
        for byte in range(4):
            size |= np.int64(raw[at + byte]) << 8 * byte  # type: ignore[assignment]
            out[to + 4 - byte] = raw[at + byte]
        if at + 4 + size > len(raw):
            return False
        for byte in range(size):
            out[to + 5 + byte] = raw[at + 4 + byte]
        at, to = at + 4 + size, to + 5 + size
    return at == len(raw)


def _strings(raw: np.ndarray, count: int) -> list[str]:
    out = np.empty(5 + len(raw) + min(count, len(raw) // 4 + 1) + 5, np.uint8)
    if not _repack(raw, count, out):
        raise ValueError
    return msgspec.msgpack.decode(out.data[: 5 + len(raw) + count])  # type: ignore[no-any-return]


def compile_kernels() -> None:
    _strings(np.frombuffer(bytes(4), np.uint8), 1)
    widened(np.zeros(1, np.float32))

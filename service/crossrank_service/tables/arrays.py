"""Arrow columns of any type, as JSON values or as text.

A column of type `JSON` holds each value's JSON text. JSON Lines files give those, as do pandas
columns of mixed types, so that 7 and "7" reach a feature as they would in a request.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .cells import json_value, widened

JSON = pa.json_()
_CONTROLS = "".join(map(chr, range(32)))
_encode = msgspec.json.Encoder().encode


def is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType)


def plain(column: pa.ChunkedArray) -> pa.Array:
    """One array, with dictionaries decoded and a single kind of string and of list."""
    # Two casts, since Arrow cannot decode a dictionary of string views.
    for decode in (False, True):
        column = column.cast(plain_type(column.type, decode))
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain_type(kind: pa.DataType, decode: bool = True) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        values = plain_type(kind.value_type, decode)
        return values if decode else pa.dictionary(kind.index_type, values)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(plain_type(kind.value_type, decode))
    if kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """A type for a column whose files differ."""
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return JSON


def conformed(columns: dict[str, pa.Array], schema: pa.Schema) -> dict[str, pa.Array]:
    """The same values, each column in the `common_type` that `schema` gives it."""

    def cast(column: pa.Array, field: pa.Field) -> pa.Array:
        if column.type == field.type:
            return column
        if column.null_count == len(column):
            return pa.nulls(len(column), field.type)
        if field.type == JSON:
            return pa.ExtensionArray.from_storage(JSON, as_json(column))
        try:
            return _wide(column).cast(field.type)
        except pa.ArrowException as error:
            raise DataError(
                f"the files differ in the type of column {field.name!r}: {error}"
            ) from None

    return {field.name: cast(columns[field.name], field) for field in schema}


def json_column(texts: Iterable[bytes | None]) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))


def _wide(column: pa.Array) -> pa.Array:
    if column.type in (pa.float16(), pa.float32()):
        return pa.array(widened(column.to_numpy(zero_copy_only=False)), from_pandas=True)
    if is_list(column):
        return with_items(column, _wide(column.flatten()))
    return column


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """`lists`, with `items` in place of `lists.flatten()`."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0))
    return pa.ListArray.from_arrays(np.r_[0, ends], items, mask=lists.is_null())


def values_of(column: pa.Array) -> list[Any]:
    """Each cell's JSON value. NaN is a table's way to say null."""
    if column.type == JSON:
        texts = pa.ListArray.from_arrays([0, len(column)], column.storage.fill_null("null"))
        return msgspec.json.decode(f"[{pc.binary_join(texts, ',')[0].as_py()}]")  # type: ignore[no-any-return]
    if is_list(column):
        items, ends = values_of(column.flatten()), pc.list_value_length(column).to_pylist()
        each = iter(items)
        return [size if size is None else [next(each) for _ in range(size)] for size in ends]
    if pa.types.is_floating(column.type):
        column = _wide(column)
        return pc.if_else(pc.is_nan(column), None, column).to_pylist()  # type: ignore[no-any-return]
    if getattr(column.type, "unit", None) == "ns":  # Python's times stop at microseconds
        column = column.cast(_in_microseconds(column.type), safe=False)
    return list(map(json_value, column.to_pylist()))


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def as_text(column: pa.Array) -> pa.Array:
    """Each value as a CSV file would have it: a string as it is, and a list as JSON."""
    kind = column.type
    if kind == JSON:
        return _unquoted(column.storage)
    if pa.types.is_nested(kind):
        return as_json(column)
    if isinstance(kind, pa.BaseExtensionType | pa.DurationType) or _is_binary(kind):
        return pa.array(
            [each if each is None else str(each) for each in values_of(column)], pa.string()
        )
    return column.cast(pa.string())


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind))


def is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration
    return any(test(kind) for test in tests)


def _unquoted(raw: pa.Array) -> pa.Array:
    text = pc.ascii_trim(raw, '"')
    if holds(raw, "\\"):
        escaped = pc.and_(pc.match_substring(raw, "\\"), pc.starts_with(raw, '"')).fill_null(False)
        strings = [msgspec.json.decode(each) for each in raw.filter(escaped).to_pylist()]
        text = pc.replace_with_mask(text, escaped, pa.array(strings, pa.string()))
    return text


def as_json(column: pa.Array) -> pa.Array:
    """Each value's JSON text. Null, NaN and infinity give null."""
    if (kind := column.type) == JSON:
        return column.storage
    if not pa.types.is_nested(kind):
        text = as_text(column)
        if pa.types.is_floating(kind):
            return pc.if_else(pc.is_finite(column.cast(pa.float64())), text, None)
        if is_numeric(kind) or pa.types.is_boolean(kind):
            return text
        if not holds(text, '"\\' + _CONTROLS):
            return pc.binary_join_element_wise('"', text, '"', "")
        column = text
    return pa.array(
        [None if each is None else _encode(each) for each in values_of(column)], pa.string()
    )


def holds(text: pa.Array, characters: str) -> bool:
    """Scans the column as one buffer, so that the usual answer, no, costs next to nothing."""
    whole = contents(text)
    return any(character in whole for character in characters.encode())


def offsets_of(text: pa.Array) -> np.ndarray:
    """Where each value of a string array starts in its `contents`, and where the last ends."""
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    return offsets - offsets[0]  # type: ignore[no-any-return]


def contents(text: pa.Array) -> bytes:
    """The values of a string array, end to end."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return b""
    bounds = memoryview(offsets).cast("i")
    return bytes(data[bounds[text.offset] : bounds[text.offset + len(text)]])

"""A table's rows to a `FeatureBatch`.

A cell means what its JSON value does (`tables.arrays.values_of`). The common column types take a
shorter way to the same keys, and whatever that defers goes the long way.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from ..features.batch import NO_TOKENS, FeatureBatch
from ..features.feature import Feature
from ..features.formats import ISO, POINT_FORMATS
from ..features.keys import DEFERRED, MISSING, Rules, key_numbers, string_key
from ..features.unicode import PADDING
from ..features.values import LARGEST, UnreadableError, plain_value
from ..native.kernel import Doubles, Indices, Ints, kernel
from ..native.memory import address
from ..tables.arrays import JSON, as_text, contents, is_list, offsets_of, values_of, with_items
from ..tables.cells import widened
from ..tables.reader import RowBatch
from .packed import KeyMaker, moved
from .resolution import Given, Resolver

_UNREADABLE = pa.ArrowException, msgspec.DecodeError, OverflowError, ValueError


class ColumnReader:
    """A feature whose column the rows lack is missing."""

    def __init__(self, features: Sequence[Feature], as_logged: bool = False) -> None:
        """`as_logged` reads the features that have `serve_as` too, as training does."""
        self._maker = KeyMaker(features, finite=False)
        self._fixed = {} if as_logged else self._maker.fixed_keys()
        self._resolver = Resolver(features, self._fixed)

    def read(self, rows: RowBatch) -> FeatureBatch:
        features = self._maker.features
        by_column = np.zeros((len(features) + 1, 1 + len(rows)), np.int64)
        tokens, used = [NO_TOKENS], 0
        for at, feature in enumerate(features):
            if feature.name in rows.columns and at not in self._fixed:
                with located(rows, feature) as column:
                    keys, own = column_keys(self._maker, at, column)
                by_column[at, 1:] = moved(keys, used) if feature.is_bag else keys
                tokens.append(own)
                used += len(own)
        given = Given(np.ascontiguousarray(by_column.T), np.concatenate(tokens))
        given.tokens.setflags(write=False)
        return self._resolver.resolve(given).batch


def keys_of(rows: RowBatch, feature: Feature) -> Ints:
    """The keys of one category or number."""
    with located(rows, feature) as column:
        return column_keys(KeyMaker([feature], finite=False), 0, column)[0]


def numbers_of(rows: RowBatch, feature: Feature) -> Doubles:
    """One number feature's values: NaN where missing, and dates as seconds."""
    return key_numbers(keys_of(rows, feature))


def plain_values(rows: RowBatch, feature: Feature) -> list[Any]:
    """One feature's values, as a client would send them."""
    with located(rows, feature) as column:
        values = cell_values(column, feature)
        for row, value in enumerate(values):
            try:
                values[row] = plain_value(feature, value)
            except UnreadableError as error:
                error.row = row
                raise
        return values


@contextmanager
def located(rows: RowBatch, feature: Feature) -> Iterator[pa.Array]:
    """The feature's column, with any failure to read it reported by file, row and column."""
    column = rows.columns[feature.name]
    try:
        yield column
    except UnreadableError as error:
        option = "date_format" if feature.is_date else "decimal"
        hint = f"; for a file in another form, set `{option}` under [data] in its --config"
        is_format = feature.type == "number" and "in the form" in str(error)
        place = f"{rows.place(error.row)}, column {feature.name!r}"
        raise DataError(f"{place}: {error}{hint * is_format}") from None
    except _UNREADABLE as error:
        place = f"{rows.place(_first_without_a_value(column))}, column {feature.name!r}"
        raise DataError(
            f"{place}: this value of type {column.type} cannot be read: {error}"
        ) from None


def _first_without_a_value(column: pa.Array) -> int:
    for row in range(len(column)):
        try:
            values_of(column[row : row + 1])
        except _UNREADABLE:
            return row
    return 0


def cell_values(column: pa.Array, feature: Feature) -> list[Any]:
    return values_of(_as_stored(column, feature) if feature.is_verbatim else column)


def _as_stored(column: pa.Array, feature: Feature) -> pa.Array:
    """What a `verbatim` vocabulary holds hashes of: a float's exact value, or else Arrow's text."""
    if is_list(column):
        return with_items(column, _as_stored(column.flatten(), feature))
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    if feature.type == "number" or (column.type == JSON and feature.type == "list"):
        return column
    return column.cast(pa.string()) if pa.types.is_duration(column.type) else as_text(column)


def column_keys(maker: KeyMaker, at: int, column: pa.Array) -> tuple[Ints, Ints]:
    """The keys of a column, for the maker's feature `at`, and their tokens."""
    feature = maker.features[at]
    column = _as_stored(column, feature) if feature.is_verbatim else column
    keys, tokens = np.full(len(column), DEFERRED), NO_TOKENS
    if (text := _as_strings(column, feature)) is not None:
        keys, tokens = _string_keys(text, maker.rules, at, feature.is_bag)
    if feature.type == "number" and len(deferred := np.flatnonzero(keys == DEFERRED)):
        numbers = _as_numbers(
            column if len(deferred) == len(keys) else column.take(deferred), feature
        )
        if numbers is not None:
            keys[deferred] = np.where(
                abs(numbers) <= LARGEST, (numbers + 0.0).view(np.int64) + 2, DEFERRED
            )
    keys[column.is_null().to_numpy(zero_copy_only=False)] = MISSING
    if not len(deferred := np.flatnonzero(keys == DEFERRED)):
        return keys, tokens
    distinct, places = _distinct(column.take(deferred))
    try:
        late, more = maker.keys(at, values_of(distinct))
    except UnreadableError as error:
        error.row = deferred[np.argmax(places == error.row)]
        raise
    keys[deferred] = (moved(late, len(tokens)) if feature.is_bag else late)[places]
    return keys, np.concatenate([tokens, more])


def _distinct(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Its values, in the order that they first come, and each cell's place among them."""
    with suppress(pa.ArrowNotImplementedError):
        encoded = column.dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()
    return column, np.arange(len(column))


def _is_spelled_by_arrow(kind: pa.DataType) -> bool:
    """Whether a cast to text is what `values.spell` gives."""
    return bool(pa.types.is_string(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def _as_strings(column: pa.Array, feature: Feature) -> pa.Array | None:
    if pa.types.is_string(column.type):
        return column
    if feature.type != "number" and _is_spelled_by_arrow(column.type):
        return column.cast(pa.string())
    if feature.type == "list" and is_list(column) and _is_spelled_by_arrow(column.type.value_type):
        items = with_items(column, column.flatten().cast(pa.string()).fill_null(""))
        # The space keeps a first item that starts with a bracket from being read as an array.
        return pc.binary_join_element_wise(" ", pc.binary_join(items, feature.separator), "")
    return None


def _as_numbers(column: pa.Array, feature: Feature) -> Doubles | None:
    """Where Arrow reads the column as the value rule does. NaN leaves a cell to that rule."""
    kind, as_dates = column.type, [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    if feature.is_date:
        is_iso = pa.types.is_string(kind) and feature.format == ISO
        for target in (
            as_dates if is_iso or pa.types.is_timestamp(kind) or pa.types.is_date(kind) else ()
        ):
            with suppress(pa.ArrowInvalid):
                micros = column.cast(options=pc.CastOptions(target, allow_time_truncate=True))
                return micros.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6  # type: ignore[no-any-return]
    elif pa.types.is_floating(kind):
        return widened(column.to_numpy(zero_copy_only=False))
    elif pa.types.is_integer(kind) or (
        pa.types.is_string(kind) and feature.format in POINT_FORMATS
    ):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
    return None


def _string_keys(text: pa.Array, rules: Rules, at: int, is_bag: bool) -> tuple[Ints, Ints]:
    data, keys = bytearray().join((contents(text), PADDING)), np.empty(len(text), np.int64)
    tokens = np.empty((len(data) + len(text)) * is_bag, np.int64)
    return keys, tokens[: _read_strings(data, offsets_of(text), rules, at, keys, tokens)]


@kernel
def _read_strings(
    data: bytearray, offsets: Indices, rules: Rules, feature: int, keys: Ints, tokens: Ints
) -> int:
    """`offsets` bound a string of `data` for each of `keys`. Returns the number of tokens used."""
    used = 0
    for row in range(len(keys)):
        start, end = address(data) + offsets[row], address(data) + offsets[row + 1]
        keys[row], used = string_key(start, end, False, rules, feature, tokens, used)
    return used

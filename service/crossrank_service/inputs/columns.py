"""A table's rows to a `FeatureBatch`.

A cell means what its JSON value does (`tables.arrays.values_of`). The common column types take a
shorter way to the same keys, and whatever that defers goes the long way.
"""

from collections.abc import Iterator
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
from ..features.keys import DEFERRED, MISSING, SPAN_SHIFT, Rules, key_numbers, string_key
from ..features.times import FEWEST_SECONDS, from_epoch, from_local, zone_table
from ..features.unicode import PADDING
from ..features.values import LARGEST, LARGEST_ELEMENT, UnreadableError, plain_value
from ..native.kernel import Doubles, Indices, Ints, kernel
from ..native.memory import address
from ..tables.arrays import JSON, as_text, contents, is_list, offsets_of, values_of, with_items
from ..tables.cells import widened
from ..tables.reader import RowBatch
from .packed import KeyMaker, moved
from .resolution import CountSource, Given, Resolution, Resolver
from .side_table import NO_SIDE_TABLES, SideTables
from .signature import Signature

_UNREADABLE = pa.ArrowException, msgspec.DecodeError, OverflowError, ValueError, RecursionError


class ColumnReader:
    """A feature whose column the rows lack is missing."""

    def __init__(
        self,
        signature: Signature,
        side_tables: SideTables = NO_SIDE_TABLES,
        as_logged: bool = False,
        counts: CountSource | None = None,
    ) -> None:
        """`as_logged` takes rows as training does: without `serve_as` or this machine's clock.

        Without `counts`, the counted features are columns like any other.
        """
        self._maker = KeyMaker(signature.fields, finite=False)
        self.places = signature.places(as_logged) | ({} if counts else signature.counted)
        self._counted = list(signature.counted.values())
        fixed = {} if as_logged else self._maker.fixed_keys()
        self._resolver = Resolver(
            signature, fixed, side_tables, as_logged, leaves_out=False, counts=counts
        )

    def read(self, rows: RowBatch) -> FeatureBatch:
        return self.resolve(rows).batch

    def resolve(self, rows: RowBatch) -> Resolution:
        fields = self._maker.features
        by_column = np.zeros((len(fields), 1 + len(rows)), np.int64)
        by_column[self._counted, 1:] = MISSING
        tokens, used = [NO_TOKENS], 0
        for name, at in self.places.items():
            if name in rows.columns:
                with located(rows, feature := fields[at]) as column:
                    keys, own = column_keys(self._maker, at, column)
                by_column[at, 1:] = moved(keys, used) if feature.is_bag else keys
                tokens.append(own)
                used += len(own)
        given = Given(np.ascontiguousarray(by_column.T), np.concatenate(tokens))
        given.tokens.setflags(write=False)
        return self._resolver.resolve(given)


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
        is_format = feature.is_numeric and "in the form" in str(error)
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
    elif feature.type == "vector" and is_list(column):
        keys, tokens = _vector_keys(column, feature.length)
    if feature.is_numeric and len(deferred := np.flatnonzero(keys == DEFERRED)):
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
    if not feature.is_numeric and _is_spelled_by_arrow(column.type):
        return column.cast(pa.string())
    if feature.type == "list" and is_list(column) and _is_spelled_by_arrow(column.type.value_type):
        items = with_items(column, column.flatten().cast(pa.string()).fill_null(""))
        # The space keeps a first item that starts with a bracket from being read as an array.
        return pc.binary_join_element_wise(" ", pc.binary_join(items, feature.separator), "")
    return None


def _as_numbers(column: pa.Array, feature: Feature) -> Doubles | None:
    """Where Arrow reads the column as the value rule does. NaN leaves a cell to that rule."""
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _seconds(column, feature) if feature.is_date else None
    if feature.is_date:
        is_number = pa.types.is_integer(kind) or kind == pa.float64()
        if is_number and (feature.type, feature.format) == ("time", ISO):
            numbers = column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy().copy()
            _from_epochs(numbers)
            return numbers  # type: ignore[no-any-return]
    elif pa.types.is_floating(kind):
        return widened(column.to_numpy(zero_copy_only=False))
    elif pa.types.is_integer(kind) or (
        pa.types.is_string(kind) and feature.format in POINT_FORMATS
    ):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
    return None


def _seconds(column: pa.Array, feature: Feature) -> Doubles:
    to_micros = pc.CastOptions(pa.timestamp("us"), allow_time_truncate=True)
    micros = column.cast(options=to_micros).cast(pa.int64()).fill_null(0).to_numpy()
    zone = zone_table(None if getattr(column.type, "tz", None) else feature.timezone)
    _from_locals(micros, zone, seconds := np.empty(len(micros)))
    return seconds


@kernel
def _from_locals(micros: Ints, zone: Ints, out: Doubles) -> None:
    for row in range(len(out)):
        out[row] = from_local(micros[row], zone)


@kernel
def _from_epochs(numbers: Doubles) -> None:
    for row in range(len(numbers)):
        numbers[row] = from_epoch(numbers[row]) if numbers[row] >= FEWEST_SECONDS else np.nan


def _vector_keys(lists: pa.Array, length: int) -> tuple[Ints, Ints]:
    keys, kind = np.full(len(lists), DEFERRED), lists.type.value_type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        return keys, NO_TOKENS
    rows = np.flatnonzero(pc.list_value_length(lists).fill_null(0).to_numpy() == length)
    numbers = lists.take(rows).flatten().to_numpy(zero_copy_only=False)
    numbers = (widened(numbers) if numbers.dtype == np.float16 else numbers).reshape(-1, length)
    is_plain = (np.abs(numbers) <= LARGEST_ELEMENT).all(axis=1)
    keys[rows[is_plain]] = 2 + (length * np.arange(is_plain.sum()) << SPAN_SHIFT | length)
    return keys, (numbers[is_plain].astype(np.float32).astype(np.float64) + 0.0).view(
        np.int64
    ).ravel()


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

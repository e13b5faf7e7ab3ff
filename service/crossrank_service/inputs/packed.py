"""Python values to keys.

A Python loop over 2,000 values costs more than the model does. So msgspec writes them out as
MessagePack, in one call, and one kernel walks those bytes. Only the cells that the kernel defers
go through Python.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ..features.batch import NO_TOKENS
from ..features.feature import Feature
from ..features.hashing import hash_bytes
from ..features.keys import (
    DEFERRED,
    KIND,
    LIST,
    MISSING,
    MOST_TOKENS,
    NUMBER,
    SPAN_SHIFT,
    VECTOR,
    Rules,
    add_items,
    canonical_number_key,
    element_token,
    list_key,
    make_rules,
    normalised,
    number_key,
    span_key,
    string_key,
)
from ..features.unicode import PADDING
from ..features.values import LARGEST_ELEMENT, MAX_BAG_BYTES, Canonical, UnreadableError, canonical
from ..native.kernel import Indices, Ints, kernel
from ..native.memory import SCRATCH_BYTES, address, float_of, scratch_bytes, word_at
from ..tables.cells import json_value
from .msgpack import ARRAY, FLOAT, INT, MAP, STRING, read, skip, spell
from .resolution import Given

_UNUSED = -1
_KEY = np.dtype(np.int64)  # quicker to allocate by than its class
_NO_ROOM = np.zeros(0, _KEY)
_pack_into = msgspec.msgpack.Encoder(enc_hook=json_value).encode_into
_UNPACKABLE = OverflowError, UnicodeEncodeError, RecursionError, TypeError


@kernel
def _list_key(
    at: int, items: int, rules: Rules, feature: int, tokens: Ints, used: int
) -> tuple[int, int]:
    """The key of the array whose items start at `at`, and how many tokens are now used."""
    scratch, after, spelled = scratch_bytes(), used, 0
    for _ in range(items):
        kind, value, at = read(at)
        if kind == STRING:
            start, at = at, at + value
            end = normalised(start, at, rules, feature)
        else:
            start, end = spell(kind, value, scratch), scratch + SCRATCH_BYTES
        spelled += end - start + 1
        if not start or not end or spelled > MAX_BAG_BYTES:
            return DEFERRED, used
        after = add_items(start, end, rules.features, feature, tokens, after)
    return list_key(used, after, rules.features, feature), after


@kernel
def _vector_key(at: int, length: int, tokens: Ints, used: int) -> tuple[int, int]:
    """As `_list_key`, for an array of the right length."""
    for each in range(used, used + length):
        kind, value, at = read(at)
        number = float_of(value) if kind == FLOAT else float(value)
        if not (INT <= kind <= FLOAT and abs(number) <= LARGEST_ELEMENT):
            return DEFERRED, used
        tokens[each] = element_token(number)
    return span_key(used, used + length), used + length


@kernel
def _value_key(
    at: int, is_canonical: bool, rules: Rules, feature: int, tokens: Ints, used: int
) -> tuple[int, int, int]:
    """The key of the value at `at`, where the next one is, and how many tokens are now used.

    `tokens[used:]` has `_token_room` for the value.
    """
    kind, value, start = read(at)
    wanted = rules.features[feature, KIND]
    if kind == STRING:
        end = after = start + value
    elif wanted == NUMBER and INT <= kind <= FLOAT:
        number = float_of(value) if kind == FLOAT else float(value)
        if is_canonical:
            return canonical_number_key(number), start, used
        return number_key(number, rules.features, feature), start, used
    elif kind >= ARRAY:
        key, after = DEFERRED, skip(at)  # first, as normalising may spoil the strings
        if kind == ARRAY and wanted == LIST:
            key, used = _list_key(start, value, rules, feature, tokens, used)
        elif kind == ARRAY and wanted == VECTOR and value == rules.features[feature, MOST_TOKENS]:
            key, used = _vector_key(start, value, tokens, used)
        return key, after, used
    else:
        scratch, after, is_canonical = scratch_bytes(), start, True
        start, end = spell(kind, value, scratch), scratch + SCRATCH_BYTES
        if not start:
            return DEFERRED, after, used
    key, used = string_key(start, end, is_canonical, rules, feature, tokens, used)
    return key, after, used


def _token_room(packed: bytearray, values: int) -> Ints:
    """The worst case is `false` given for a text: one byte, and six tokens."""
    return np.empty(2 * len(packed) + 4 * values, np.int64)


@kernel
def _read_column(
    packed: bytearray, is_canonical: bool, rules: Rules, feature: int, keys: Ints, tokens: Ints
) -> int:
    """`packed` is `[values, PADDING]`, with a value for each of `keys`. Returns the tokens used."""
    _, _, at = read(address(packed) + 1)
    used = 0
    for row in range(len(keys)):
        keys[row], at, used = _value_key(at, is_canonical, rules, feature, tokens, used)
    return used


@kernel
def _name_key(at: int, size: int) -> int:
    """A name of up to 7 bytes is its own key, which spares a hash a value. 8 bytes are read."""
    return ~(word_at(at) & (1 << 8 * size) - 1) if size < 8 else hash_bytes(at, at + size)


@kernel
def _key_of_name(padded: bytes, size: int) -> int:
    return _name_key(address(padded), size)


@kernel
def _read_request(
    packed: bytearray,
    cells: Ints,
    tokens: Ints,
    fields: Ints,
    table: Ints,
    forms: Indices,
    letters: Indices,
    zone: Ints,
) -> int:
    """`packed` is `[context, candidates, PADDING]`; `cells` is as for `Given`, and all `ABSENT`.

    `fields` has each field's `_name_key` and column, in the order in which msgspec writes them.
    Returns the number of tokens used, or its complement if any cell is deferred.
    """
    rules = Rules(table, forms, letters, zone)  # here, as a tuple is slow to pass from Python
    at, used, deferred = address(packed) + 1, 0, False
    row, rows = 0, 1  # the next map has the values of `rows` rows, from `row` on
    in_columns = False
    while row < len(cells):
        _, entries, at = read(at)
        field = 0
        for _ in range(entries):
            _, size, at = read(at)
            name = _name_key(at, size)
            at += size
            while fields[field, 0] != name:
                field += 1
            column = fields[field, 1]
            field += 1
            if column == _UNUSED:
                at = skip(at)
                continue
            if in_columns:
                _, _, at = read(at)
            for each in range(row, row + rows):
                key, at, used = _value_key(at, False, rules, column, tokens, used)
                cells[each, column] = key
                deferred |= key == DEFERRED
        row += rows
        if row == 1:
            kind, _, first = read(at)
            in_columns = kind == MAP
            at, rows = (at, len(cells) - 1) if in_columns else (first, 1)
    return ~used if deferred else used


def moved(keys: Ints, by: int) -> Ints:
    """These spans, once `by` other tokens stand before theirs."""
    return np.where(keys > MISSING, keys + (by << SPAN_SHIFT), keys)


def _packable(value: Any) -> Any:
    """Itself, or else one that is deferred, so that its neighbours keep the quick way."""
    try:
        _pack_into(value, bytearray())
    except _UNPACKABLE:
        return {}
    return value


class KeyMaker:
    """Applies the value rule to the values of some features."""

    def __init__(self, features: Sequence[Feature], finite: bool) -> None:
        """With `finite`, NaN and infinity are errors, as they are in a request."""
        self.features, self._finite = features, finite
        self.rules = make_rules(features)

    def keys(self, column: int, values: list[Any]) -> tuple[Ints, Ints]:
        """The keys of one feature's values, and their tokens. Raises `UnreadableError`."""
        try:
            keys, tokens = self._read(column, values, is_canonical=False)
        except _UNPACKABLE:
            keys, tokens = self._read(column, list(map(_packable, values)), is_canonical=False)
        feature, spelled = self.features[column], []
        of_text: dict[str, Canonical] = {}
        deferred = np.flatnonzero(keys == DEFERRED)
        for row in deferred.tolist():
            value = values[row]
            try:
                if type(value) is not str:
                    spelled.append(canonical(feature, json_value(value), self._finite))
                    continue
                if value not in of_text:
                    of_text[value] = canonical(feature, value, self._finite)
                spelled.append(of_text[value])
            except UnreadableError as error:
                error.row = row
                raise
        if spelled:
            late, more = self._read(column, spelled, is_canonical=True)
            keys[deferred] = moved(late, len(tokens)) if feature.is_bag else late
            tokens = np.concatenate([tokens, more])
        return keys, tokens

    def fixed_keys(self) -> dict[int, int]:
        """The key of each `serve_as`, by its feature's place."""
        fixed = ((at, each.serve_as) for at, each in enumerate(self.features))
        return {at: int(self.keys(at, [value])[0][0]) for at, value in fixed if value is not None}

    def _read(self, column: int, values: list[Any], is_canonical: bool) -> tuple[Ints, Ints]:
        _pack_into((values, PADDING), packed := bytearray())
        keys = np.empty(len(values), np.int64)
        tokens = _token_room(packed, len(values)) if self.features[column].is_bag else _NO_ROOM
        return keys, tokens[: _read_column(packed, is_canonical, self.rules, column, keys, tokens)]


class StructReader:
    """Makes keys of msgspec structs whose fields are a subsequence of `fields`, in that order."""

    def __init__(self, maker: KeyMaker, fields: Sequence[str], columns: Mapping[str, int]) -> None:
        """`columns` has the place among the maker's features of each field that is used."""
        names = [_key_of_name(name + PADDING, len(name)) for name in map(str.encode, fields)]
        table = np.array([names, [columns.get(name, _UNUSED) for name in fields]]).T.copy()
        self._tables, self._width = (table, *maker.rules), len(maker.features)
        self._used = sorted(columns.values())
        self._has_bags = any(feature.is_bag for feature in maker.features)

    def read(self, context: object, candidates: object, rows: int) -> tuple[Given, bool]:
        """`candidates` is a list of `rows` structs, or a struct of lists of that length.

        The flag says whether any cell is `DEFERRED`.
        """
        cells = np.zeros((1 + rows, self._width), _KEY)
        try:
            _pack_into((context, candidates, PADDING), packed := bytearray())
        except _UNPACKABLE:
            cells[:, self._used] = DEFERRED
            return Given(cells, NO_TOKENS), True
        if not self._has_bags:
            return Given(cells, NO_TOKENS), _read_request(
                packed, cells, _NO_ROOM, *self._tables
            ) < 0
        tokens = _token_room(packed, cells.size)
        used = _read_request(packed, cells, tokens, *self._tables)
        tokens.setflags(write=False)
        return Given(cells, tokens[: max(used, ~used)]), used < 0

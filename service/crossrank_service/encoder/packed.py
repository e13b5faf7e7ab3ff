"""A decoded request to keys.

A Python loop over 2,000 values costs more than the model does. So msgspec writes the decoded
request out as MessagePack, in one call, and one kernel walks those bytes. The kernel sees only
what msgspec wrote from checked types, never a client's bytes.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from .feature import Feature
from .hashing import hash_bytes, hash_text
from .jit import Indices, Ints, address, byte_at, float_of, kernel, set_byte
from .keys import (
    ABSENT,
    KIND,
    LIST,
    MAX_BAG_BYTES,
    NUMBER,
    RESPELL,
    Keys,
    bag_key,
    list_tokens,
    make_rules,
    number_key,
    string_key,
)
from .spelling import respell
from .text import make_letters

NOT_SENT = b""
"""In a column, stands for a value that its candidate did not bring."""

_NOT_SENT, _NIL, _BOOL, _INT, _HUGE, _FLOAT, _STRING, _ARRAY, _MAP, _OTHER = range(10)
_UNUSED, _SCRATCH_WORDS = -1, 4
_IN_BOTH, _SOME_ABSENT = 1 << 20, 1 << 21


class NeedsRespellingError(Exception):
    """A value must go through `spelling.respell` first."""


class InBothPlacesError(Exception):
    """The feature `args[0]` is in the context and in a candidate."""


@kernel
def _big_endian(at: int, size: int) -> int:
    value = 0
    for each in range(at, at + size):
        value = value << 8 | byte_at(each)
    return value


@kernel
def _read(at: int) -> tuple[int, int, int]:
    """The next value's type, its number or size, and where its contents start."""
    tag = byte_at(at)
    at += 1
    if tag >> 5 == 5:
        return _STRING, tag & 31, at
    if tag < 0x80 or tag >= 0xE0:
        return _INT, tag if tag < 0x80 else tag - 256, at
    if tag < 0xA0:
        return _MAP if tag < 0x90 else _ARRAY, tag & 15, at
    if tag <= 0xC3:
        return _NIL if tag == 0xC0 else _BOOL, tag & 1, at
    if tag == 0xC4 and not byte_at(at):
        return _NOT_SENT, 0, at + 1
    if tag < 0xCB or 0xD4 <= tag <= 0xD8:  # bytes or a datetime, from Python, in an unused field
        return _OTHER, 0, at
    if tag == 0xCB:
        return _FLOAT, _big_endian(at, 8), at + 8
    if tag <= 0xD3:
        size = 1 << (tag & 3)
        value, spare = _big_endian(at, size), 64 - 8 * size
        if tag >= 0xD0:
            return _INT, value << spare >> spare, at + size
        return _INT if value >= 0 else _HUGE, value, at + size
    if tag <= 0xDB:
        size = 1 << (tag - 0xD9)
        return _STRING, _big_endian(at, size), at + size
    size = 2 << (tag & 1)
    return _ARRAY if tag <= 0xDD else _MAP, _big_endian(at, size), at + size


@kernel
def _skip(at: int) -> int:
    """Where the value after the next one is, or 0."""
    left = 1
    while left:
        kind, size, at = _read(at)
        if kind == _OTHER:
            return 0
        at += size * (kind == _STRING)
        left += size * (kind == _ARRAY) + 2 * size * (kind == _MAP) - 1
    return at


@kernel
def _spell(kind: int, value: int, at: int, scratch: int) -> tuple[int, int, int]:
    """A scalar's text as two addresses (0, 0 if it takes Python), and the next value's place."""
    if kind == _STRING:
        return at, at + value, at + value
    start = end = scratch + 8 * _SCRATCH_WORDS
    if kind == _BOOL:
        letters = 0x74727565 if value else 0x66616C7365  # "true", "false"
        while letters:
            start -= 1
            set_byte(start, letters)
            letters >>= 8
        return start, end, at
    if kind == _FLOAT:
        number = float_of(value)
        if not abs(number) <= 2.0**53 or number != math.floor(number):
            return 0, 0, at
        kind, value = _INT, int(number)
    if kind == _NIL:
        return start, end, at
    left = np.uint64(-value if kind == _INT and value < 0 else value)
    while left or start == end:
        start -= 1
        set_byte(start, ord("0") + np.int64(left % np.uint64(10)))  # type: ignore[arg-type]
        left //= np.uint64(10)
    if kind == _INT and value < 0:
        start -= 1
        set_byte(start, ord("-"))
    return start, end, at


@kernel
def _value_key(
    at: int, rules: Ints, feature: int, letters: Indices, scratch: int, out: int
) -> tuple[int, int, int]:
    """The next value's key, the place of the one after it, and where tokens now end."""
    kind, value, at = _read(at)
    if kind == _NOT_SENT:
        return ABSENT, at, out
    if rules[feature, KIND] == NUMBER and _INT <= kind <= _FLOAT:
        number = float_of(value) if kind == _FLOAT else float(value)
        return number_key(number) if kind != _HUGE and math.isfinite(number) else RESPELL, at, out
    if kind != _ARRAY:
        start, end, at = _spell(kind, value, at, scratch)
        if not start:
            return RESPELL, at, out
        key, out = string_key(start, end, rules, feature, letters, out)
        return key, at, out
    first, spelled = out, 0
    for _ in range(value):
        kind, size, at = _read(at)
        start, end, at = _spell(kind, size, at, scratch)
        spelled += end - start + 1
        if not start or spelled > MAX_BAG_BYTES or rules[feature, KIND] != LIST:
            return RESPELL, at, out
        out = list_tokens(start, end, rules, feature, out)
    return bag_key(first, out), at, out


@kernel
def _read_map(
    at: int,
    row: int,
    rows: int,
    cells: Ints,
    fields: Ints,
    rules: Ints,
    letters: Indices,
    scratch: int,
    out: int,
) -> tuple[int, int]:
    """Read one row or, if `rows`, columns of that length. Gives 0 if it takes respelling."""
    _, entries, at = _read(at)
    field = 0
    for _ in range(entries):
        _, size, at = _read(at)
        name = hash_bytes(at, at + size)
        at += size
        while fields[field, 0] != name:  # msgspec writes fields in the order of their definition
            field += 1
        feature = fields[field, 1]
        field += 1
        if feature == _UNUSED:
            at = _skip(at)
            if not at:
                break
            continue
        if rows:
            _, _, at = _read(at)
        for each in range(row, row + max(rows, 1)):
            key, at, out = _value_key(at, rules, feature, letters, scratch, out)
            if key == RESPELL:
                return 0, out
            cells[each, feature] = key
    return at, out


@kernel
def _spread_context(cells: Ints, rules: Ints, id_column: int, item: int) -> int:
    """Copy the context, in the last row, into every candidate's row."""
    rows, outcome = len(cells) - 1, 0
    for row in range(rows):
        if item >= 0 and cells[row, item] == ABSENT:
            cells[row, item] = cells[row, id_column]
        cells[row, len(rules) - 1] = 0
    for feature in range(len(rules) - 1):
        key = cells[rows, feature]
        if key == ABSENT:
            outcome |= _SOME_ABSENT * (rows == 0 or cells[0, feature] == ABSENT)
            continue
        for row in range(rows):
            if cells[row, feature] != ABSENT:
                return _IN_BOTH | feature
            cells[row, feature] = key
    return outcome


@kernel
def _unpack(
    packed: np.ndarray, cells: Ints, tokens: Ints, fields: Ints, rules: Ints, letters: Indices
) -> int:
    rows, scratch = len(cells) - 1, address(tokens)
    id_column, item = fields[-1, 0], fields[-1, 1]
    out = scratch + 8 * _SCRATCH_WORDS
    at, out = _read_map(address(packed) + 1, rows, 0, cells, fields, rules, letters, scratch, out)
    if at and rows:
        kind, _, first = _read(at)
        if kind == _MAP:
            at, out = _read_map(at, 0, rows, cells, fields, rules, letters, scratch, out)
        else:
            at = first
            for row in range(rows):
                at, out = _read_map(at, row, 0, cells, fields, rules, letters, scratch, out)
                if not at:
                    break
    return _spread_context(cells, rules, id_column, item) if at else RESPELL


class PackedEncoder:
    """Makes keys of msgspec structs whose fields are a subsequence of `fields`, in that order."""

    def __init__(self, features: Sequence[Feature], fields: Sequence[str], item: str | None):
        names = [feature.name for feature in features]
        columns = {name: at for at, name in enumerate(names) if features[at].serve_as is None}
        item_column = columns.get(item or "", _UNUSED)
        # The spare last column holds each `id` until it is known whether the item needs it.
        id_column = columns.setdefault("id", _UNUSED if item_column == _UNUSED else len(names))
        spare = next((each for each in features if each.name == item), features[0])
        table = [(hash_text(name), columns.get(name, _UNUSED)) for name in fields]
        self._fields = np.array([*table, (id_column, item_column)], np.int64)
        self._rules = make_rules([*features, spare])
        self._letters = make_letters(features)
        self._has_bags = any(feature.is_bag for feature in features)
        self._names = names
        self._pack = msgspec.msgpack.Encoder().encode

    def encode(self, context: object, candidates: object, rows: int) -> tuple[Keys, bool]:
        """The keys of `rows` candidates, a list of structs or a struct of lists of that length,
        and whether the request may leave a feature out altogether."""
        try:
            packed = self._pack((context, candidates))
        except (OverflowError, TypeError, RecursionError):
            raise NeedsRespellingError from None
        cells = np.zeros((rows + 1, len(self._rules)), np.int64)
        # The worst case is `false` given for a text: one byte, and six tokens.
        most = 2 * len(packed) + 4 * cells.size if self._has_bags else 0
        tokens = np.empty(_SCRATCH_WORDS + most, np.int64)
        outcome = _unpack(
            np.frombuffer(packed, np.uint8), cells, tokens, self._fields, self._rules, self._letters
        )
        if outcome == RESPELL:
            raise NeedsRespellingError
        if outcome & _IN_BOTH:
            raise InBothPlacesError(self._names[outcome - _IN_BOTH])
        return Keys(cells[:rows], tokens), outcome == _SOME_ABSENT

    @classmethod
    def key_of(cls, feature: Feature, value: object) -> int:
        """The key of one category or number."""
        encoder = cls([feature.model_copy(update={"serve_as": None})], [feature.name], None)
        keys, _ = encoder.encode({feature.name: respell(feature, value)}, [{}], 1)
        return int(keys.cells[0, 0])

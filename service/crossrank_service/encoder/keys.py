"""One value, as UTF-8 bytes or a number, to its 64-bit key.

| Value        | Key                                                       |
|--------------|-----------------------------------------------------------|
| not sent     | `ABSENT`                                                  |
| missing      | `MISSING`                                                 |
| category     | a hash of its canonical spelling                          |
| number       | its bits, plus 2                                          |
| list or text | where its tokens' hashes lie in memory, and how many      |

A value that these kernels cannot read gives `RESPELL`, and goes through `spelling.py` first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .feature import BOOLEANS, PLAIN, Feature
from .hashing import hash_bytes, hash_text
from .jit import Indices, Ints, bits_of, byte_at, float_of, kernel, set_word
from .text import text_tokens

ABSENT, MISSING, RESPELL = 0, 1, -1
CATEGORY, NUMBER, LIST, TEXT = range(4)
KINDS = {"category": CATEGORY, "number": NUMBER, "list": LIST, "text": TEXT}
MAX_BAG_BYTES = 16_384

# A feature's row of `rules`: these, then (spelling's hash, key) pairs up to a zero.
KIND, SEPARATOR, PLAIN_DECIMALS, ALIAS_LENGTHS, ALIASES = range(5)


class Keys(NamedTuple):
    cells: Ints
    """[rows, features + 1]. The last column is the row's place in the catalogue, or 0."""
    tokens: object = None
    """The memory that list and text cells point into: hold it as long as `cells` is in use."""


@kernel
def _trim(start: int, end: int) -> tuple[int, int]:
    while start < end and byte_at(start) <= 32:
        start += 1
    while start < end and byte_at(end - 1) <= 32:
        end -= 1
    return start, end


@kernel
def _without_zero_fraction(start: int, end: int) -> int:
    """Where the value ends once `7.0` is cut to `7`."""
    dot = end - 1
    while dot > start and byte_at(dot) == ord("0"):
        dot -= 1
    first = start + (byte_at(start) == ord("-"))
    if byte_at(dot) != ord(".") or dot == end - 1 or dot == first:
        return end
    for at in range(first, dot):
        if not ord("0") <= byte_at(at) <= ord("9"):
            return end
    return dot


@kernel
def category_key(start: int, end: int, rules: Ints, feature: int) -> int:
    start, end = _trim(start, end)
    if start == end:
        return MISSING
    # One rarely taken branch, where a test of the last byte alone would often be mispredicted.
    if end - start > 2 and (byte_at(end - 1) == ord("0")) & (byte_at(end - 2) <= ord("0")):
        end = _without_zero_fraction(start, end)
    key = hash_bytes(start, end)
    if rules[feature, ALIAS_LENGTHS] >> min(end - start, 62) & 1:
        alias = ALIASES
        while rules[feature, alias]:
            if rules[feature, alias] == key:
                return int(rules[feature, alias + 1])
            alias += 2
    return key


@kernel
def number_key(number: float) -> int:
    return bits_of(number + 0.0) + 2


@kernel
def _decimal_key(start: int, end: int) -> int:
    """`-12.5` and the like. Up to 15 digits, one division rounds as Python's `float` does."""
    sign = -1.0 if byte_at(start) == ord("-") else 1.0
    whole = digits = 0
    divisor = 0.0
    for at in range(start + (sign < 0), end):
        digit = byte_at(at) - ord("0")
        if byte_at(at) == ord(".") and not divisor:
            divisor = 1.0
        elif 0 <= digit <= 9 and digits < 15:
            whole, digits, divisor = 10 * whole + digit, digits + 1, 10 * divisor
        else:
            return RESPELL
    return number_key(sign * whole / max(divisor, 1.0)) if digits else RESPELL


@kernel
def key_number(key: int) -> float:
    return float_of(key - 2)


@kernel
def bag_key(start: int, end: int) -> int:
    """The key of the tokens between two addresses."""
    return start >> 3 << 16 | (end - start) >> 3 if end > start else MISSING


@kernel
def bag_span(key: int) -> tuple[int, int]:
    start = key >> 16 << 3
    return start, start + 8 * (key & 0xFFFF) * (key > MISSING)


@kernel
def list_tokens(start: int, end: int, rules: Ints, feature: int, out: int) -> int:
    """Write each item's key from the address `out` on, and return where they end."""
    for at in range(start, end + 1):
        if at == end or byte_at(at) == rules[feature, SEPARATOR]:
            key = category_key(start, at, rules, feature)
            start = at + 1
            if key != MISSING:
                set_word(out, key)
                out += 8
    return out


@kernel
def string_key(
    start: int, end: int, rules: Ints, feature: int, letters: Indices, out: int
) -> tuple[int, int]:
    """The key of a string, and where tokens now end. It writes at most one a byte, plus one."""
    kind = rules[feature, KIND]
    key = category_key(start, end, rules, feature)
    if kind == CATEGORY or key == MISSING:
        return key, out
    if kind == NUMBER:
        return (_decimal_key(start, end) if rules[feature, PLAIN_DECIMALS] else RESPELL), out
    if end - start > MAX_BAG_BYTES:
        return RESPELL, out
    if kind == TEXT:
        after = text_tokens(start, end, letters, out)
    elif byte_at(start) == ord("["):
        return RESPELL, out
    else:
        after = list_tokens(start, end, rules, feature, out)
    return bag_key(out, after), after


def make_rules(features: Sequence[Feature]) -> Ints:
    rows = []
    for feature in features:
        aliases = {spelling: hash_text(truth) for spelling, truth in BOOLEANS.items()}
        aliases = aliases if feature.boolean else {}
        is_error = {"NaN", "nan"} if feature.type == "number" else set()
        aliases |= {spelling: MISSING for spelling in feature.missing if spelling not in is_error}
        plain = feature.format == PLAIN
        lengths = sum({1 << min(len(spelling.encode()), 62) for spelling in aliases})
        pairs = [each for spelling, key in aliases.items() for each in (hash_text(spelling), key)]
        rows.append([KINDS[feature.type], ord(feature.separator), plain, lengths, *pairs])
    width = max(map(len, rows)) + 1
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int64)

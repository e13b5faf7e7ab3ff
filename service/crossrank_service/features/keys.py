"""A value, as UTF-8 bytes or a number, to its 64-bit key.

| Value        | Key                                                                |
|--------------|--------------------------------------------------------------------|
| missing      | `MISSING`                                                          |
| category     | a hash of its canonical spelling                                   |
| number, time | its bits, plus 2                                                   |
| list, text   | a *span*: where its tokens start in their buffer, and their number |
| vector       | a span, whose tokens are the bits of its elements                  |

These kernels apply `values.py` to the common spellings. For any other they give `DEFERRED`, and
the caller brings the value back as `values.canonical` spells it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..native.kernel import Doubles, Indices, Ints, kernel
from ..native.memory import address, bits_of, byte_at, float_of, set_word
from .feature import BOOLEANS, Feature
from .formats import ISO
from .hashing import hash_bytes, hash_text
from .text import letter_table, text_tokens
from .times import FEWEST_SECONDS, from_epoch, from_iso, zone_table
from .unicode import form_table, normalise, normalise_in_place
from .values import LARGEST, MAX_BAG_BYTES

DEFERRED, ABSENT, MISSING = -1, 0, 1
"""No value has one of these keys. An `ABSENT` value was not sent, or is in a side table."""
CATEGORY, NUMBER, LIST, TEXT, VECTOR = range(5)
KINDS = {"category": CATEGORY, "number": NUMBER, "list": LIST, "text": TEXT}
KINDS |= {"time": NUMBER, "vector": VECTOR}
SPAN_SHIFT = 16
"""A span is `2 + (start << SPAN_SHIFT | count)`. `MAX_BAG_BYTES` keeps the count in its bits."""

# A feature's row of `Rules.features`: these, then (spelling's hash, key) pairs up to a zero.
KIND, _MATCHING, SEPARATOR, MOST_TOKENS, _DECIMAL_MARK, _ALIAS_LENGTHS, _ALIASES = range(7)
_MATCHINGS = {"exact": 0, "caseless": 1, "verbatim": 2}
_VERBATIM = _MATCHINGS["verbatim"]
_A_DATE, _AN_ISO_TIME = range(2)
"""In place of a decimal mark."""


class Rules(NamedTuple):
    """Features' stored rules, as the kernels read them."""

    features: Ints
    forms: Indices
    letters: Indices
    zone: Ints


def make_rules(features: Sequence[Feature]) -> Rules:
    """The times among `features` have one zone."""
    zone = next((each.timezone for each in features if each.timezone), None)
    rows = list(map(_rule, features))
    width = max(map(len, rows)) + 1
    has_text = any(feature.type == "text" for feature in features)
    return Rules(
        np.array([row + [0] * (width - len(row)) for row in rows], np.int64),
        form_table(),
        letter_table() if has_text else np.zeros(0, np.int32),
        zone_table(zone),
    )


def _rule(feature: Feature) -> list[int]:
    # A number is never normalised here: whatever is more than digits is deferred.
    matching = "verbatim" if feature.is_numeric else feature.matching
    aliases = {} if matching == "verbatim" else {"-0": hash_text("0")}
    if feature.boolean:
        aliases |= {spelling: hash_text(truth) for spelling, truth in BOOLEANS.items()}
    is_nan = {"NaN", "nan"} if feature.is_numeric else set()
    aliases |= {spelling: MISSING for spelling in feature.missing if spelling not in is_nan}
    aliases = {normalise(spelling, matching): key for spelling, key in aliases.items()}
    mark = _A_DATE if feature.is_date else ord(feature.format[-2])
    mark = _AN_ISO_TIME if (feature.type, feature.format) == ("time", ISO) else mark
    return [
        KINDS[feature.type],
        _MATCHINGS[matching],
        ord(normalise(feature.separator, matching)),
        feature.length or feature.last or 1 << SPAN_SHIFT,
        mark,
        sum({1 << min(len(spelling.encode()), 62) for spelling in aliases}),
        *(each for spelling, key in aliases.items() for each in (hash_text(spelling), key)),
    ]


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
def _category_key(start: int, end: int, rules: Ints, feature: int) -> int:
    start, end = _trim(start, end)
    if start == end:
        return MISSING
    # One rarely taken branch, where a test of the last byte alone would often be mispredicted.
    if end - start > 2 and (byte_at(end - 1) == ord("0")) & (byte_at(end - 2) <= ord("0")):
        end = _without_zero_fraction(start, end)
    key = hash_bytes(start, end)
    if rules[feature, _ALIAS_LENGTHS] >> min(end - start, 62) & 1:
        alias = _ALIASES
        while rules[feature, alias]:
            if rules[feature, alias] == key:
                return int(rules[feature, alias + 1])
            alias += 2
    return key


@kernel
def canonical_number_key(number: float) -> int:
    return bits_of(number + 0.0) + 2


@kernel
def number_key(number: float, rules: Ints, feature: int) -> int:
    """A date's number is deferred, as its digits may be in the feature's format."""
    mark = rules[feature, _DECIMAL_MARK]
    if mark == _AN_ISO_TIME:
        number = from_epoch(number) if number >= FEWEST_SECONDS else math.nan
    is_plain = mark != _A_DATE and abs(number) <= LARGEST
    return canonical_number_key(number) if is_plain else DEFERRED


@kernel
def key_number(key: int) -> float:
    return float_of(key - 2)


def key_numbers(keys: Ints) -> Doubles:
    """The numbers that these keys stand for; NaN where missing."""
    return np.where(keys == MISSING, np.nan, (keys - 2).view(np.float64))


@kernel
def _decimal_key(start: int, end: int, mark: int) -> int:
    """`-12.5` and the like. Up to 15 digits, one division rounds as Python's `float` does."""
    sign = -1.0 if byte_at(start) == ord("-") else 1.0
    whole = digits = 0
    divisor = 0.0
    for at in range(start + (sign < 0), end):
        digit = byte_at(at) - ord("0")
        if byte_at(at) == mark and not divisor:
            divisor = 1.0
        elif 0 <= digit <= 9 and digits < 15:
            whole, digits, divisor = 10 * whole + digit, digits + 1, 10 * divisor
        else:
            return DEFERRED
    return canonical_number_key(sign * whole / max(divisor, 1.0)) if digits else DEFERRED


@kernel
def _spelled_number_key(start: int, end: int, rules: Rules, feature: int) -> int:
    mark = rules.features[feature, _DECIMAL_MARK]
    if mark != _AN_ISO_TIME:
        return DEFERRED if mark == _A_DATE else _decimal_key(start, end, mark)
    seconds = from_iso(start, end, rules.zone)
    if not math.isnan(seconds):
        return canonical_number_key(seconds)
    key = _decimal_key(start, end, ord("."))
    return key if key == DEFERRED else number_key(key_number(key), rules.features, feature)


@kernel
def span_key(start: int, end: int) -> int:
    """The key of `tokens[start:end]`."""
    return 2 + (start << SPAN_SHIFT | end - start) if end > start else MISSING


@kernel
def list_key(start: int, end: int, rules: Ints, feature: int) -> int:
    """`span_key`, of no more than the last items that count."""
    return span_key(max(start, end - rules[feature, MOST_TOKENS]), end)


@kernel
def element_token(number: float) -> int:
    """A vector's element, as a float32, so that it is the same from a column of either width."""
    return bits_of(np.float64(np.float32(number)) + 0.0)


@kernel
def key_span(key: int) -> tuple[int, int]:
    """Where a list's or a text's tokens start and end. One that is missing or absent has none."""
    span = max(key - 2, 0)
    start = span >> SPAN_SHIFT
    return start, start + (span & (1 << SPAN_SHIFT) - 1)


@kernel
def normalised(start: int, end: int, rules: Rules, feature: int) -> int:
    """Normalise a string where it lies. Returns where it now ends, or 0 if it must be deferred."""
    matching = rules.features[feature, _MATCHING]
    return end if matching == _VERBATIM else normalise_in_place(start, end, matching, rules.forms)


@kernel
def add_items(start: int, end: int, rules: Ints, feature: int, tokens: Ints, used: int) -> int:
    """Append the key of each item of a normalised string to `tokens[:used]`; return the new end."""
    for at in range(start, end + 1):
        if at == end or byte_at(at) == rules[feature, SEPARATOR]:
            key = _category_key(start, at, rules, feature)
            start = at + 1
            if key != MISSING:
                set_word(address(tokens) + 8 * used, key)
                used += 1
    return used


@kernel
def string_key(
    start: int, end: int, is_canonical: bool, rules: Rules, feature: int, tokens: Ints, used: int
) -> tuple[int, int]:
    """The key of the valid UTF-8 between two addresses, and how many of `tokens` are now used.

    Unless it `is_canonical`, the string is overwritten, and `unicode.PADDING` must follow its
    buffer. A list or a text needs room in `tokens[used:]` for one token a byte, plus one.
    """
    table = rules.features
    kind = table[feature, KIND]
    if kind == VECTOR:
        return MISSING if start == end else DEFERRED, used
    if not is_canonical:
        if kind == LIST and start < end and byte_at(start) == ord("["):
            return DEFERRED, used
        end = normalised(start, end, rules, feature)
        if not end or (kind >= LIST and end - start > MAX_BAG_BYTES):
            return DEFERRED, used
    if kind == LIST:
        after = add_items(start, end, table, feature, tokens, used)
        return list_key(used, after, table, feature), after
    key = _category_key(start, end, table, feature)
    if kind == CATEGORY or key == MISSING:
        return key, used
    if kind == NUMBER:
        return _spelled_number_key(start, end, rules, feature), used
    buffer = address(tokens)
    after = (text_tokens(start, end, rules.letters, buffer + 8 * used) - buffer) >> 3
    return span_key(used, after), after

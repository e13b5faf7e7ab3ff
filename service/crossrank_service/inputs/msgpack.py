"""Kernels that read MessagePack, at an address.

They see only what msgspec has just written, never a client's bytes, so every size is true and
every string is valid UTF-8.
"""

import math

import numpy as np

from ..native.kernel import kernel
from ..native.memory import SCRATCH_BYTES, byte_at, float_of, set_byte

NIL, BOOL, INT, FLOAT, HUGE, STRING, ARRAY, MAP = range(8)
"""`HUGE` is an integer from 2^63 on. Binary and extension values count as strings."""


@kernel
def _big_endian(at: int, size: int) -> int:
    value = 0
    for each in range(at, at + size):
        value = value << 8 | byte_at(each)
    return value


@kernel
def read(at: int) -> tuple[int, int, int]:
    """The next value's type, its number or size, and where its contents start."""
    tag = byte_at(at)
    at += 1
    if tag >> 5 == 5:
        return STRING, tag & 31, at
    if tag < 0x80 or tag >= 0xE0:
        return INT, tag if tag < 0x80 else tag - 256, at
    if tag < 0xA0:
        return MAP if tag < 0x90 else ARRAY, tag & 15, at
    if tag <= 0xC3:
        return NIL if tag == 0xC0 else BOOL, tag & 1, at
    if tag <= 0xC9:  # binary, then extensions, which have a byte for their type
        size = 1 << (tag - 0xC4) % 3
        return STRING, _big_endian(at, size) + (tag >= 0xC7), at + size
    if tag == 0xCB:
        return FLOAT, _big_endian(at, 8), at + 8
    if tag <= 0xD3:
        size = 1 << (tag & 3)
        value, spare = _big_endian(at, size), 64 - 8 * size
        if tag >= 0xD0:
            return INT, value << spare >> spare, at + size
        return INT if value >= 0 else HUGE, value, at + size
    if tag <= 0xD8:
        return STRING, 1 + (1 << tag - 0xD4), at
    if tag <= 0xDB:
        size = 1 << (tag - 0xD9)
        return STRING, _big_endian(at, size), at + size
    size = 2 << (tag & 1)
    return ARRAY if tag <= 0xDD else MAP, _big_endian(at, size), at + size


@kernel
def skip(at: int) -> int:
    """Where the value after the next one is."""
    left = 1
    while left:
        kind, size, at = read(at)
        at += size * (kind == STRING)
        left += size * (kind == ARRAY) + 2 * size * (kind == MAP) - 1
    return at


@kernel
def spell(kind: int, value: int, scratch: int) -> int:
    """Write what `read` found as `values.spell` would, up to the end of `scratch_bytes`.

    Returns where it starts, or 0 for anything but null, a boolean or a whole number.
    """
    start = end = scratch + SCRATCH_BYTES
    if kind == BOOL:
        letters = 0x74727565 if value else 0x66616C7365  # "true", "false"
        while letters:
            start -= 1
            set_byte(start, letters)
            letters >>= 8
        return start
    if kind == FLOAT:
        number = float_of(value)
        if not abs(number) <= 2.0**53 or number != math.floor(number):
            return 0
        kind, value = INT, int(number)
    if kind == NIL or kind > HUGE:
        return start * (kind == NIL)
    left = np.uint64(-value if kind == INT and value < 0 else value)
    while left or start == end:
        start -= 1
        set_byte(start, ord("0") + np.int64(left % np.uint64(10)))  # type: ignore[arg-type]
        left //= np.uint64(10)
    if kind == INT and value < 0:
        start -= 1
        set_byte(start, ord("-"))
    return start

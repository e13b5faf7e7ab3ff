"""One spelling for text that Unicode can write in several ways.

`normalise` is the definition. `normalise_in_place` does the same at speed, wherever that takes no
more than replacing single characters, and otherwise says that it cannot.
"""

import unicodedata
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from ..native.kernel import Indices, kernel
from ..native.memory import byte_at, set_byte, set_word, shift_right, word_at
from .feature import Matching

PADDING = bytes(8)
"""What must follow a buffer that `normalise_in_place` works on, as it reads whole words."""

_PLANE = 0x10000
_IRREGULAR = -1
_EACH_BYTE = 0x0101010101010101
_HIGH_BITS = ~(0x7F * _EACH_BYTE)
_UP_TO_A, _UP_TO_Z = np.uint64(0x3F * _EACH_BYTE), np.uint64(0x25 * _EACH_BYTE)
# Ideographs and Hangul syllables, then emoji and more ideographs: one form each, and no case.
_UNCHANGING = range(0x3400, 0xA000), range(0xAC00, 0xD7A4)
_EMOJI_START, _EMOJI_END, _IDEOGRAPHS_START, _IDEOGRAPHS_END = 0x1F260, 0x1FB00, 0x20000, 0x2F800
_HANGUL_VOWELS_AND_FINALS = range(0x1161, 0x11C3)


def normalise(text: str, matching: Matching) -> str:
    if matching == "caseless":
        return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return unicodedata.normalize("NFC", text) if matching == "exact" else text


@cache
def form_table() -> Indices:
    """[2, 65536]: what each character becomes under `exact` and `caseless`, or `_IRREGULAR`.

    An entry is `combining class << 16 | character`. It is regular if it is one character, no longer
    in UTF-8, that never composes with the one before it. By Unicode's quick check (UAX #15), a run
    of such characters is normalised if its combining classes are in order.
    """
    table = np.tile(np.arange(_PLANE, dtype=np.int32), (2, 1))
    (a, b), (c, d) = ((each.start, each.stop) for each in _UNCHANGING)
    characters = list(
        map(chr, chain(range(a), range(b, c), range(d, 0xD800), range(0xF900, _PLANE)))
    )
    pairs = (unicodedata.decomposition(each).split() for each in characters)
    composing = {int(pair[1], 16) for pair in pairs if len(pair) == 2 and pair[0][0] != "<"}
    composing.update(_HANGUL_VOWELS_AND_FINALS)

    def entry(old: str, new: str) -> int:
        if len(new) != 1 or ord(new) in composing or ord(old) in composing:
            return _IRREGULAR
        order = unicodedata.combining(new)
        if new != old and (order or len(new.encode()) > len(old.encode())):
            return _IRREGULAR
        return order << 16 | ord(new)

    points = list(map(ord, characters))
    table[0, points] = [entry(each, normalise(each, "exact")) for each in characters]
    table[1, points] = [entry(each, normalise(each, "caseless")) for each in characters]
    return table


@kernel
def next_point(at: int) -> tuple[int, int]:
    """The character at an address of valid UTF-8, and the address of the next."""
    point = byte_at(at)
    size = 1 + (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0)
    if size > 1:
        point &= 0x7F >> size
        for following in range(at + 1, at + size):
            point = point << 6 | byte_at(following) & 0x3F
    return point, at + size


@kernel
def _put_point(point: int, to: int) -> int:
    if point < 0x80:
        set_byte(to, point)
        return to + 1
    size = 2 + (point >= 0x800) + (point >= _PLANE)
    set_byte(to, 0xF00 >> size | point >> 6 * (size - 1))
    for following in range(1, size):
        set_byte(to + following, 0x80 | point >> 6 * (size - 1 - following) & 0x3F)
    return to + size


@kernel
def _replace_characters(at: int, end: int, caseless: int, forms: Indices) -> int:
    to, last_order = at, 0  # `to` never passes `at`, as no replacement is longer
    while at < end:
        point, at = next_point(at)
        order = 0
        if point < _PLANE:
            entry = forms[caseless, point]
            point, order = entry & 0xFFFF, entry >> 16
            if entry == _IRREGULAR or 0 < order < last_order:
                return 0
        elif not (
            _EMOJI_START <= point < _EMOJI_END or _IDEOGRAPHS_START <= point < _IDEOGRAPHS_END
        ):
            return 0
        to, last_order = _put_point(point, to), order
    return to


@kernel
def normalise_in_place(start: int, end: int, caseless: int, forms: Indices) -> int:
    """Normalise the valid UTF-8 between two addresses, and return where it now ends.

    Returns 0, and leaves the text spoilt, if it takes `normalise`. `forms` is `form_table()`.
    """
    for at in range(start, end, 8):  # ASCII goes eight bytes at a time
        word = word_at(at)
        own = word & shift_right(-1, 8 * max(at + 8 - end, 0))
        if own & _HIGH_BITS:
            return _replace_characters(at, end, caseless, forms)
        # The first sum sets a byte's high bit from "A" on, and the second from after "Z".
        # They are unsigned, as the compiler takes it that a signed sum never sets the top bit.
        from_a, after_z = np.uint64(own) + _UP_TO_A, np.uint64(own) + _UP_TO_Z
        capitals: Any = np.int64(from_a & ~after_z) & _HIGH_BITS
        if caseless and capitals:
            set_word(at, word | shift_right(capitals, 2))
    return end

"""Text to hashed tokens. They are part of the bundle format, as the hash is."""

import unicodedata
from functools import cache

import numpy as np

from ..native.kernel import Indices, kernel
from ..native.memory import set_word
from .hashing import as_key, mix
from .unicode import next_point

_BREAK, _ACCENT, _FIRST_UNSPACED = 0, 1, 0x2E80


@kernel
def text_tokens(at: int, end: int, letters: Indices, out: int) -> int:
    """Each word and its trigrams; in scripts without spaces, each character and each pair.

    Reads valid UTF-8 between two addresses, and writes at most one token a byte, plus one, from
    the address `out` on. Returns where they end. `letters` is `letter_table()`.
    """
    word = gram = unspaced = 0
    while at < end or word:
        letter = _BREAK
        if at < end:
            letter, at = next_point(at)
            letter = letters[letter] if letter < len(letters) else letter
        if letter == _ACCENT:
            continue
        if _BREAK < letter < _FIRST_UNSPACED:
            gram = (gram << 21 | letter) & 0x7FFFFFFFFFFFFFFF
            if word:
                set_word(out, as_key(mix(gram)))
                out += 8
            word, unspaced = mix(word + letter) | 1, 0
            continue
        if word:
            set_word(out, as_key(word))
            set_word(out + 8, as_key(mix(gram << 21 & 0x7FFFFFFFFFFFFFFF)))
            out += 16
        if letter != _BREAK:
            set_word(out, as_key(mix(-letter)))
            out += 8
            if unspaced:
                set_word(out, as_key(mix(-(unspaced << 21 | letter))))
                out += 8
        word, gram, unspaced = 0, 0, letter
    return out


@cache
def letter_table() -> Indices:
    """Each character in lower case without its accents, by Unicode 3.2 for every Python alike."""
    unicode = unicodedata.ucd_3_2_0

    def fold(character: str) -> int:
        if "\u0300" <= character <= "\u036f":
            return _ACCENT
        if unicode.category(character)[0] in "PZ" or unicode.category(character) in ("Cc", "Cf"):
            return _BREAK
        base, *marks = list(unicode.normalize("NFKD", character))
        if all("\u0300" <= mark <= "\u036f" for mark in marks):
            character = base
        return ord(character.casefold()[0]) if character != " " else _BREAK

    return np.array([fold(chr(point)) for point in range(0x10000)], np.int32)

"""The fixed hash of values. It is part of the bundle format: changing it orphans vocabularies."""

from ..native.kernel import kernel
from ..native.memory import address, byte_at, shift_right, word_at


@kernel
def mix(x: int) -> int:
    x = (x ^ shift_right(x, 32)) * 0x2545F4914F6CDD1D
    x = (x ^ shift_right(x, 29)) * 0x369DEA0F31A53F85
    return x ^ shift_right(x, 32)


@kernel
def as_key(x: int) -> int:
    """62 bits, clear of the keys that stand for no value."""
    return shift_right(x, 2) + 2


@kernel
def hash_bytes(start: int, end: int) -> int:
    """The hash of the bytes between two addresses. It reads no others."""
    state = (end - start + 1) * 0x1C69B3F74AC4AE35
    if end - start < 8:
        last = 0
        for at in range(start, end):
            last = last << 8 | byte_at(at)
    else:
        while end - start > 8:
            state = mix(state ^ word_at(start))
            start += 8
        last = word_at(end - 8)
    return as_key(mix(state ^ last))


@kernel
def _hash_buffer(text: bytes) -> int:
    return hash_bytes(address(text), address(text) + len(text))


def hash_text(text: str) -> int:
    return _hash_buffer(text.encode())

"""Makes kernels raise IndexError for an index, or a raw read or write, that is out of bounds.

Import it before any kernel. An address is in bounds if it lies in a buffer whose `address` a kernel
has taken since `forget`.
"""

import os

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import numba
import numpy as np
from numba.extending import overload

from crossrank_service.native import kernel, memory
from crossrank_service.native.memory import LANES, SCRATCH_BYTES

_SPANS = 64
_table = np.zeros(1 + 2 * _SPANS, np.int64)
"""How many spans have been noted, and then a ring of their starts and ends."""
_COUNT, _FIRST = _table.ctypes.data, _table.ctypes.data + 8
_compiled = numba.njit(_nrt=False)
_address, _byte_at, _word_at = memory.address, memory.byte_at, memory.word_at
_set_byte, _set_word = memory.set_byte, memory.set_word
_blend_lanes, _scratch_bytes = memory.blend_lanes, memory.scratch_bytes


def forget():
    _table[:] = 0


@_compiled
def _note(start, size):
    slot = 0
    while slot < _SPANS and _word_at(_FIRST + 16 * slot) != start:
        slot += 1
    if slot == _SPANS:
        slot = _word_at(_COUNT) % _SPANS
        _set_word(_COUNT, slot + 1)
    _set_word(_FIRST + 16 * slot, start)
    _set_word(_FIRST + 16 * slot + 8, start + size)
    return start


@_compiled
def _checked(at, size):
    for slot in range(_FIRST, _FIRST + 16 * _SPANS, 16):
        if _word_at(slot) <= at and at + size <= _word_at(slot + 8):
            return at
    raise IndexError("a raw access is outside every buffer")


def _size_of(buffer):
    raise NotImplementedError


@overload(_size_of, jit_options={"_nrt": False})
def _size_in_a_kernel(buffer):
    if isinstance(buffer, numba.types.Array):
        return lambda buffer: buffer.size * buffer.itemsize
    return lambda buffer: len(buffer)


def _blend(to, a, a_weight, b, b_weight):
    size = 4 * LANES
    _blend_lanes(_checked(to, size), _checked(a, size), a_weight, _checked(b, size), b_weight)


memory.address = _compiled(lambda buffer: _note(_address(buffer), _size_of(buffer)))
memory.byte_at = _compiled(lambda at: _byte_at(_checked(at, 1)))
memory.word_at = _compiled(lambda at: _word_at(_checked(at, 8)))
memory.set_byte = _compiled(lambda at, value: _set_byte(_checked(at, 1), value))
memory.set_word = _compiled(lambda at, value: _set_word(_checked(at, 8), value))
memory.blend_lanes = _compiled(_blend)
# Inlined, as the bytes must be on its caller's stack.
memory.scratch_bytes = numba.njit(inline="always")(lambda: _note(_scratch_bytes(), SCRATCH_BYTES))
kernel.attach_cache = lambda _: None  # these kernels are not the ones to keep

"""The memory accesses and bit operations that numba lacks. They work inside kernels only.

An address is a plain integer that lives no longer than the kernel call that took it.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
SCRATCH_BYTES = 32


def _primitive(signature: Any, emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    by_arity = {
        0: lambda _: (signature, generate),
        1: lambda _, a: (signature, generate),
        2: lambda _, a, b: (signature, generate),
        5: lambda _, a, b, c, d, e: (signature, generate),
    }
    return intrinsic(by_arity[len(signature.args)])


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _blend(builder: Any, target: Any, a: Any, a_weight: Any, b: Any, b_weight: Any) -> None:
    lanes = ir.VectorType(ir.FloatType(), LANES)
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

    def weighted(address: Any, weight: Any) -> Any:
        first = builder.insert_element(ir.Constant(lanes, None), weight, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, everywhere)
        return builder.fmul(_load(builder, address, lanes), spread)

    _store(builder, target, builder.fadd(weighted(a, a_weight), weighted(b, b_weight)))


def _prefetch(builder: Any, address: Any) -> None:
    pointer, flag = builder.inttoptr(address, ir.IntType(8).as_pointer()), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
    builder.call(function, [pointer, flag(0), flag(3), flag(1)])


def _fence(builder: Any) -> None:
    builder.fence("acq_rel")


_I, _F, _WORD = numba.int64, numba.float32, ir.IntType(64)

byte_at: Callable[[int], int] = _primitive(
    _I(_I), lambda b, at: b.zext(_load(b, at, ir.IntType(8)), _WORD)
)
word_at: Callable[[int], int] = _primitive(_I(_I), lambda b, at: _load(b, at, _WORD))
set_byte: Callable[[int, int], None] = _primitive(
    numba.void(_I, _I), lambda b, at, value: _store(b, at, b.trunc(value, ir.IntType(8)))
)
set_word: Callable[[int, int], None] = _primitive(numba.void(_I, _I), _store)
prefetch: Callable[[int], None] = _primitive(numba.void(_I), _prefetch)
fence: Callable[[], None] = _primitive(numba.void(), _fence)
"""Other processes see the reads and writes before it happen before the writes after it, and the
reads before it before any after it. On x86 it costs no instruction."""
shift_right: Callable[[int, int], int] = _primitive(_I(_I, _I), lambda b, x, by: b.lshr(x, by))
bits_of: Callable[[float], int] = _primitive(_I(numba.float64), lambda b, x: b.bitcast(x, _WORD))
float_of: Callable[[int], float] = _primitive(
    numba.float64(_I), lambda b, x: b.bitcast(x, ir.DoubleType())
)
blend_lanes: Callable[[int, int, float, int, float], None] = _primitive(
    numba.void(_I, _I, _F, _I, _F), _blend
)
"""target = a * a_weight + b * b_weight, on `LANES` floats at three addresses."""
scratch_bytes: Callable[[], int] = _primitive(
    _I(), lambda b: b.ptrtoint(cgutils.alloca_once(b, ir.IntType(8), SCRATCH_BYTES), _WORD)
)
"""The address of `SCRATCH_BYTES` bytes on the calling kernel's stack."""


def _address(_: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(buffer)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, _WORD)

    return _I(buffer), generate


address: Callable[[Any], int] = intrinsic(_address)
"""Where an array, `bytes` or `bytearray` starts."""

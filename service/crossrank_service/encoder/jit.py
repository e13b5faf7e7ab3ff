"""How the encoder's loops are compiled, and the memory accesses that numba lacks.

Kernels allocate nothing and check no bounds: each is called from the one class beside it, which
sizes the arrays. Numba's cache watches only the file that a kernel is in, so run `make clean`
after editing a kernel that another file calls.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Indices = NDArray[np.int32]
Floats = NDArray[np.float32]
_Function = TypeVar("_Function", bound=Callable[..., Any])

LANES = 8


def kernel(function: _Function) -> _Function:
    # Without the runtime's reference counts, an array passed between kernels costs nothing.
    compiled = numba.njit(cache=True, error_model="numpy", _nrt=False, forceinline=True)
    return cast(_Function, compiled(function))


def _primitive(signature: Any, emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    by_arity = {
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
shift_right: Callable[[int, int], int] = _primitive(_I(_I, _I), lambda b, x, by: b.lshr(x, by))
bits_of: Callable[[float], int] = _primitive(_I(numba.float64), lambda b, x: b.bitcast(x, _WORD))
float_of: Callable[[int], float] = _primitive(
    numba.float64(_I), lambda b, x: b.bitcast(x, ir.DoubleType())
)
blend_lanes: Callable[[int, int, float, int, float], None] = _primitive(
    numba.void(_I, _I, _F, _I, _F), _blend
)
"""target = a * a_weight + b * b_weight, on `LANES` floats at three addresses."""


@kernel
def address(array: np.ndarray) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]

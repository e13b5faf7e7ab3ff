"""`@kernel`: a Python loop, compiled when it is first called.

A kernel allocates nothing and checks no bounds. Its caller sizes the arrays, and its docstring
gives the shapes and the invariant that make it safe. Other threads run meanwhile.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from .cache import attach_cache

Ints = NDArray[np.int64]
Indices = NDArray[np.int32]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    # Without the runtime's reference counts, an array passed between kernels costs nothing.
    compiled = numba.njit(error_model="numpy", _nrt=False, nogil=True, forceinline=True)(function)
    attach_cache(compiled)
    return cast(Function, compiled)

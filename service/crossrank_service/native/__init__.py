"""Compiling kernels: the only home of numba, LLVM and their cache."""

import os

# An image is built on one processor and run on others. This is not the default, as it would hold
# for all that a program compiles with numba, which reads these when it loads.
if os.environ.get("CROSSRANK_PORTABLE_KERNELS"):
    from .cpu import portable_target

    os.environ.update(NUMBA_CPU_NAME=portable_target(), NUMBA_CPU_FEATURES="")

"""Compiling kernels: the only home of numba, LLVM and their cache."""

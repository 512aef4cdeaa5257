"""SciPy's Cholesky factorisation and triangular solve, callable from cached loops."""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from mercer._arrays import Floats
from mercer._loops.jit import allocating


def _routine(module: str, name: str, arguments: int) -> Any:
    # A call by symbol is linked when the cache is loaded; a call by address could not be cached.
    address = get_cython_function_address(f"scipy.linalg.{module}", name)
    binding.add_symbol(f"mercer_{name}", address)
    return types.ExternalFunction(f"mercer_{name}", types.void(*[types.voidptr] * arguments))


_dpotrf = _routine("cython_lapack", "dpotrf", 5)
_dtrsv = _routine("cython_blas", "dtrsv", 8)

# A lower triangle in C order is an upper one to Fortran.
_UPPER, _PLAIN, _TRANSPOSED = (np.frombuffer(flag, np.uint8) for flag in (b"U", b"N", b"T"))
_ONE = np.ones(1, np.int32)


@allocating
def cholesky(matrix: Floats) -> bool:
    """Overwrite the lower triangle with L, where L L' is the matrix. Return whether it exists."""
    numbers = np.empty(2, np.int32)
    numbers[0] = matrix.shape[0]
    _dpotrf(_UPPER.ctypes, numbers.ctypes, matrix.ctypes, numbers.ctypes, numbers[1:].ctypes)
    return bool(numbers[1] == 0)


@allocating
def solve_triangle(factor: Floats, vector: Floats, first: int, transposed: bool) -> None:
    """Overwrite the vector with L^-1 or L'^-1 times it, using the rows from `first` on."""
    sizes = np.empty(2, np.int32)
    sizes[0], sizes[1] = vector.size - first, vector.size
    _dtrsv(
        _UPPER.ctypes,
        (_PLAIN if transposed else _TRANSPOSED).ctypes,
        _PLAIN.ctypes,
        sizes.ctypes,
        factor[first, first:].ctypes,
        sizes[1:].ctypes,
        vector[first:].ctypes,
        _ONE.ctypes,
    )
    sizes[0] = 0  # keeps the array alive until the routine has returned

"""SciPy's Cholesky factorisation, inverse and triangular solve, callable from cached loops."""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from mercer._loops.jit import allocating, compiled
from mercer._loops.signatures import Float32Matrix
from mercer._utils.arrays import Array, Floats


def _routine(module: str, name: str, arguments: int) -> Any:
    # A call by symbol is linked when the cache is loaded; a call by address could not be cached.
    address = get_cython_function_address(f"scipy.linalg.{module}", name)
    binding.add_symbol(f"mercer_{name}", address)
    return types.ExternalFunction(f"mercer_{name}", types.void(*[types.voidptr] * arguments))


_spotrf, _dpotrf, _spotri = (
    _routine("cython_lapack", name, 5) for name in ("spotrf", "dpotrf", "spotri")
)
_strsv, _dtrsv = (_routine("cython_blas", name, 8) for name in ("strsv", "dtrsv"))

# A lower triangle in C order is an upper one to Fortran.
_UPPER, _PLAIN, _TRANSPOSED = (np.frombuffer(flag, np.uint8) for flag in (b"U", b"N", b"T"))
# SciPy may be built for integers of 32 or of 64 bits. Numba runs only on little-endian processors,
# where a small 64-bit integer reads the same as either.
_ONE = np.ones(1, np.int64)


@allocating
def cholesky(matrix: Array) -> bool:
    """Overwrite the lower triangle with L, where L L' is the matrix. Return whether it exists."""
    numbers = np.empty(3, np.int64)
    numbers[0], numbers[1], numbers[2] = matrix.shape[0], matrix.shape[1], 0
    arguments = _UPPER.ctypes, numbers.ctypes, matrix.ctypes, numbers[1:].ctypes, numbers[2:].ctypes
    if matrix.itemsize == 4:
        _spotrf(*arguments)
    else:
        _dpotrf(*arguments)
    return bool(numbers[2] == 0)


@compiled
def invert(matrix: Float32Matrix) -> bool:
    """As `cholesky`, with the inverse's lower triangle. SciPy's own call would hold the GIL."""
    if not cholesky(matrix):
        return False
    numbers = np.empty(3, np.int64)
    numbers[0], numbers[1], numbers[2] = matrix.shape[0], matrix.shape[1], 0
    _spotri(_UPPER.ctypes, numbers.ctypes, matrix.ctypes, numbers[1:].ctypes, numbers[2:].ctypes)
    return bool(numbers[2] == 0)


@allocating
def solve_triangle(factor: Array, vector: Floats, first: int, transposed: bool) -> None:
    """Overwrite the vector with L^-1 or L'^-1 times it, using the rows from `first` on."""
    sizes, part = np.empty(2, np.int64), np.empty(vector.size - first, factor.dtype)
    sizes[0], sizes[1] = part.size, vector.size
    for a in range(part.size):
        part[a] = vector[first + a]
    flags = _UPPER.ctypes, (_PLAIN if transposed else _TRANSPOSED).ctypes, _PLAIN.ctypes
    arrays = sizes.ctypes, factor[first, first:].ctypes, sizes[1:].ctypes, part.ctypes, _ONE.ctypes
    if factor.itemsize == 4:
        _strsv(*(flags + arrays))
    else:
        _dtrsv(*(flags + arrays))
    for a in range(sizes[0]):
        vector[first + a] = part[a]
